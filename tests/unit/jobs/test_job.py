"""A job from its plan to its verdicts, with no pytest and no engine."""

import errno
import json
import shutil

import pytest

from cases import TOML
from pytest_harbor import AgentError, OutsideError
from pytest_harbor.errors import ConfigError, ContainerDiedError, Phase
from pytest_harbor.gateway.faults import AgentAuthenticationError
from pytest_harbor.results.summary import PassRule

SEPARATE = {TOML: '[verifier]\nenvironment_mode = "separate"\n'}


def test_a_job_is_planned_run_and_judged(jobs):
    jobs.task("a"), jobs.task("b")

    ending = jobs.run(trials=2, gates=("pass^2>=1", "mean<0.5"))

    assert [(t.task, t.number, t.score) for t in ending.summary.trials] == [
        ("a", 1, 1), ("a", 2, 1), ("b", 1, 1), ("b", 2, 1),
    ]  # fmt: skip
    assert ending.problem is None
    stored = json.loads((jobs.folder / "verdicts.json").read_text())
    assert [gate["verdict"] for gate in stored["gates"]] == ["passed", "failed"]


@pytest.mark.parametrize(("gates", "problem"), [((), "2 of 3 trials unrun"), (("mean>=0",), None)])
def test_a_job_that_its_budget_cut_short_cannot_pass_unless_a_gate_says_so(jobs, gates, problem):
    jobs.task()
    jobs.cost = 1

    ending = jobs.run(trials=3, budget=1, gates=gates)

    assert [trial.status for trial in ending.summary.trials] == ["passed", "skipped", "skipped"]
    assert ending.problem == (problem and f"the budget left {problem}")


def test_a_rejected_key_stops_the_agents_other_trials_which_reuse_then_runs(jobs):
    jobs.task()
    jobs.faults = {Phase.AGENT: [AgentAuthenticationError("wrong key")]}

    first, second = jobs.run(trials=2).summary.trials

    assert jobs.entered.count(Phase.AGENT) == 1
    assert (second.error, second.phase) == ("AgentAuthenticationError", Phase.ADMISSION)
    assert second.reason == f"not started, since {first.folder} failed: wrong key"
    assert all(trial.passed for trial in jobs.run(trials=2, reuse=jobs.folder).summary.trials)


def test_a_disk_that_cannot_take_the_plan_is_a_clear_refusal(jobs, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    jobs.task()
    monkeypatch.setattr("pytest_harbor.results.summary.Summary.write", refuse)

    with pytest.raises(ConfigError, match=r"job folder .*No space left.*--harbor-jobs-dir"):
        jobs.run()


@pytest.mark.parametrize(
    ("phase", "error", "score", "recorded"),
    [
        (Phase.VERIFIER, ContainerDiedError("dead"), 1, None),
        (Phase.VERIFIER, OutsideError("down"), 1, None),
        (Phase.AGENT, AgentError("gave up"), 1, "AgentError"),
        (Phase.AGENT, OutsideError("down"), None, "RegradeError"),
        (Phase.ARTIFACTS, ContainerDiedError("dead"), None, "RegradeError"),
    ],
)
def test_a_regrade_mends_only_what_went_wrong_in_the_verifier(jobs, phase, error, score, recorded):
    jobs.task(files=SEPARATE)
    jobs.faults = {phase: [error] * 2}
    first = jobs.trial()
    jobs.faults = {}

    again = jobs.trial(regrade=jobs.folder)

    assert (again.score, again.error, again.run_id) == (score, recorded, first.run_id)
    assert Phase.AGENT not in jobs.entered


def test_a_score_outside_the_range_is_judged_again_and_not_paid_for_twice(jobs):
    jobs.task()
    jobs.answer = "80"
    assert jobs.trial().status == "error"

    again = jobs.trial(reuse=jobs.folder, score_range=(0, 100), threshold=75)

    assert (again.reused, again.score, again.passed) == (True, 80, True)


def test_a_regrade_lets_no_gate_pass_over_a_task_that_is_gone(jobs):
    jobs.task("kept", SEPARATE)
    gone = jobs.task("gone", SEPARATE)
    jobs.run()
    past = jobs.folder
    shutil.rmtree(gone)

    assert jobs.run(regrade=past).notes[0].endswith("has tasks that this run lacks: gone")
    with pytest.raises(ConfigError, match=r"lacks: gone.*--harbor-allow-missing"):
        jobs.run(regrade=past, gates=("mean>=1",))
    assert jobs.trial(regrade=past, gates=("mean>=1",), allow_missing=("gone",)).passed


def test_the_keys_that_a_python_agent_reads_from_the_host_are_masked(jobs, monkeypatch):
    key, password = "made-up-0f3a9c1d7b", "made-up-77d2e1"
    monkeypatch.setenv("OTHER_API_KEY", key)
    monkeypatch.setenv("CASE_URL", f"postgres://user:{password}@db/app")
    jobs.task(files={TOML: '[environment.env]\nURL = "${CASE_URL}"'})
    jobs.faults = {Phase.AGENT: [AgentError(f"{key} and {password} were rejected")]}

    assert jobs.trial(pass_env=("CASE_URL",)).reason == "[masked] and [masked] were rejected"


@pytest.mark.parametrize(
    ("answer", "score"), [("1.0000000000000002", 1), ("0.9999999999999999", 1), ("1.001", None)]
)
def test_the_noise_of_floats_decides_nothing(jobs, answer, score):
    jobs.task()
    jobs.answer = answer

    record = jobs.trial()

    assert (record.score, record.passed) == (score, score == 1)


@pytest.mark.parametrize("rewards", [{"passed": 1, "failed": 1}, {"ok": 1, "num_errors": 0}])
def test_a_count_of_failures_is_no_score_even_within_the_range(rewards):
    assert "counts failures" in PassRule().problem(rewards, None)
    assert PassRule(reward_key=next(iter(rewards))).problem(rewards, None) is None
