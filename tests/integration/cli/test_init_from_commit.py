"""Tasks from bug fixes, on a real engine."""

import json

import pytest

from repositories import Repository

TEST = "from calc import add\n\ndef test_old():\n    assert add(0, 0) == 0\n"


@pytest.fixture
def source(project):
    repository = Repository(project.path / "calc@home")
    (repository.path / "tests").mkdir()
    for operator, more in (("-", ""), ("+", "\ndef test_new():\n    assert add(1, 1) == 2\n")):
        (repository.path / "calc.py").write_text(f"def add(a, b):\n    return a {operator} b\n")
        (repository.path / "tests" / "test_calc.py").write_text(TEST + more)
        sha = repository.commit()
    return f"{repository.path.name}@{sha[:10]}"


def test_a_fix_becomes_a_task_that_reports_each_test(project, source):
    made = project.cli(
        "init", "tasks/fix", "--from-commit", source, "--test", "PYTHONPATH=. pytest"
    )

    assert made.ret == 0
    made.stdout.fnmatch_lines(["*pass after the fix", "*fail before the fix", "*instruction.md*"])
    project.pytest("--harbor-lint", "tasks").assert_outcomes(passed=1, warnings=0)
    project.run("tasks", agent="nop").assert_outcomes(failed=1)
    report = json.loads((project.trial / "verifier" / "ctrf.json").read_text())
    assert {test["name"]: test["status"] for test in report["results"]["tests"]} == {
        "tests.test_calc.test_old": "passed",
        "tests.test_calc.test_new": "failed",
    }


@pytest.mark.parametrize(
    ("command", "said"),
    [
        ("python -m absent", ["*fail even after*", "*No module named absent", "*install it in *"]),
        ("python -m pytest -k old", ["*pass even before the fix*"]),
    ],
)
def test_tests_that_prove_nothing_are_explained_and_the_files_kept(project, source, command, said):
    made = project.cli("init", "tasks/fix", "--from-commit", source, "--test", command)

    assert made.ret == 1
    made.stderr.fnmatch_lines([*said, "*files are kept*"])
    assert (project.path / "tasks/fix/environment/Dockerfile").is_file()
