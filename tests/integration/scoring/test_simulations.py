"""Coverage, false alarms and power, by seeded simulation."""

import random
from statistics import mean

import pytest

from pytest_harbor.scoring.confidence import confidence
from pytest_harbor.scoring.metrics import MEAN, Metric
from pytest_harbor.scoring.permutation import Scores
from pytest_harbor.scoring.regression import find_drops
from summaries import card, coins, job, outcome, sample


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
        card(steady, "no-regression", baseline=steady).verdicts[0].agents[0].regression.detectable
    )
    rng = random.Random(6)

    def detected():
        rates = (0.5 + drop / 2, 0.5 - drop / 2)
        drawn = {i: Scores(*(coins(rng, rate, trials) for rate in rates)) for i in range(tasks)}
        return find_drops(drawn).found

    assert mean(detected() for _ in range(300)) >= 0.8


def test_a_small_drop_is_found_in_ten_thousand_trials():
    rng = random.Random(7)
    before, after = (job({f"t{i}": coins(rng, p, 5) for i in range(2000)}) for p in (0.7, 0.67))
    assert outcome(after, "no-regression", before) == "failed"
    assert outcome(before, "no-regression", after) == "passed"
