"""Lint as pytest runs it."""

import pytest

from cases import COMPOSE, TEST, TOML, bash

QUIET = '[metadata.harbor.lint]\nignore = ["shared-verifier"]\n'
PRIVILEGED = "services:\n  main:\n    privileged: true\n"


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_lint_needs_no_engine_and_leaves_no_job(project, monkeypatch, workers):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{project.path}/none.sock")
    project.task("advised")
    project.task("broken", {TEST: bash("pytest"), "tests/conftest.py": "raise SystemExit"})

    run = project.pytest("--harbor-lint", "tasks", workers)

    run.assert_outcomes(passed=1, failed=1, warnings=2)
    run.stdout.fnmatch_lines(["tasks/broken/tests/test.sh:2: [[]missing-reward] *; write 1 or 0*"])
    run.stdout.fnmatch_lines(["*advised/task.toml:4: TaskWarning: [[]shared-verifier] *"])
    assert not (project.path / "jobs").exists()


def test_advice_can_be_made_strict_and_host_access_allowed(project):
    project.task(files={TOML: QUIET, COMPOSE: PRIVILEGED})
    allowed = ("--harbor-lint", "--harbor-allow-host-access")

    project.pytest(*allowed).assert_outcomes(passed=1, warnings=1)
    project.pytest(*allowed, "-Werror::pytest_harbor.TaskWarning").assert_outcomes(failed=1)


def test_the_configuration_can_make_a_plain_pytest_lint(project):
    project.task(files={TOML: QUIET})
    project.write("pytest.ini", "[pytest]\nharbor_lint = true\n")

    project.pytest().assert_outcomes(passed=1)
    project.run("--collect-only", "-q").stdout.fnmatch_lines(["*task.toml::oracle-1"])
