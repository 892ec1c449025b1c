from itertools import product

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_harbor.errors import ConfigError
from pytest_harbor.results.summary import PassRule
from summaries import card, job, outcome, using


@pytest.mark.parametrize(
    ("tasks", "gate", "expected"),
    [
        # Tasks weigh the same, however many trials they have.
        ({"a": [1, 1, 1], "b": [0]}, "mean==0.5", "passed"),
        ({"a": [0.1, 0.2, 0.3]}, "mean<=0.2", "passed"),
        ({"a": [0.1, 0.2, 0.3]}, "mean>0.2", "failed"),
        ({"a": [1, 1, 0]}, "mean>=0.6666666666666667", "failed"),
        ({"a": [1], "b": [0.6]}, "each mean>=0.8", "failed"),
        ({"a": [1], "b": ["error"]}, "each mean>=0.8", "inconclusive"),
        ({"a": [0], "b": ["error"]}, "each mean>=0.8", "failed"),
        ({"a": [1, "error"]}, "mean>=0.5", "passed"),
        ({"a": [1, "skipped"]}, "mean>0.5", "inconclusive"),
        ({"a": [0, "unrun"]}, "mean>0.5", "failed"),
        ({"a": [1, "error"]}, "mean==0.7", "inconclusive"),
        ({"a": [1, "error"]}, "pass@2>=1", "passed"),
        ({"a": [1, "error"]}, "pass^2>=1", "inconclusive"),
        ({"a": [0.9, "error"]}, "pass^2>0", "failed"),
        # No evidence never passes, even a bound that anything meets.
        ({}, "mean>=0", "inconclusive"),
        ({"a": ["error"]}, "mean>=0", "inconclusive"),
        ({"a": [1]}, "mean(cost)>=0", "inconclusive"),
        ({"a": [using(cost=1)]}, "sum(cots)<=5", "inconclusive"),
        # A sum is the total; with `each`, a task's.
        ({"a": [using(cost=2)] * 2, "b": [using(cost=2)]}, "sum(cost)<=5", "failed"),
        ({"a": [using(cost=2)] * 2, "b": [using(cost=2)]}, "each sum(cost)<=5", "passed"),
        ({"a": [using(cost=1), 1]}, "sum(cost)<=5", "inconclusive"),
        ({"a": [using(cost=6), 1]}, "sum(cost)<=5", "failed"),
        ({"a": [using(lines=6), 1]}, "sum(lines)<=5", "inconclusive"),
        # Breaking off early is no thrift.
        ({"a": [using(turns=1), {"numbers": {"turns": 1}}]}, "mean(turns)<3", "inconclusive"),
        ({"a": [using(turns=1), {"numbers": {"turns": 9}}]}, "mean(turns)<3", "failed"),
        ({"a": [{"rewards": {"cost": 1}, "numbers": {"cost": 9}}]}, "mean(cost)==1", "passed"),
        # Once a score leaves 0..1, an unknown one has no limit on that side.
        ({"a": [50, "error"]}, "mean<=30", "inconclusive"),
        ({"a": [50, "error"]}, "mean>=25", "passed"),
        ({"a": [1, 1, -1, "error"]}, "mean>=0.25", "inconclusive"),
        ({"a": [1e308, 1e308, "error"]}, "each mean==1", "failed"),
    ],
)
def test_verdict(tasks, gate, expected):
    assert outcome(job(tasks), gate) == expected


def test_a_tampered_reward_is_no_evidence():
    forged = job({"a": [{"rewards": {"reward": 1}, "error": "RewardTamperedError"}]})
    assert outcome(forged, "mean>0") == "failed"
    assert outcome(forged, "mean(reward)>0") == "inconclusive"


def test_every_agent_must_meet_a_gate_except_the_baseline_agent():
    both = job(agents={"old@m": {"a": [0]}, "new": {"a": [1]}})
    assert outcome(both, "mean>=1") == "failed"
    assert outcome(both, "mean>=1", baseline="old@m") == "passed"
    assert outcome(both, "delta(mean)==1", baseline="old") == "passed"


