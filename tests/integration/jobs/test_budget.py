"""`--harbor-budget`, and an agent that cannot go on."""

import json

import pytest

LOCAL = {"OPENAI_BASE_URL": "http://127.0.0.1:9/v1"}
AGENTS = """
from pytest_harbor import Agent
from pytest_harbor.gateway import faults

class Paid(Agent):
    def run(self, instruction, environment, context):
        environment.exec("echo hello > /app/out.txt")
        context.record("Done.", cost_usd=0.3)

class Silent(Agent):
    def run(self, instruction, environment, context):
        if context.task.path.name == "a":
            context.record("Done.", cost_usd=0.3)

class Limited(Agent):
    def run(self, instruction, environment, context):
        if self.model:
            context.record("Trying.", cost_usd=0.3)
        raise faults.ApiRateLimitError("slow down")

class Rejected(Agent):
    def run(self, instruction, environment, context):
        raise faults.AgentAuthenticationError("the key is wrong")
"""


@pytest.fixture(autouse=True)
def _agents(project):
    project.write("mine.py", AGENTS)


def started(project):
    results = (json.loads(path.read_text()) for path in project.job.glob("*/result.json"))
    return sum(bool(result.get("environment_setup")) for result in results)


def test_no_trial_starts_once_the_budget_is_reached_and_a_reused_one_is_free(project):
    project.task()
    args = ("--harbor-trials=4", "--harbor-budget=0.9", "--harbor-gate=mean>=1")
    run = project.run(*args, agent="mine:Paid")
    assert [trial["status"] for trial in project.trials].count("skipped") == 1
    assert project.trials[3]["reason"] == "the budget of $0.9 is spent ($0.9)"
    assert started(project) == 3
    assert run.ret == 1

    assert project.run(*args, f"--harbor-reuse={project.job}", agent="mine:Paid").ret == 0


def test_workers_and_agents_share_the_budget(project):
    project.task()
    args = ("--harbor-agent=mine:Paid@other", "--harbor-trials=4", "--harbor-budget=0.5", "-n2")
    outcomes = project.run(*args, agent="mine:Paid").parseoutcomes()
    assert outcomes["passed"] in (2, 3)  # The other worker may have a trial under way.
    assert outcomes["passed"] + outcomes["skipped"] == 8
    assert all((path / "result.json").exists() for path in project.job.iterdir() if path.is_dir())


def test_failed_attempts_count(project):
    project.task()
    project.run("--harbor-retries=5", "--harbor-budget=0.3", agent="mine:Limited@paid")
    assert [(t["status"], t["attempts"]) for t in project.trials] == [("skipped", 2)]


def test_an_outage_that_cost_nothing_is_still_retried(project):
    project.task()
    project.run("--harbor-retries=1", "--harbor-budget=1", agent="mine:Limited")
    assert [(t["error"], t["attempts"]) for t in project.trials] == [("ApiRateLimitError", 2)]


def test_an_agent_that_never_states_a_cost_gets_one_trial_and_a_free_one_all(project):
    project.task("b")
    args = ("--harbor-agent=oracle", "--harbor-trials=2", "--harbor-budget=9")
    project.run(*args, agent="mine:Silent").assert_outcomes(passed=2, failed=1, skipped=1)
    (skipped,) = (trial for trial in project.trials if trial["status"] == "skipped")
    assert "mine:Silent reported no cost" in skipped["reason"]


def test_an_unknown_cost_counts_as_the_agents_highest(project):
    for name in "abc":
        project.task(name)
    project.run("--harbor-budget=0.6", agent="mine:Silent").assert_outcomes(failed=2, skipped=1)


def test_a_rejected_key_stops_only_that_agent(project):
    project.task()
    run = project.run("--harbor-agent=oracle", "--harbor-trials=2", agent="mine:Rejected")
    run.assert_outcomes(passed=2, errors=2)
    run.stdout.fnmatch_lines(["AgentAuthenticationError: not started, since *: the key is wrong"])
    assert started(project) == 3


@pytest.mark.parametrize(
    ("agent", "env", "option", "complaint"),
    [
        ("codex@openai/own", LOCAL, "--harbor-budget=1", "the price list lacks own"),
        ("codex@openai/own", LOCAL, "--harbor-trial-budget=1", "the price list lacks own"),
        ("mine:Paid", {}, "--harbor-trial-budget=1", "needs the gateway"),
        ("oracle", {}, "--harbor-budget=-1", "a number from 0"),
        ("codex", {}, "-q", "set OPENAI_API_KEY"),
        ("claude-code", {"ANTHROPIC_API_KEY": " "}, "-n2", "set ANTHROPIC_API_KEY or"),
        ("codex@google/gemini", {"OPENAI_API_KEY": "made-up"}, "-q", "runs openai/ models"),
        ("codex", {"OPENAI_API_KEY": "made-up", "OPENAI_BASE_URL": "gateway"}, "-q", "be a URL"),
    ],
)
def test_what_cannot_work_is_refused_before_any_trial(
    project, monkeypatch, agent, env, option, complaint
):
    for name in ("API_KEY", "BASE_URL", "AUTH_TOKEN", "OAUTH_TOKEN"):
        for owner in ("ANTHROPIC", "OPENAI", "CLAUDE_CODE"):
            monkeypatch.delenv(f"{owner}_{name}", raising=False)
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    project.task()
    run = project.run(option, agent=agent)
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    assert complaint in run.stderr.str()
    assert not list(project.path.glob("jobs/*/*/result.json"))
