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
        ({"a": [1, "error"]}, "mean<0.5", "failed"),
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
        ({"a": [{"numbers": {"turns": 9}}]}, "mean(turns)<3", "failed"),
        ({"a": [{"rewards": {"cost": 1}, "numbers": {"cost": 9}}]}, "mean(cost)==1", "passed"),
    ],
)
def test_verdict(tasks, gate, expected):
    assert outcome(job(tasks), gate) == expected


def test_every_agent_must_meet_a_gate_except_the_baseline_agent():
    both = job(agents={"old@m@2": {"a": [0]}, "new": {"a": [1]}})
    assert outcome(both, "mean>=1") == "failed"
    assert outcome(both, "mean>=1", baseline="old@m@2") == "passed"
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
        ({"a": [using(cost=1)] * 3}, {"a": [using(cost=2)]}, "delta(cost)==1", "passed"),
        ({"a": [using(cost=1)]}, {"a": [using(cost=2)]}, "delta(sum(cost))==1", "passed"),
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


def agent_verdict(tasks, gate, baseline=None):
    return card(job(tasks), gate, baseline=baseline and job(baseline)).verdicts[0].agents[0]


SPREAD = {"b": [0.5], "a": [0.25], "c": [1], "d": ["error"]}
COSTS = {"a": [using(cost=1)], "b": [using(cost=3)]}


@pytest.mark.parametrize(
    ("tasks", "gate", "value", "named"),
    [
        (SPREAD, "mean>=0.25", (0.4375, 0.6875), ""),
        # Tasks that certainly miss come before those that only may.
        (SPREAD, "mean>=0.75", (0.4375, 0.6875), "abd"),
        (SPREAD, "each mean>0.75", (0.25, 0.25), "abd"),
        (SPREAD, "each mean<0.5", (1, 1), "cbd"),
        (SPREAD, "each mean==0.5", (1, 1), "cad"),
        (SPREAD, "each mean==0.75", (0.25, 0.25), "abcd"),
        (SPREAD, "each mean>=0", (0, 1), ""),
        (COSTS, "sum(cost)<=3", (4, 4), "ba"),
        (COSTS, "each sum(cost)<=2", (3, 3), "b"),
        (COSTS, "mean(cost)<2", (2, 2), "b"),
    ],
)
def test_a_verdict_has_the_value_and_the_tasks_against_it_worst_first(tasks, gate, value, named):
    found = agent_verdict(tasks, gate)
    assert (found.agent, found.value, "".join(found.tasks)) == ("agent", value, named)


@pytest.mark.parametrize(
    ("before", "after", "gate", "obstacle"),
    [
        ({"a": [1]}, {"b": [1]}, "delta(mean)>=0", "none of its tasks is in the baseline"),
        ({"a": [1]}, {"a": ["error"]}, "delta(mean)>=0", "no trial was scored"),
        ({"a": ["error"]}, {"a": [0]}, "delta(mean)>=0", "no baseline trial was scored"),
        ({"a": [1]}, COSTS, "delta(cost)<0", "no baseline trial has a value for 'cost'"),
        ({"a": [1, 1]}, COSTS, "delta(sum(cost))<0", "use mean(cost)"),
    ],
)
def test_a_gate_without_evidence_says_what_is_missing(before, after, gate, obstacle):
    found = agent_verdict(after, gate, before)
    assert (found.agent, found.outcome, found.tasks) == ("agent", "inconclusive", {})
    assert obstacle in found.obstacle


def test_a_verdict_lists_the_unknown_trials_of_both_runs():
    found = agent_verdict({"a": [1, "error"]}, "delta(mean)>=0", {"a": ["unrun", 1, 1]})
    assert [trial.status for trial in found.unknown] == ["error"]
    assert [trial.status for trial in found.unknown_in_baseline] == ["unrun"]


def test_without_a_baseline_nothing_is_compared():
    assert card(job(ONE)).comparisons == {}


def test_tasks_that_certainly_moved_are_listed_furthest_first():
    before = job({task: [0.5] for task in "abcdef"})
    after = job({"a": [0.4], "b": [0], "c": [0.6], "d": [1], "e": [0.5], "f": ["error"]})
    found = card(after, baseline=before).comparisons["agent"]
    assert (found.worse, found.better) == (["b", "a"], ["d", "c"])


def test_a_scorecard_passes_only_if_every_gate_does():
    run = job({"a": [1, "error"]})
    assert card(run).passed
    assert card(run, "mean>=0.5", "mean<=1").passed
    assert not card(run, "mean>=0.5", "mean>=0.6").passed


@pytest.mark.parametrize(
    ("trials", "gates", "shown"),
    [
        ([1], [], "mean pass@1"),
        ([1, 0], ["sum(reward)>0", "mean>0"], "mean pass@1 pass@2 pass^2 sum(reward)"),
        ([using(turns=1)], ["sum(turns)>0"], "mean pass@1 mean(turns) sum(turns)"),
        (
            [using(b=1, a=1, turns=1, cost=1)],
            [],
            "mean pass@1 mean(cost) mean(turns) mean(a) mean(b) sum(cost)",
        ),
    ],
)
def test_the_metrics_worth_showing(trials, gates, shown):
    scorecard = card(job({"a": trials}), *gates)
    assert " ".join(map(str, scorecard.metrics(scorecard.samples["agent"]))) == shown


def test_only_a_gate_on_the_change_needs_its_trials_in_the_baseline():
    scorecard = card(job({"t": [1, 1]}), "pass@2>0", baseline=job(ONE))
    comparison = scorecard.comparisons["agent"]
    assert scorecard.passed
    assert [*map(str, scorecard.metrics(comparison.before, comparison.after))] == ["mean", "pass@1"]
