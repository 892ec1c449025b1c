"""On a task that a checkout has damaged, a pass counts and a miss is unscored."""

import pytest

from cases import DOCKERFILE, HELLO, SOLVE, TEST, TOML, bash, dockerfile
from pytest_harbor.errors import Effect

POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{0:064}\nsize 6\n"
CRLF = {name: HELLO[name].replace("\n", "\r\n") for name in (TOML, DOCKERFILE, "instruction.md")}
LOOP = 'for f in /tests/checks/*.sh; do {}"$f"; done'


def trial(jobs, files, answer):
    folder = jobs.task(files=files)
    for script in folder.glob("tests/checks/*"):
        script.chmod(0o644)
    jobs.answer = answer
    return jobs.trial()


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        (CRLF | {"tests/expected.txt": "a\r\n"}, "has CRLF"),
        ({"tests/expected.txt": "../instruction.md"}, "holds only a path"),
        ({"tests/expected.txt": POINTER}, "Git LFS pointer"),
        ({DOCKERFILE: dockerfile("COPY a.bin ."), "environment/a.bin": POINTER}, "Git LFS pointer"),
        ({TEST: bash(LOOP.format("")), "tests/checks/a.sh": bash(":")}, "is not executable"),
    ],
)
def test_only_a_miss_is_unscored_and_it_gets_no_second_try(jobs, files, cause):
    missed = trial(jobs, files, "0")
    assert (missed.score, missed.effect) == (None, Effect.FINAL)
    assert cause in missed.reason
    jobs.answer = "1"
    assert jobs.trial(job_name="again").score == 1


@pytest.mark.parametrize(
    "files",
    [
        {"tests/expected.txt": "../instruction.md\n", "tests/script.txt": "test.sh"},
        {"environment/unused.bin": POINTER, "solution/unused.bin": POINTER},
        {TEST: bash(LOOP.format("bash ")), "tests/checks/a.sh": bash(":")},
        {TEST: bash(LOOP.format('[ -x "$f" ] && ')), "tests/checks/a.sh": bash(":")},
    ],
)
def test_a_miss_that_the_files_cannot_explain_is_scored(jobs, files):
    assert trial(jobs, files, "0").score == 0


def test_a_repair_of_the_solution_is_not_in_another_agents_log(jobs):
    jobs.task(files={SOLVE: "true\r\n", TEST: "true\r\n"})
    record = jobs.trial()
    log = jobs.folder / record.folder / "trial.log"
    assert "tests/test.sh" in log.read_text()
    assert "solve.sh" not in log.read_text()