@pytest.mark.parametrize(
    ("before", "after", "gate", "expected"),
    [
        ({"a": [0.8]}, {"a": [0.7]}, "delta(mean)>=-0.1", "passed"),
        ({"a": [0.8]}, {"a": [0.7]}, "delta(mean)>-0.1", "failed"),
        ({"a": [1], "b": [0]}, {"a": [0], "b": [1]}, "delta(mean)>=0", "passed"),
        ({"a": [1], "b": [0]}, {"a": [0], "b": [1]}, "each delta(mean)>=0", "failed"),
        ({"a": [1], "gone": [0]}, {"a": [0], "new": [1]}, "delta(mean)>=0", "failed"),
        ({"a": [0, "error"]}, {"a": [0, 0]}, "delta(mean)>=0", "inconclusive"),
        ({"a": ["error"]}, {"a": [1]}, "delta(mean)>=0", "inconclusive"),
        ({"a": [1]}, {"b": [1]}, "delta(mean)>=0", "inconclusive"),
        ({"a": [1]}, {}, "delta(mean)>=0", "inconclusive"),
        ({"a": [using(turns=5)]}, {"a": [using(turns=4)]}, "delta(turns)<0", "passed"),
        ({"a": [1]}, {"a": [using(turns=4)]}, "delta(turns)<9", "inconclusive"),
        ({"a": [using(cost=1)] * 3}, {"a": [using(cost=2)]}, "delta(sum(cost))<0", "inconclusive"),
    ],
)
def test_delta(before, after, gate, expected):
    assert outcome(job(after), gate, job(before)) == expected


def test_a_baseline_is_judged_by_this_runs_rule():
    now = job({"a": [0.4]}, rule=PassRule(threshold=0.5))
    assert outcome(now, "delta(pass@1)==-1", job({"a": [0.6]})) == "passed"


def test_changed_new_and_missing_tasks_are_listed():
    def version(digest, score=1):
        return [{"rewards": {"reward": score}, "task_digest": digest}]

    before = job({"same": version("1", 0), "edited": version("1"), "gone": [1]})
    after = job({"same": version("1"), "edited": version("2", 0), "new": [1]})
    found = card(after, baseline=before).comparisons["agent"]
    assert (found.changed, found.new, found.missing) == (["edited"], ["new"], ["gone"])
    assert (found.better, found.worse) == (["same"], ["edited"])


@pytest.mark.parametrize(
    ("agents", "baseline_agents", "partners"), [("ab", "bac", "ab"), ("ab", "x", "xx")]
)
def test_agents_pair_by_name_or_with_the_only_one(agents, baseline_agents, partners):
    run, baseline = (
        job(agents={a: {"t": [1]} for a in each}) for each in (agents, baseline_agents)
    )
    comparisons = card(run, baseline=baseline).comparisons
    assert "".join(each.before.agent for each in comparisons.values()) == partners


ONE = {"t": [1]}


@pytest.mark.parametrize(
    ("run", "gate", "baseline", "message"),
    [
        (job(ONE), "no-regression", None, "needs a baseline"),
        (job(ONE), "pass@2>0", None, "--harbor-trials=2"),
        (job({"t": [1, 1]}), "delta(pass^2)>0", job(ONE), "has 1 in the baseline"),
        (job(ONE, biased=True), "mean>0", None, "cannot be gated"),
        (job(ONE), "mean>0", job(ONE, biased=True), "cannot be a baseline"),
        (job(ONE), "mean>0", job(), "has no trials"),
        (job(ONE), "mean>0", "agent", "the only agent"),
        (job(ONE), "mean>0", "other", "Its agents are: agent"),
        (job(agents={"x@1": ONE, "x@2": ONE}), "mean>0", "x", "exactly one"),
        (job(ONE), "mean>0", job(agents={"x": ONE, "y": ONE}), "compare with: x, y"),
    ],
)
def test_what_cannot_be_judged_is_refused(run, gate, baseline, message):
    with pytest.raises(ConfigError, match=message):
        card(run, gate, baseline=baseline)


TRIALS = st.lists(st.sampled_from([0, 0.5, 1, "error"]), min_size=2, max_size=2)


@settings(max_examples=150)
@given(
    st.tuples(TRIALS, TRIALS, TRIALS, TRIALS),
    st.sampled_from(["", "each "]),
    st.sampled_from(["mean", "pass@2", "pass^2", "delta(mean)", "delta(pass@1)"]),
    st.sampled_from([">=0.5", ">0", "<=0.25", "<1", "==0"]),
)
def test_a_verdict_stands_whatever_the_unscored_trials_would_give(trials, each, metric, bound):
    def judged(a, b, old_a, old_b):
        return outcome(job({"a": a, "b": b}), each + metric + bound, job({"a": old_a, "b": old_b}))

    fills = [product(*([0, 1] if one == "error" else [one] for one in task)) for task in trials]
    verdict = judged(*trials)
    assert verdict == "inconclusive" or {judged(*fill) for fill in product(*fills)} == {verdict}
