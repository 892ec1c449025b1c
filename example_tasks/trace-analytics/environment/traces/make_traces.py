"""Write traces.db: invented traces of invented models, the same on every build."""

import random
import sqlite3

SCHEMA = """
CREATE TABLE prices (
    model TEXT PRIMARY KEY,
    input REAL,  -- each price is in US dollars per million tokens
    cached REAL,
    output REAL
);
CREATE TABLE spans (
    id INTEGER PRIMARY KEY,
    parent_id INTEGER REFERENCES spans (id),
    kind TEXT,  -- LLM for one call; AGENT for a run, with the summed tokens of its calls
    model TEXT REFERENCES prices (model),
    input_tokens INTEGER,  -- includes cached_tokens
    cached_tokens INTEGER,
    output_tokens INTEGER
);
"""
# Name, prices, agent runs, share of the input that is cached. The most used model is cheap and
# the dearest is rare, so neither counts nor prices alone give the answer.
MODELS = [
    ("wren-mini", (0.15, 0.02, 0.6), 900, 0.3),
    ("finch-2", (1.0, 0.1, 5.0), 520, 0.1),
    ("heron-pro", (3.0, 0.3, 15.0), 260, 0.9),
    ("kestrel-code", (2.0, 0.5, 8.0), 340, 0.2),
    ("osprey-think", (10.0, 2.5, 40.0), 90, 0.4),
    ("condor-max", (30.0, 3.0, 120.0), 8, 0.0),
]
INSERT_SPAN = "INSERT INTO spans VALUES (NULL, ?, ?, ?, ?, ?, ?)"

generator = random.Random(0)


def between(low, high):
    # Of all the generator's methods, only random() is stable across Python versions.
    return low + int(generator.random() * (high - low))


def token_counts(cached_share):
    input_tokens = between(2_000, 60_000)
    return input_tokens, int(input_tokens * cached_share), between(50, 2_000)


with sqlite3.connect("traces.db") as database:
    database.executescript(SCHEMA)
    for model, prices, runs, cached_share in MODELS:
        database.execute("INSERT INTO prices VALUES (?, ?, ?, ?)", (model, *prices))
        for _ in range(runs):
            calls = [token_counts(cached_share) for _ in range(between(1, 8))]
            totals = map(sum, zip(*calls, strict=True))
            run = database.execute(INSERT_SPAN, (None, "AGENT", model, *totals)).lastrowid
            database.executemany(INSERT_SPAN, [(run, "LLM", model, *call) for call in calls])
