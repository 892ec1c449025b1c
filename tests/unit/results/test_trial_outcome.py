"""From a reward file and a result to a trial's record."""

import json
import re

import pytest

from pytest_harbor import limits
from pytest_harbor.errors import RewardFileEmptyError, VerifierOutputParseError
from pytest_harbor.results.outcome import combine, judge, total
from pytest_harbor.results.rewards import parse_rewards
from pytest_harbor.results.summary import PassRule, Summary, TrialRecord
from pytest_harbor.results.trial import TrialResult
from summaries import job, scores

PLANNED = TrialRecord(task="t", agent="a", number=1)


@pytest.mark.parametrize(
    ("name", "content", "rewards"),
    [
        ("reward.txt", b"\xef\xbb\xbf 0.5\r\n", {"reward": 0.5}),
        ("reward.txt", b"1".ljust(limits.REWARD_BYTES), {"reward": 1}),
        ("reward.json", b'{"a": 2, "b": -0.5, "c": true}', {"a": 2, "b": -0.5, "c": 1}),
    ],
    ids=["as saved on Windows", "at the size limit", "json"],
)
def test_a_reward_file_is_read(name, content, rewards):
    assert parse_rewards(name, content) == rewards


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("reward.txt", b"nan\n", "^reward.txt must hold one number, not nan$"),
        ("reward.txt", b"\xff", "not \ufffd$"),
        ("reward.txt", b"x" * 199, "not x{199}$"),
        ("reward.txt", b"x" * 200, "one number$"),
        ("reward.txt", b"1".ljust(limits.REWARD_BYTES + 1), "larger than 1 MiB"),
        ("reward.json", b"1", "must hold an object of finite numbers"),
        ("reward.json", b"{}", "not {}"),
        ("reward.json", b'{"a": 1, "b": "1"}', "finite numbers"),
        ("reward.json", b'{"a": 1e999}', "finite numbers"),
        ("reward.json", b'{"a": 1' + b"0" * 400 + b"}", "finite numbers"),
        ("reward.json", b'{"\\ud800": 1}', "finite numbers"),
        ("reward.json", b"[" * 99999, "finite numbers"),
    ],
    ids=lambda value: re.sub(r"\W+", "_", str(value[:20])),
)
def test_an_unusable_reward_file_is_an_error(name, content, message):
    with pytest.raises(VerifierOutputParseError, match=message):
        parse_rewards(name, content)


def test_an_empty_reward_file_has_its_own_error():
    with pytest.raises(RewardFileEmptyError, match=r"empty reward\.txt"):
        parse_rewards("reward.txt", b"")


@pytest.mark.parametrize(
    ("steps", "strategy", "rewards"),
    [
        ([{"a": 1, "b": 1}, {"a": 0.5}], "mean", {"a": 0.75, "b": 0.5}),
        ([{"a": 0.7}] * 3, "mean", {"a": 0.7}),
        ([{"a": 1e308}] * 2, "mean", {"a": 1e308}),
        ([{"a": 1, "b": 1}, {"a": 1}, {"a": 0.5}], "final", {"a": 0.5}),
        ([{"a": 1}, {}], "final", {"a": 0}),
    ],
)
def test_the_rewards_of_steps_are_combined(steps, strategy, rewards):
    assert combine(steps, strategy) == rewards


def graded(reward=None, error=None, message="", **fields):
    if reward is not None:
        fields["verifier_result"] = {"rewards": {"reward": reward}}
    if error:
        fields["exception_info"] = {"exception_type": error, "exception_message": message}
    return fields


def result(*args, steps=(), **fields):
    names = dict.fromkeys(["task_name", "trial_name", "trial_uri", "task_checksum"], "")
    required = {**names, "task_id": {}, "config": {}, "agent_info": {"name": "a"}}
    step_results = [{"step_name": "step", **step} for step in steps]
    return TrialResult(**required | graded(*args, **fields), step_results=step_results)


def record(*args, **fields):
    return judge(result(*args, **fields), PLANNED, PassRule())


def timing(seconds):
    return {"started_at": "2026-01-01T00:00:00Z", "finished_at": f"2026-01-01T00:00:{seconds}Z"}


@pytest.mark.parametrize(
    ("reward", "error", "status", "score"),
    [
        (1, None, "passed", 1),
        (0.99, None, "failed", 0.99),
        (None, None, "error", None),
        (1, "AgentTimeoutError", "passed", 1),
        (0, "NonZeroAgentExitCodeError", "failed", 0),
        (None, "AgentTimeoutError", "error", None),
        (1, "VerifierTimeoutError", "error", None),
        (1, "AnErrorNobodyKnows", "error", None),
        (1, "CannotRunError", "skipped", None),
    ],
)
def test_only_the_agents_own_failures_leave_a_trial_scored(reward, error, status, score):
    found = record(reward, error)
    assert (found.status, found.score, found.error) == (status, score, error)
    assert found.judged(PassRule(threshold=0)).scored == (score is not None)


