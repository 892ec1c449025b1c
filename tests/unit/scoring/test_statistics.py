"""The estimators and tests, against enumeration and known values."""

import random
from fractions import Fraction
from itertools import combinations, product
from math import comb, floor
from statistics import NormalDist, mean, pstdev

import pytest

from pytest_harbor.scoring.confidence import clopper_pearson, confidence
from pytest_harbor.scoring.interval import Interval
from pytest_harbor.scoring.metrics import MEAN, Metric
from pytest_harbor.scoring.permutation import Scores, p_value
from summaries import card, coins, ranged, sample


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
    [(0, 1, 0, 0.975), (3, 3, 0.2924, 1), (5, 10, 0.187, 0.813), (500, 1000, 0.4685, 0.5315)],
)
def test_clopper_pearson_has_its_known_values(successes, draws, low, high):
    assert [*map(float, limits(successes, draws))] == [low, high]


def test_a_limit_is_the_tightest_in_steps_of_a_ten_thousandth():
    for draws in range(2, 30):
        assert limits(draws, draws).low == Fraction(floor(0.025 ** (1 / draws) * 10_000), 10_000)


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


def test_only_what_lies_between_0_and_1_gets_an_interval():
    wide = card(ranged({"t": [1, 1]}, 0, 5)).samples["agent"]
    assert confidence(wide, MEAN) is None
    assert confidence(wide, Metric("pass@")).these_tasks == limits(2, 2)
    assert confidence(sample({"t": [1]}), Metric("mean", "reward")) is None


@pytest.mark.parametrize(
    ("trials", "k", "draws"), [([4, 4, 4], 1, 12), ([2, 6], 1, 6), ([5, 5], 2, 4), ([3, 3], 3, 2)]
)
def test_a_draw_is_k_trials_and_unequal_tasks_enter_by_their_harmonic_mean(trials, k, draws):
    passing = sample({f"t{i}": [1] * count for i, count in enumerate(trials)})
    these, similar = confidence(passing, Metric("pass^", k=k))
    assert (these, similar) == (limits(draws, draws), limits(len(trials), len(trials)))


def test_partial_credit_and_unscored_trials_only_widen_an_interval():
    found = confidence(sample({"t": [1, 1, 0.5, 0, "error"]}), MEAN).these_tasks
    assert found == (limits(2, 5).low, limits(4, 5).high)


def shuffled(tasks):
    """The change in the sum of the tasks' means: as observed, and in every shuffle."""

    def change(after, pooled):
        before = Fraction(sum(pooled) - sum(after), len(pooled) - len(after))
        return Fraction(sum(after), len(after)) - before

    pools = [([*task.before, *task.after], task.after) for task in tasks]
    shuffles = [[change(a, pool) for a in combinations(pool, len(after))] for pool, after in pools]
    return sum(change(after, pool) for pool, after in pools), [*map(sum, product(*shuffles))]


def test_p_values_are_the_share_of_all_shuffles():
    rng = random.Random(3)
    for sizes in [(3, 3), (2, 4), (4, 2), (1, 1)] * 10:
        tasks = [Scores(*([rng.randrange(5) for _ in range(n)] for n in sizes)) for _ in range(2)]
        observed, totals = shuffled(tasks)
        assert p_value(tasks) == pytest.approx(mean(total <= observed for total in totals))


def test_tasks_weigh_the_same_however_many_trials_they_have():
    rng = random.Random(8)
    for _ in range(30):
        sizes = [(1, 1), (1, 2), (2, 1), (2, 2), (2, 2)]
        tasks = [Scores(*([rng.randrange(2) for _ in range(n)] for n in size)) for size in sizes]
        observed, totals = shuffled(tasks)
        assert p_value(tasks) == pytest.approx(mean(total <= observed for total in totals))


def test_noise_in_the_last_digits_is_no_drop_but_a_small_real_one_is():
    assert p_value([Scores([0.5 + 1e-10] * 3, [0.5] * 3)]) == 1
    assert p_value([Scores([0.5 + 1e-9] * 3, [0.5] * 3)]) == 1 / 20


@pytest.mark.parametrize("before", [[1, 1, 1, 1, 0], [1, 0, 0, 0, 0], [1, 1, 1, 0], [1, 1]])
@pytest.mark.parametrize("after", [[0, 0], [1, 0], [1, 1]])
def test_the_approximation_uses_the_exact_moments_of_the_shuffles(before, after):
    tasks = [Scores(before, after), Scores([0, *before[1:]], [1, 0])]
    observed, totals = shuffled(tasks)
    spread = pstdev(map(float, totals))
    skew = mean((total / spread) ** 3 for total in totals)
    half_step = (1 / len(before) + 1 / len(after)) / 2
    z = (observed + half_step) / spread
    if abs(skew) > 1e-6:
        z = max(z, 6 / skew * ((1 + skew * z / 2) ** (1 / 3) - 1) + skew / 6)
    assert p_value(tasks, work=0) == pytest.approx(NormalDist().cdf(z))


def test_up_to_some_hundreds_of_trials_are_counted_and_more_are_approximated():
    few, many = ([Scores([1, 1, 0], [1, 0, 0])] * tasks for tasks in (100, 1000))
    assert p_value(few) == p_value(few, work=1e99) != p_value(few, work=0)
    assert p_value(many) == p_value(many, work=0) > 0


@pytest.mark.parametrize(("before", "after", "rate"), [(3, 3, 0.6), (10, 1, 0.9), (1, 10, 0.9)])
def test_the_approximation_for_large_jobs_agrees_with_counting(before, after, rate):
    rng = random.Random(4)
    for _ in range(10):
        tasks = [
            Scores(coins(rng, rate, before), coins(rng, rate - 0.05, after)) for _ in range(80)
        ]
        counted, estimated = p_value(tasks, work=1e12), p_value(tasks, work=0)
        assert counted * 0.9 <= estimated <= counted + 0.03
