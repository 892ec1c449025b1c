import pytest

from pytest_harbor.scoring.permutation import Scores
from pytest_harbor.scoring.regression import find_drops
from summaries import card, job, outcome, ranged

NOISY = {f"n{i}": [1, 0] * 4 for i in range(8)}


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"a": [1] * 3}, {"a": [0] * 3}, "inconclusive"),
        ({"a": [1] * 3}, {"a": [1] * 3}, "inconclusive"),
        ({"a": [1] * 4}, {"a": [0] * 4}, "failed"),
        ({"a": [0] * 4}, {"a": [1] * 4}, "passed"),
        ({"a": [1] * 4}, {"a": [1, 1, 1, 0]}, "passed"),
        ({"a": [0.9, 0.8] * 2}, {"a": [0.2, 0.1] * 2}, "failed"),
        ({"a": [0.1 + 0.2] * 5}, {"a": [0.3] * 5}, "passed"),
        # One broken task is found although another's gain hides it from the mean.
        ({"a": [1] * 8, "b": [0] * 8, **NOISY}, {"a": [0] * 8, "b": [1] * 8, **NOISY}, "failed"),
        ({"a": [1] * 5}, {"a": [1, 1, 1, 1, "error"]}, "passed"),
        ({"a": [1] * 5}, {"a": [1, 0, 0, "error", "error"]}, "inconclusive"),
        ({"a": [0, "error", "error", "error", "error"]}, {"a": [0] * 5}, "inconclusive"),
        ({"a": [1] * 8}, {"a": [0] * 7 + ["error"]}, "failed"),
        ({"a": [1], **NOISY}, {"a": ["error"], **NOISY}, "inconclusive"),
    ],
)
def test_no_regression(before, after, expected):
    assert outcome(job(after), "no-regression", job(before)) == expected


def agent_verdict(before, after):
    return card(job(after), "no-regression", baseline=job(before)).verdicts[0].agents[0]


def collapse(before, after=None):
    """All passed and now all fail. p is one over the ways to deal the trials to the two runs."""
    return Scores([1] * before, [0] * (after or before))


STEADY = Scores([1], [1])


@pytest.mark.parametrize(
    ("tasks", "overall", "dropped"),
    [
        # Alone, or where no task's own test could be significant, the mean has all 5%.
        ([collapse(1, 19)], False, []),
        ([collapse(1, 20)], True, []),
        ([collapse(1, 99)], True, []),
        ([collapse(1, 20), Scores([1], [1] * 79)], True, []),
        # Otherwise it has 2.5%, and the first task to drop has 2.5% over the number of tasks.
        ([collapse(1, 20), Scores([1], [1] * 80)], False, []),
        ([collapse(1, 40), Scores([1], [1] * 80)], True, []),
        ([collapse(1, 79), Scores([1], [1] * 80)], True, []),
        ([collapse(1, 80), STEADY], True, [0]),
        ([collapse(1, 80), STEADY, STEADY], True, []),
        # Holm lowers the bar for each later task. p is 1/70 for four trials.
        ([collapse(4), collapse(6)], True, [1, 0]),
        ([collapse(4), collapse(4), collapse(6)], True, [2]),
        ([Scores([0.3] * 6, [0.2] * 6), STEADY], True, [0]),
    ],
)
def test_how_the_five_percent_are_shared(tasks, overall, dropped):
    drops = find_drops(dict(enumerate(tasks)))
    assert (drops.overall, list(drops.tasks)) == (overall, dropped)


@pytest.mark.parametrize(
    ("tasks", "before", "after", "drop"),
    [
        # The smallest runs that can be judged, and the table of docs/gates.md.
        *[(1, 3, 3, None), (1, 4, 4, 1), (2, 2, 2, 1), (4, 1, 1, None), (5, 1, 1, 1)],
        *[(5, 3, 3, 0.59), (20, 3, 3, 0.26), (20, 10, 10, 0.15), (100, 3, 3, 0.11)],
        (20, 6, 2, 0.26),
    ],
)
def test_the_drop_that_would_be_detected(tasks, before, after, drop):
    runs = ({f"t{i}": [0.5] * trials for i in range(tasks)} for trials in (before, after))
    detectable = agent_verdict(*runs).regression.detectable
    assert (detectable and round(detectable, 2)) == drop


def test_the_detectable_drop_grows_with_the_range_of_the_scores():
    run = ranged({"a": [1, 0] * 2}, -3, 7)
    assert (
        card(run, "no-regression", baseline=run).verdicts[0].agents[0].regression.detectable == 10
    )


@pytest.mark.parametrize(
    ("before", "after", "limit", "expected"),
    [
        ([90, 80] * 2, [20, -10] * 2, 100, "failed"),
        ([1e308] * 4, [-1e308] * 4, 1e308, "failed"),
        ([9] * 5, [9, 9, 9, 9, "error"], 10, "passed"),
        ([9] * 5, [9, *["error"] * 4], 10, "inconclusive"),
    ],
)
def test_no_regression_in_a_declared_range(before, after, limit, expected):
    before, after = (ranged({"a": trials}, -limit, limit) for trials in (before, after))
    assert outcome(after, "no-regression", before) == expected


@pytest.mark.parametrize(
    ("before", "after", "obstacle"),
    [
        ({"a": [1]}, {"a": [0]}, "too few trials"),
        ({"a": [1] * 5}, {"a": [1, *["error"] * 4]}, "could hide a regression"),
        ({"a": [0, *["error"] * 5]}, {"a": [0] * 6}, "could hide a regression"),
        ({"a": [1], **NOISY}, {"a": ["error"], **NOISY}, "a has no scored trial"),
        ({"a": ["error"], **NOISY}, {"a": [1], **NOISY}, "a has no scored trial"),
    ],
)
def test_an_inconclusive_verdict_says_why(before, after, obstacle):
    found = agent_verdict(before, after)
    assert found.outcome == "inconclusive"
    assert obstacle in found.obstacle


def test_a_regression_names_the_tasks_that_dropped_and_then_all_that_got_worse():
    found = agent_verdict({"a": [1], "b": [1] * 8, "c": [1]}, {"a": [0], "b": [0.5] * 8, "c": [1]})
    assert (found.agent, found.outcome, found.value) == ("agent", "failed", (-0.5, -0.5))
    assert list(found.tasks.items()) == [("b", (-0.5, -0.5)), ("a", (-1, -1))]
    assert found.regression.at_best.overall_p == pytest.approx(1 / 2 / 12870)
