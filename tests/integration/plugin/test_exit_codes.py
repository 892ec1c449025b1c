"""Runs that must not exit 0, and one that must not go on."""

from cases import DOCKERFILE, SAY_HELLO, SOLVE, TOML, bash, dockerfile

AGENTS = f"""
from pytest_harbor import Agent, AgentError

class GaveUp(AgentError):
    pass

class Mine(Agent):
    def run(self, instruction, environment, context):
        environment.exec("{SAY_HELLO}")
        context.record("Done.", cost_usd=1)
        if context.task.name == "gives-up":
            raise GaveUp("enough")
        if context.task.name == "slow":
            environment.exec("sleep 30", timeout_sec=0.2)
"""


def test_setup_only_does_not_hide_a_miss(project):
    project.task("misses", {SOLVE: bash(":")})
    project.task("passes")

    run = project.run("--setup-only")

    run.assert_outcomes(errors=1)
    run.stdout.fnmatch_lines(["reward 0 does not pass"])


def test_the_agents_own_failures_are_scored_and_a_spent_budget_fails_the_run(project):
    project.write("mine.py", AGENTS)
    for name in ("gives-up", "slow", "unpaid"):
        project.task(name)

    run = project.run("--harbor-budget=2", agent="mine:Mine")

    run.assert_outcomes(passed=2, skipped=1)
    assert [trial["error"] for trial in project.trials[:2]] == ["GaveUp", "ExecTimeoutError"]
    run.stdout.fnmatch_lines(["the budget left 1 of 3 trials unrun, so the run cannot pass"])
    assert run.ret == 1


def test_what_no_trial_could_get_past_is_one_error_even_under_a_gate(project):
    closed = dockerfile("RUN mkdir -m 700 /logs && chmod 777 /app")
    project.task("a", {DOCKERFILE: closed, TOML: '[agent]\nuser = "nobody"'})
    project.task("b"), project.task("c")
    project.write(
        "conftest.py",
        "from pytest_harbor.errors import ConfigError\n"
        "def pytest_harbor_env_started(task):\n"
        "    if task.name != 'a': raise ConfigError('install the tool')\n",
    )

    run = project.run("--harbor-gate=mean>=0.3")

    assert [trial.get("status") for trial in project.trials] == ["passed", "error", None]
    assert run.ret == 1


def test_only_a_typed_gate_replaces_the_configured_ones_and_the_run_says_so(project, monkeypatch):
    project.task(files={SOLVE: bash(":")})
    project.write("pytest.ini", "[pytest]\nharbor_gates = mean>=1")

    typed = project.run("--harbor-gate=mean>=0")
    monkeypatch.setenv("PYTEST_ADDOPTS", "--harbor-gate=mean>=0")

    assert (typed.ret, project.run().ret) == (0, 1)
    typed.stdout.fnmatch_lines(["--harbor-gate replaced these configured gates: mean>=1"])
