"""The estimators and tests, against enumeration and known values."""

import random
from fractions import Fraction
from itertools import combinations, product
from math import comb
from statistics import mean

import pytest

from pytest_harbor.scoring.confidence import clopper_pearson, confidence
from pytest_harbor.scoring.interval import Interval
from pytest_harbor.scoring.metrics import MEAN, Metric
from pytest_harbor.scoring.permutation import Scores, p_value
from pytest_harbor.scoring.regression import find_drops
from summaries import coins, job, outcome, sample


@pytest.mark.parametrize(("kind", "succeeds"), [("pass@", any), ("pass^", all)])
def test_pass_at_k_is_the_share_of_all_subsets(kind, succeeds):
    for size in range(1, 8):
        for passes, k in product(range(size + 1), range(1, size + 1)):
            scores = [1] * passes + [0] * (size - passes)
            share = Fraction(sum(map(succeeds, combinations(scores, k))), comb(size, k))
            assert sample({"t": scores}).overall(Metric(kind, k=k)) == (share, share)


def limits(successes, draws):
    return clopper_pearson(Interval(*[Fraction(successes, draws)] * 2), draws)


@pytest.mark.parametrize(
    ("successes", "draws", "low", "high"),
    [(0, 1, 0, 0.975), (3, 3, 0.2924, 1), (5, 10, 0.1871, 0.8129), (500, 1000, 0.4685, 0.5315)],
)
def test_clopper_pearson_has_its_known_values(successes, draws, low, high):
    assert [*map(float, limits(successes, draws))] == pytest.approx([low, high], abs=2e-4)


@pytest.mark.parametrize("draws", [1, 2, 3, 5, 20])
def test_a_tasks_interval_covers_every_pass_rate(draws):
    intervals = [limits(successes, draws) for successes in range(draws + 1)]
    for rate in (percent / 100 for percent in range(101)):
        covered = sum(
            comb(draws, successes) * rate**successes * (1 - rate) ** (draws - successes)
            for successes, (low, high) in enumerate(intervals)
            if low <= rate <= high
        )
        assert covered >= 0.95


def test_scores_without_limits_get_no_interval():
    assert confidence(sample({"t": [3, 4]}), MEAN) is None


def test_p_values_are_the_share_of_all_shuffles():
    def change(after, pooled):
        return Fraction(sum(after), len(after)) - Fraction(
            sum(pooled) - sum(after), len(pooled) - len(after)
        )

    rng = random.Random(3)
    for sizes in [(3, 3), (2, 4), (4, 2), (1, 1)] * 10:
        tasks = [Scores(*([rng.randrange(5) for _ in range(n)] for n in sizes)) for _ in range(2)]
        pools = [([*task.before, *task.after], task.after) for task in tasks]
        observed = sum(change(after, pool) for pool, after in pools)
        shuffles = [[change(a, pool) for a in combinations(pool, sizes[1])] for pool, _ in pools]
        totals = [sum(changes) for changes in product(*shuffles)]
        assert p_value(tasks) == pytest.approx(mean(total <= observed for total in totals))


@pytest.mark.parametrize(("before", "after", "rate"), [(3, 3, 0.6), (10, 1, 0.9), (1, 10, 0.9)])
def test_the_approximation_for_large_jobs_agrees_with_counting(before, after, rate):
    rng = random.Random(4)
    for _ in range(10):
        tasks = [
            Scores(coins(rng, rate, before), coins(rng, rate - 0.05, after)) for _ in range(80)
        ]
        counted, estimated = p_value(tasks, work=1e12), p_value(tasks, work=0)
        assert counted * 0.9 <= estimated <= counted + 0.03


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
        ({"a": [90, 80] * 2}, {"a": [20, -10] * 2}, "failed"),
        ({"a": [1e308] * 4}, {"a": [-1e308] * 4}, "failed"),
        # One broken task is found although another's gain hides it from the mean.
        ({"a": [1] * 8, "b": [0] * 8, **NOISY}, {"a": [0] * 8, "b": [1] * 8, **NOISY}, "failed"),
        ({"a": [1] * 5}, {"a": [1, 1, 1, 1, "error"]}, "passed"),
        ({"a": [1] * 5}, {"a": [1, 0, 0, "error", "error"]}, "inconclusive"),
        ({"a": [0, "error", "error", "error", "error"]}, {"a": [0] * 5}, "inconclusive"),
        ({"a": [1] * 8}, {"a": [0] * 7 + ["error"]}, "failed"),
        ({"a": [9] * 5}, {"a": [9, 9, 9, 9, -1, "error"]}, "inconclusive"),
        ({"a": [1], **NOISY}, {"a": ["error"], **NOISY}, "inconclusive"),
    ],
)
def test_no_regression(before, after, expected):
    assert outcome(job(after), "no-regression", job(before)) == expected


def test_holm_lowers_the_bar_once_a_task_has_dropped():
    def collapse(trials):
        return Scores([1] * trials, [0] * trials)

    # p is 1/70 for four trials: above half of the tasks' 2.5%, but below all of it.
    assert list(find_drops({"a": collapse(6), "b": collapse(4)}).tasks) == ["a", "b"]
    assert not find_drops({"a": collapse(4), "b": collapse(4)}).tasks
