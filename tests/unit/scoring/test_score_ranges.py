"""A score counts only if it is plain which reward it is, and it lies in its declared range."""

import json

import pytest

from pytest_harbor.errors import ConfigError, Effect
from pytest_harbor.results.summary import PassRule, Summary
from summaries import card, edit, job, outcome, ranged, scores

COUNTS = {"passed": 3, "failed": 7}
PERCENT = PassRule(score_range=(0, 100))


def percent(score=None):
    return {"rewards": {} if score is None else {"reward": score}, "score_range": (0, 100)}


@pytest.mark.parametrize(
    ("trial", "rule", "expected"),
    [
        ({"rewards": COUNTS}, PassRule(), "--harbor-reward-key"),
        ({"rewards": COUNTS}, PERCENT, "--harbor-reward-key"),
        ({"rewards": {"ok": 1, "tests": 14}}, PassRule(), "'tests' is 14"),
        ({"rewards": {"ok": 1, "loss": -0.5}}, PassRule(), "'loss' is -0.5"),
        ({"rewards": {"a": 1, "b": 0}}, PassRule(), 0),
        ({"rewards": {"reward": 1, "tests": 14}}, PassRule(), 1),
        ({"rewards": {"ok": 1, "tests": 14}}, PassRule(reward_key="ok"), 1),
        ({"rewards": COUNTS}, PassRule(reward_key="passed"), "--harbor-score-range"),
        ({"rewards": {"points": 5}}, PassRule(), "--harbor-score-range"),
        ({"rewards": {"points": 5}}, PERCENT, 5),
        (1.0000001, PassRule(), "1.0000001 is outside the range 0..1"),
        (-1, PassRule(), "-1 is outside"),
        (101, PERCENT, "outside the range 0..100"),
        (percent(100), PassRule(), 100),
        ({"rewards": {"reward": 5}, "score_range": (0, 1)}, PERCENT, "outside the range 0..1."),
        # A threshold declares no range, and one outside the range decides nothing.
        (60, PassRule(threshold=50), "the score 60 is outside"),
        (1, PassRule(threshold=50), "the threshold 50 is outside"),
        (2, PassRule(score_range=(2, 5)), "the threshold 1 is outside"),
    ],
)
def test_a_trial_has_a_score_or_names_the_fix(trial, rule, expected):
    (record,) = job({"t": [trial]}, rule=rule).trials
    if isinstance(expected, str):
        assert (record.status, record.score, record.has_unusable_score) == ("error", None, True)
        assert expected in record.reason
    else:
        assert (record.score, record.reason) == (expected, None)


@pytest.mark.parametrize("first", [{"reward": 2}, COUNTS])
def test_a_steps_unusable_reward_is_not_averaged_into_the_range(first):
    trial = {"rewards": {"reward": 1}, "step_rewards": [first, {"reward": 0}]}
    assert job({"t": [trial]}).trials[0].reason.startswith("in step 1, ")


@pytest.mark.parametrize("error", [None, "AgentTimeoutError"])
def test_an_unusable_score_is_stored_and_scored_by_a_later_rule(error, tmp_path):
    job({"t": [{"rewards": COUNTS, "error": error}]}).write(tmp_path / "summary.json")
    rule = PassRule(reward_key="passed", score_range=(0, 10), threshold=10)
    (trial,) = Summary.read(tmp_path / "summary.json").judged(rule).trials
    assert (trial.status, trial.score, trial.reason) == ("failed", 3, None)
    assert not trial.has_unusable_score


@pytest.mark.parametrize("score", [0, 5])
def test_judging_by_the_same_rule_keeps_a_reason_that_was_added(score):
    run = job({"t": [score]})
    edit(run, 0, reason="; ".join(filter(None, [run.trials[0].reason, "a host was blocked"])))
    assert card(run).summary is run


def test_no_rule_scores_a_trial_that_an_error_left_unscored():
    disputed = {"rewards": {"reward": 1}, "status": "error", "effect": Effect.FINAL}
    assert scores(job({"t": [disputed]}).judged(PERCENT)) == ["error"]


def test_a_threshold_outside_every_range_is_refused():
    rule = PassRule(threshold=50)
    job({"a": ["unrun"], "b": [percent()]}, rule=rule).check_threshold()
    job(rule=rule).check_threshold()
    with pytest.raises(ConfigError, match="--harbor-threshold"):
        job({"a": ["unrun"]}, rule=rule).check_threshold()


