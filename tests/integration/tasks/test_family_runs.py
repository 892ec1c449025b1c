"""Families in real runs of pytest, on a real engine."""

import subprocess
import sys

from families import FAMILY, OWN_IMAGE, ROWS, STEPS, jsonl

FILE = "tasks/words/task.toml"
SNOOP = """
from pytest_harbor import Agent

class Snoop(Agent):
    def run(self, instruction, environment, context):
        found = environment.exec("find / -xdev -name case.json -o -name rows.jsonl").stdout
        word = instruction.split()[1].rstrip(".") if not found else "found"
        if context.step.name == "one" or found:
            environment.exec(f"echo {word} >/app/out.txt")
"""


def collected(project, *args):
    result = project.pytest("--collect-only", "-q", *args)
    return [line.removeprefix(f"{FILE}::") for line in result.outlines if line.startswith(FILE)]


def test_rows_reach_the_oracle_and_each_kind_of_verifier(project):
    rows = {"rows.jsonl": jsonl([ROWS[0], ROWS[1] | {"answer": "other"}])}
    for name, family in {"words": FAMILY, "own": OWN_IMAGE, "steps": STEPS}.items():
        project.task(name, family | rows)
    project.run("tasks").assert_outcomes(passed=3, failed=3)
    passed = [trial["task"] for trial in project.trials if trial["status"] == "passed"]
    assert passed == ["org/own/b", "steps/b", "words/b"]
    assert collected(project, "--harbor-agent=oracle", "--lf") == ["a::oracle-1"]


def test_the_agent_gets_its_instruction_and_no_row(project):
    project.task("words", STEPS)
    project.write("snoop.py", SNOOP)
    project.run(f"{FILE}::a", agent="snoop:Snoop").assert_outcomes(passed=1)


def test_rows_are_selected_as_tasks_are(project):
    project.task("words", FAMILY)
    for args, expected in {
        "-kcritical": ["b::oracle-1"],
        "--harbor-limit=2": ["b::oracle-1", "a::oracle-1"],
        "--harbor-shard=2/3": ["b::oracle-1"],
        f"{FILE}::c::oracle-1": ["c::oracle-1"],
    }.items():
        assert collected(project, "--harbor-agent=oracle", args) == expected
    assert "c::nop-1" in collected(project, "--harbor-audit", f"{FILE}::c")
    project.pytest("--harbor-lint", "-k", "not critical").assert_outcomes(passed=2, deselected=1)


def test_a_baseline_compares_rows_and_misses_one_that_is_gone(project):
    rows = project.task("words", FAMILY) / "rows.jsonl"
    project.run("-n2", "--harbor-job-name=main").assert_outcomes(passed=3)
    rows.write_text(jsonl(ROWS[:2]))
    options = ["--harbor-baseline=jobs/main", "--harbor-reuse=jobs/main"]
    options.append("--harbor-gate=each delta(mean)>=0")
    result = project.run(*options)
    assert result.ret != 0
    assert "words/c" in result.stdout.str() + result.stderr.str()
    assert project.run(*options, "--harbor-allow-missing=words/c").ret == 0


def test_a_broken_family_stops_the_run_whatever_is_selected(project):
    project.task("words", FAMILY | {"rows.jsonl": jsonl([*ROWS, ROWS[0]])})
    project.task("other")
    result = project.run("-k", "critical or other")
    assert result.ret == 2
    result.stdout.fnmatch_lines(["*rows.jsonl line 4 repeats the id 'b' of line 1*"])
    result = project.run("-n2")
    assert (result.ret, [*project.path.glob("jobs/*/*/result.json")]) == (4, [])
    result.stderr.fnmatch_lines(["*rows.jsonl line 4 repeats the id 'b' of line 1*"])


def test_the_marker_takes_a_row_or_all(project):
    project.task("words", FAMILY | {"rows.jsonl": jsonl(ROWS[:2])})
    project.write(
        "test_mine.py",
        """import pytest

@pytest.mark.harbor("tasks/words/a")
def test_one(harbor_task):
    assert harbor_task.instruction == "Put the word ant in /app/out.txt.\\n"

@pytest.mark.harbor("tasks/words")
def test_all(harbor_task, harbor_result):
    assert harbor_result.record.task == f"words/{harbor_task.case.id}"
    assert harbor_task.case.values["word"] in harbor_result.env.exec("cat /app/out.txt").stdout
""",
    )
    project.run("test_mine.py").assert_outcomes(passed=3)


def test_shell_opens_a_row(project):
    project.task("words", FAMILY)
    project.cli("shell", "tasks/words").stderr.fnmatch_lines(["*name a row, as in tasks/words/b"])
    command = [sys.executable, "-c", "from pytest_harbor.cli import main; main()", "shell"]
    done = subprocess.run(
        [*command, "tasks/words/c", "--with-tests"],
        input="cat /tests/case.json",
        capture_output=True,
        text=True,
    )
    assert '"answer": "cat"' in done.stdout