@pytest.mark.parametrize(
    ("errors", "deciding"),
    [
        (["AgentTimeoutError", "RewardTamperedError", "BuildError"], "BuildError"),
        ([None, None, "AgentTimeoutError"], "AgentTimeoutError"),
        (["BuildError", None, "AgentTimeoutError"], "BuildError"),
    ],
)
def test_the_gravest_error_of_a_trial_and_its_steps_decides(errors, deciding):
    found = result(1, errors[0], steps=[graded(1, error) for error in errors[1:]])
    assert found.error.exception_type == deciding


def test_the_reason_is_the_start_of_the_errors_first_line():
    assert record(1, "BuildError", "no image\nlog\nlog").reason == "no image"
    assert record(1, "BuildError", "x" * 400).reason == "x" * 300
    assert record(None, "AgentTimeoutError", "too slow").reason == "too slow"
    assert record().reason == "the trial was not verified"
    assert record(1).reason is None


@pytest.mark.parametrize(
    ("planned_steps", "strategy", "status", "score"),
    [
        (2, {}, "passed", 1),
        (3, {}, "failed", 2 / 3),
        (4, {"strategy": "mean"}, "failed", 0.5),
        (3, {"strategy": "final"}, "failed", 0),
    ],
)
def test_steps_never_reached_count_as_zero_and_bar_a_pass(planned_steps, strategy, status, score):
    stopped, rule = result(1, steps=[graded(1)] * 2), PassRule(threshold=0)
    found = judge(stopped, PLANNED, rule, planned_steps=planned_steps, **strategy)
    assert (found.status, found.score) == (status, score)


def test_a_trial_whose_steps_all_ran_keeps_its_own_rewards():
    whole = result(0.25, steps=[graded(1)] * 2)
    assert judge(whole, PLANNED, PassRule(), planned_steps=2).score == 0.25


def test_usage_is_summed_over_the_steps_and_unknown_if_any_lacks_it():
    spent = {"cost_usd": 0.25, "n_input_tokens": 10, "n_output_tokens": 1}
    step = graded(1, agent_result=spent, agent_execution=timing(10))
    whole = record(1, steps=[step, step], **timing(30))
    assert (whole.numbers, whole.duration) == ({"cost": 0.5, "tokens": 22, "seconds": 20}, 30)
    assert record(1, steps=[step, graded(1)]).numbers == {}
    assert record(1, agent_result={"cost_usd": 0, "n_input_tokens": 10}).numbers == {"cost": 0}
    assert total([]) is None


def test_a_regrade_keeps_the_id_of_the_agents_run():
    source = result(1)
    first = judge(source, PLANNED, PassRule())
    assert first.run_id == str(source.id)
    assert judge(result(1), first, PassRule()).run_id == first.run_id
    assert record(1, config={"source_trial": {"trial_id": first.run_id}}).run_id == first.run_id
    assert record(1, config={"source_trial": {"trial_id": None}}).run_id not in (None, first.run_id)


@pytest.mark.parametrize(
    ("rewards", "key", "score"),
    [
        ({"reward": 0.5, "a": 0}, None, 0.5),
        ({"total": 14, "a": 0.2}, None, 0.2),
        ({}, None, None),
        ({"reward": 1, "a": 0.2}, "a", 0.2),
        ({"reward": 1}, "a", None),
    ],
)
def test_which_reward_is_the_score(rewards, key, score):
    assert PassRule(reward_key=key).score(rewards) == score


def test_a_job_is_judged_again_by_another_rule():
    first = job({"t": [{"rewards": {"reward": 1, "a": 1}}, {"rewards": {"b": 1, "c": 1}}]})
    again = first.judged(PassRule(reward_key="a"))
    assert (again.rule.reward_key, scores(again)) == ("a", [1, "error"])
    assert again.trials[1].reason == "--harbor-reward-key is 'a', but the rewards are: b, c"


def test_a_summary_is_stored_with_one_short_line_a_trial(tmp_path):
    summary = job({"t": [1, "unrun"]}, test_trials=[PLANNED])
    summary.write(tmp_path / "summary.json")
    heading, *lines = (tmp_path / "summary.json").read_text().splitlines()
    assert Summary.read(tmp_path / "summary.json") == summary
    assert "trials" not in heading
    assert json.loads(lines[2]) == {"task": "t", "agent": "agent", "number": 2}


def test_a_trials_file_is_the_start_of_its_node_id():
    trial = PLANNED.model_copy(update={"node_id": "tests/test_a.py::TestA::test_b"})
    assert trial.file == "tests/test_a.py"
