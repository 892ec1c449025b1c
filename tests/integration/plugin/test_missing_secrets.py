import pytest

from cases import TOML
from families import FAMILY, TABLE

JUDGED = '[verifier.env]\nKEY = "${JUDGE_KEY}"\n'
MINE = """
import pytest

@pytest.mark.harbor("tasks/other")
def test_mine(harbor_result): ...
"""


@pytest.fixture(autouse=True)
def _tasks(project, monkeypatch):
    monkeypatch.setenv("JUDGE_KEY", "")
    project.task("plain")
    project.task("judged", FAMILY | {TOML: JUDGED + TABLE})
    project.task("other", {TOML: '[environment.env]\nKEY = "${OTHER_KEY}"\n'})
    project.write("test_mine.py", MINE)


@pytest.mark.parametrize("options", [[], ["-n2"]])
def test_missing_secrets_are_one_message_before_any_trial(project, options):
    run = project.run("--harbor-pass-env=*_KEY", "--ignore=tasks/other", *options)

    assert (run.ret, [*project.path.glob("jobs/*/*/result.json")]) == (4, [])
    assert (run.stdout.str() + run.stderr.str()).count("JUDGE_KEY is") == 1
    run.stderr.fnmatch_lines(
        [
            "  JUDGE_KEY is empty. Needed by: judged/a, judged/b, judged/c",
            "  OTHER_KEY is not set. Needed by: other",
            '*-m "not needs_secret"*',
        ]
    )


def test_tasks_and_tests_are_deselected_by_their_secrets(project):
    project.run("--strict-markers", "-m", "not needs_secret").assert_outcomes(
        passed=1, deselected=5
    )
    if pytest.version_tuple >= (8, 3):
        listed = project.run("--collect-only", "-q", "-m", "needs_secret(name='OTHER_KEY')")
        assert [line for line in listed.outlines if "::" in line] == [
            "tasks/other/task.toml::oracle-1",
            "test_mine.py::test_mine[oracle-1]",
        ]
