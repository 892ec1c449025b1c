"""The tutorial's second part, on examples/sql-agent with the real SDK and a scripted model."""

import csv
import json

import scripted_model
from manual import ROOT, blocks, type_in

EXAMPLE = ROOT / "examples/sql-agent"
PART = "docs/tutorial.md#Part 2"
KEY = "made-up-key-for-the-example"


def analyst(body, command):
    """Send the question's own SQL, and say what came back. The rule must be in the prompt."""
    with (EXAMPLE / "tasks/questions/questions.csv").open() as file:
        known = {row["question"]: row["sql"] for row in csv.DictReader(file)}
    first, *later = body["input"]
    sql = known.get(first["content"].strip(), "SELECT 'kettle'")
    if "cancelled" not in body["instructions"]:
        sql = sql.replace("status != 'X'", "true")
    said = later[-1]["output"].strip() if later else ""
    script = f"CALL[query {json.dumps({'sql': sql})}] SAY[{said}]"
    return scripted_model.responses(body | {"input": [script, *later]}, command)


def test_a_worse_prompt_fails_the_gate(project, monkeypatch):
    monkeypatch.setitem(scripted_model.ROUTES, "/responses", analyst)
    install, record, worsen = blocks(PART, "sh")
    with scripted_model.serving(host="127.0.0.1") as url:
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        assert type_in(project, install.replace("/path/to/pytest-harbor", str(ROOT))).ret == 0
        runs = [type_in(project, f"cd sql-agent\n{each}") for each in (record, worsen)]

    assert [run.ret for run in runs] == [0, 1]
    for run, shown in zip(runs, blocks(PART, "text"), strict=True):
        run.stdout.fnmatch_lines(shown.splitlines())
    copy = project.path / "sql-agent"
    trials = json.loads((copy / "baseline.json").read_text())["trials"]
    for numbers in (trial["numbers"] for trial in trials):
        assert (numbers["turns"], numbers["tool_calls"], numbers["tokens"]) == (2, 1, 220)
    assert sum(trial["numbers"].get("judge_cost", 0) > 0 for trial in trials) == 1
    files = [path for path in (copy / "jobs").rglob("*") if path.is_file()]
    assert not [path for path in files if KEY.encode() in path.read_bytes()]


def test_the_tasks_are_clean_and_the_glue_is_ten_lines(project):
    glue = (EXAMPLE / "src/sql_agent/glue.py").read_text()
    assert blocks(PART, "python") == [glue]
    assert len([line for line in glue.splitlines() if line]) <= 10
    linted = project.pytest("--harbor-lint", "-pno:cacheprovider", str(EXAMPLE))
    assert linted.ret == 0
