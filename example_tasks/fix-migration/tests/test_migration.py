import sqlite3
from pathlib import Path

import pytest

MIGRATION = Path("/app/migrations/002_clean_up.up.sql")
PRODUCTION = Path(__file__).with_name("production.sql")


@pytest.fixture
def query():
    database = sqlite3.connect(":memory:")
    database.execute("PRAGMA foreign_keys = ON")
    database.executescript(PRODUCTION.read_text())
    database.executescript(f"BEGIN;\n{MIGRATION.read_text()}\n;COMMIT;")
    yield lambda sql: set(database.execute(sql))
    database.close()


def test_columns(query):
    assert query("""
        SELECT t.name, c.name, c.type, c."notnull" OR c.pk
        FROM sqlite_schema AS t, pragma_table_info(t.name) AS c
    """) == {
        ("customers", "id", "INTEGER", True),
        ("customers", "name", "TEXT", True),
        ("customers", "email", "TEXT", False),
        ("orders", "id", "INTEGER", True),
        ("orders", "customer_id", "INTEGER", True),
        ("orders", "total_cents", "INTEGER", True),
    }


def test_indexes(query):
    assert query("""
        SELECT i.name, t.name, c.name, i."unique"
        FROM sqlite_schema AS t, pragma_index_list(t.name) AS i, pragma_index_info(i.name) AS c
    """) == {
        ("customers_email", "customers", "email", True),
        ("orders_customer_id", "orders", "customer_id", False),
    }


def test_foreign_key_is_kept(query):
    keys = query("""SELECT "from", "table", on_delete FROM pragma_foreign_key_list('orders')""")
    assert keys == {("customer_id", "customers", "CASCADE")}


def test_customers_are_merged_by_email(query):
    assert query("SELECT id, name, email FROM customers") == {
        (10, "Ada Byrne", "ada@example.org"),
        (11, "Luis Vega", "luis@example.org"),
        (13, "Kiosk", None),
        (14, "Fair", None),
        (15, "Gift", None),
        (17, "Noor Haddad", "noor@example.org"),
    }


def test_orders_keep_their_owner_and_amount(query):
    assert query("SELECT id, customer_id, total_cents FROM orders") == {
        (1, 10, 29),
        (2, 11, 123_456_789),
        (3, 10, 820),
        (4, 13, 4000),
        (5, 14, -115),
        (6, 15, 0),
        (7, 10, 204_857),
    }
