"""The estimators and tests, against enumeration and seeded simulation."""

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
from summaries import card, job, outcome


def sample(tasks):
    return card(job(tasks)).samples["agent"]


def coins(rng, chance, count):
    return [float(rng.random() < chance) for _ in range(count)]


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


@pytest.mark.parametrize(
    ("rates", "counts"),
    [([0.9] * 3, [3] * 3), ([0.1, 0.5, 0.95], [2, 12, 5]), ([0.5] * 10, [4] * 10)],
)
def test_intervals_cover_for_these_tasks(rates, counts):
    rng = random.Random(1)
    truths = {
        MEAN: mean(rates),
        Metric("pass@", k=2): mean(1 - (1 - rate) ** 2 for rate in rates),
        Metric("pass^", k=2): mean(rate**2 for rate in rates),
    }
    runs = [
        sample({f"t{i}": coins(rng, rate, counts[i]) for i, rate in enumerate(rates)})
        for _ in range(300)
    ]
    for metric, truth in truths.items():
        intervals = [confidence(run, metric).these_tasks for run in runs]
        assert mean(low <= truth <= high for low, high in intervals) >= 0.95


@pytest.mark.parametrize(("alpha", "beta"), [(0.08, 0.02), (2, 2)])
def test_intervals_cover_for_similar_tasks_with_partial_credit_and_lost_trials(alpha, beta):
    rng = random.Random(2)
    covered = []
    for _ in range(300):
        scores = [rng.betavariate(alpha, beta) for _ in range(6)]
        # Only bad trials get lost, which would bias an interval that dropped them.
        trials = {f"t{i}": [s, s, "error" if s < 0.2 else s] for i, s in enumerate(scores)}
        low, high = confidence(sample(trials), MEAN).similar_tasks
        covered.append(low <= alpha / (alpha + beta) <= high)
    assert mean(covered) >= 0.95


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


@pytest.mark.parametrize(
    ("tasks", "before", "after", "graded"),
    [(20, 3, 3, False), (1, 8, 8, False), (4, 10, 10, False), (6, 8, 2, False), (3, 6, 6, True)],
)
def test_no_regression_raises_at_most_five_percent_false_alarms(tasks, before, after, graded):
    rng = random.Random(5)

    def scores(rate, count):
        return (
            [rng.random() ** (1 / rate) for _ in range(count)]
            if graded
            else coins(rng, rate, count)
        )

    def alarm():
        rates = [rng.uniform(0.1, 0.9) for _ in range(tasks)]
        drawn = [Scores(scores(rate, before), scores(rate, after)) for rate in rates]
        return find_drops(dict(enumerate(drawn))).found

    runs = 600
    # The test is exact, so with partial credit it uses nearly all of its 5%: allow for the draw.
    assert sum(alarm() for _ in range(runs)) / runs <= 0.05 + 0.018 * graded


@pytest.mark.parametrize(("tasks", "trials"), [(20, 3), (6, 1), (30, 1), (1, 5), (3, 8)])
def test_the_stated_drop_is_detected_four_times_in_five(tasks, trials):
    steady = job({f"t{i}": [1] * trials for i in range(tasks)})
    drop = (
        card(steady, "no-regression", baseline=steady).verdicts[0].findings[0].regression.detectable
    )
    rng = random.Random(6)

    def detected():
        rates = (0.5 + drop / 2, 0.5 - drop / 2)
        drawn = {i: Scores(*(coins(rng, rate, trials) for rate in rates)) for i in range(tasks)}
        return find_drops(drawn).found

    assert mean(detected() for _ in range(300)) >= 0.8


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


def test_a_small_drop_is_found_in_ten_thousand_trials():
    rng = random.Random(7)
    before, after = (job({f"t{i}": coins(rng, p, 5) for i in range(2000)}) for p in (0.7, 0.67))
    assert outcome(after, "no-regression", before) == "failed"
    assert outcome(before, "no-regression", after) == "passed"


def test_holm_lowers_the_bar_once_a_task_has_dropped():
    def collapse(trials):
        return Scores([1] * trials, [0] * trials)

    # p is 1/70 for four trials: above half of the tasks' 2.5%, but below all of it.
    assert list(find_drops({"a": collapse(6), "b": collapse(4)}).tasks) == ["a", "b"]
    assert not find_drops({"a": collapse(4), "b": collapse(4)}).tasks
