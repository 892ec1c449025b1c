import csv
import io
import json

import pytest
import tomli
from hypothesis import given
from hypothesis import strategies as st

from pytest_harbor.errors import TaskError
from pytest_harbor.tasks import cases
from pytest_harbor.tasks.cases import read_cases
from pytest_harbor.tasks.toml import write_toml

ROWS = [
    {"id": "q1", "the_question": 'Is "a, b; c"\nin café?', "tags": "easy, joins"},
    {"id": "007", "the_question": "1,5", "tags": ""},
]
CLEAN = 'id,the_question,tags\nq1,"Is ""a, b; c""\nin café?","easy, joins"\n007,"1,5",\n'
BODY = CLEAN.partition("\n")[2]


def saved(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([rows[0], *(row.values() for row in rows)])
    return text.getvalue()


def read(folder, text, name="cases.csv"):
    (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_cases(folder / name)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        saved(ROWS, delimiter=";"),
        saved(ROWS, delimiter="\t"),
        saved(ROWS, delimiter=";", quoting=csv.QUOTE_ALL),
        "sep=;\n" + saved(ROWS, delimiter=";"),
        saved([row | {"": "", " ": ""} for row in ROWS]),
        f",,\n\n{CLEAN},,\n,,\n\n",
        f"ID , The Question,TAGS \n{BODY}",
        CLEAN.replace("007,", " 007 ,").removesuffix(",\n"),
        'id, the_question, tags\nq1, "Is ""a, b; c""\nin café?", "easy, joins"\n007, "1,5", \n',
        saved([dict(reversed(row.items())) for row in ROWS]),
    ],
)
def test_a_csv_as_people_save_it_gives_the_rows_of_the_jsonl(tmp_path, text):
    jsonl = "\ufeff" + "\r\n\r\n".join(map(json.dumps, ROWS))
    found, expected = read(tmp_path, text), read(tmp_path, jsonl, "cases.jsonl")
    assert [json.loads(case.content) for case in found] == ROWS
    assert [case.content for case in found] == [case.content for case in expected]
    assert [(case.id, case.tags) for case in found] == [("q1", ("easy", "joins")), ("007", ())]


@pytest.mark.parametrize(
    ("suffix", "text", "message"),
    [
        ("csv", "", "has no rows"),
        ("csv", "id,q\n,\n", "has no rows"),
        ("csv", "\nMy questions\nid,q\na,b\n", "line 2 has no column named id"),
        ("csv", "id,q;id\n", "line 1 can be split into columns in two ways"),
        ("csv", "id,Q,q \na,b,c\n", "line 1 has two columns named 'q'"),
        ("csv", 'id,q\na,"1\n2"\nA,3\n', "line 4 repeats the id 'a' of line 2"),
        ("csv", "id,q\n ,b\n", "line 2 has no id"),
        ("csv", "id,q\na,1,5\n", "line 2 has '5' in column 3, which has no name"),
        ("csv", "id,q,r\na,1\n", "line 2 ends before the column 'r'"),
        ("csv", 'id,q\na,"1\nb,2\n', "line 2 is not valid CSV"),
        ("csv", "id\né".encode("cp1252"), "is not UTF-8 text"),
        ("jsonl", "\n", "has no rows"),
        ("jsonl", '{"id": 1}\n{"id": "1"}', "line 2 repeats the id"),
        ("jsonl", '{"id": 1}\n\n{"q": 2}', "line 3 has no id"),
        ("jsonl", '{"id": 1}\n{"id": 2,}', "line 2 is not valid JSON"),
        ("jsonl", '{"id": 1, "id": 2}', "repeats the key 'id'"),
        ("jsonl", '[{"id": 1}]', "line 1 is not a JSON object"),
        ("jsonl", '{"id": 1, "a": NaN}', "line 1 holds NaN"),
        ("jsonl", '{"id": 1, "a": "\\ud800"}', "half a surrogate pair"),
        ("jsonl", '{"id": 1, "tags": 3}', "line 1 has tags that are not text"),
        *(
            ("jsonl", json.dumps({"id": name}), "which cannot name a task")
            for name in ("../x", "a/b", "a::b", "a[1]", "a b", "a.", "-a", "a\n", "a" * 101, True)
        ),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_line(tmp_path, suffix, text, message):
    with pytest.raises(TaskError) as raised:
        read(tmp_path, text, f"cases.{suffix}")
    assert str(raised.value).startswith(f"{tmp_path}/cases.{suffix} ")
    assert message in str(raised.value)


def test_too_many_rows_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(cases, "MOST_CASES", 2)
    assert len(read(tmp_path, "id\na\nb")) == 2
    with pytest.raises(TaskError, match="more than the limit of 2 rows"):
        read(tmp_path, "id\na\nb\nc")


def test_values_are_filled_in_as_text(tmp_path):
    row = {"id": 1, "a": r"{{ answer }} \1 $x", "answer": "secret", "List": [1, "é"], "n": 0}
    (case,) = read(tmp_path, json.dumps(row), "cases.jsonl")
    template = '{{a}}|{{ list }}|{{ n }}|{{ "{{" }} answer }}'
    assert case.fill(template) == r'{{ answer }} \1 $x|[1, "é"]|0|{{ answer }}'
    assert cases.columns_in(template) == ["a", "list", "n"]


@given(
    st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\r\0")), min_size=1),
    st.sampled_from(",;\t"),
)
def test_any_text_survives_a_csv(tmp_path_factory, texts, delimiter):
    rows = [{"id": str(number), "text": text} for number, text in enumerate(texts)]
    found = read(tmp_path_factory.getbasetemp(), saved(rows, delimiter=delimiter))
    assert [case.values for case in found] == rows


VALUES = st.recursive(
    st.text() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.datetimes(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
    max_leaves=8,
)


@given(st.dictionaries(st.text(), VALUES, max_size=4))
def test_toml_that_is_written_reads_back_the_same(table):
    assert tomli.loads(write_toml(table)) == table