@pytest.mark.parametrize("metric", ["mean", "mean(reward)"])
@pytest.mark.parametrize(
    ("run", "bound", "expected"),
    [
        (job({"pct": [5], "a": [0], "b": [0], "c": ["error"]}), ">=0.9", "failed"),
        (job({"a": [1, 5]}), ">=0.5", "passed"),
        (job({"a": [1, 5]}), ">0.5", "inconclusive"),
        (job({"a": [1, 5]}), ">1", "failed"),
        (ranged({"a": [0, "error"]}, 0, 100), "<=1", "inconclusive"),
        (ranged({"a": [0, "error"]}, 0, 100), "<=50", "passed"),
        (ranged({"a": [1, "unrun"]}, -1, 1), ">0", "inconclusive"),
        (job({"a": [percent(0), percent()]}), "<50", "inconclusive"),
    ],
)
def test_an_unknown_score_spans_its_declared_range(run, metric, bound, expected):
    assert outcome(run, metric + bound) == expected


def test_the_range_holds_for_the_chosen_key_and_for_reward_but_for_no_other():
    rewards = {"ok": 1, "reward": 250, "lines": 40}
    run = job({"a": [{"rewards": rewards}]}, rule=PassRule(reward_key="ok"))
    assert outcome(run, "mean(lines)==40") == "passed"
    assert outcome(run, "mean(reward)>=0.9") == outcome(run, "mean(reward)<=1") == "inconclusive"
    run = job({"a": [{"rewards": {"ok": 1}}, {"rewards": {"ok": 9}}]}, rule=run.rule)
    assert card(run, "mean(ok)>=0.9").verdicts[0].agents[0].value == (0.5, 1)


@pytest.mark.parametrize(
    ("score", "others", "gate", "expected"),
    [
        (5, 0, "mean>=0.9", "inconclusive"),
        (100, 0, "mean(reward)>=0.9", "inconclusive"),
        (100, 1, "mean>=0.9", "passed"),
        (1, 0, "mean>=0.9", "failed"),
        (5, 1, "each mean>=1", "passed"),
        (5, 1, "pass@1>=1", "passed"),
        (53, 0, "delta(mean)>=0", "inconclusive"),
        (53, 1, "delta(mean)>=0", "passed"),
    ],
)
def test_a_wide_range_cannot_outweigh_misses_in_a_narrow_one(score, others, gate, expected):
    before = job({"pct": [percent(50)], "a": [1], "b": [1]})
    run = job({"pct": [percent(score)], "a": [others], "b": [others]})
    (verdict,) = card(run, gate, baseline=before).verdicts[0].agents
    assert verdict.outcome == expected
    assert ("ranges (0..1, 0..100)" in str(verdict.obstacle)) == (expected == "inconclusive")


def test_a_wide_range_cannot_hide_a_regression():
    before = job({"pct": [percent(0), percent(100)]} | {task: [1, 1] for task in "abcdef"})
    after = job({"pct": [percent(0), percent(100)]} | {task: [0, 0] for task in "abcdef"})
    assert outcome(after, "no-regression", before) == "inconclusive"


@pytest.mark.parametrize("gate", ["delta(mean)>=0", "each delta(mean)>=0"])
@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [(80, percent(90), "passed"), (80, percent(5), "failed"), (1, percent(5), "inconclusive")],
)
def test_a_task_that_declares_its_range_after_the_baseline(before, after, gate, expected):
    assert outcome(job({"t": [after]}), gate, job({"t": [before]})) == expected


def released(**fields):
    """Read a job with one trial as version 0.1.0 stored it."""
    trial = {"task": "t", "agent": "agent", "number": 1, **fields}
    return Summary.model_validate_json(
        json.dumps(job().model_dump(mode="json") | {"trials": [trial]})
    )


def test_a_job_of_the_first_release_is_gated_by_todays_rule():
    stored = released(status="passed", score=5, rewards={"reward": 5})
    assert outcome(stored, "pass@1>=1") == "inconclusive"
    assert outcome(job({"t": [1]}), "delta(mean)>=0", stored) == "inconclusive"
    assert outcome(ranged({"t": [1]}, 0, 5), "delta(mean)==-4", stored) == "passed"


@pytest.mark.parametrize("rule", [PassRule(threshold=0), PassRule(reward_key="other")])
def test_a_tampered_trial_of_the_first_release_stays_a_miss(rule):
    stored = released(status="failed", score=0, rewards={"reward": 1}, error="RewardTamperedError")
    (trial,) = stored.judged(rule).trials
    assert (trial.status, trial.score) == ("failed", 0)
    assert outcome(stored, "mean(reward)>0") == "inconclusive"
