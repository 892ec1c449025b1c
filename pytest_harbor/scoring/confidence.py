"""Computes 95% intervals that hold for few trials, by Clopper and Pearson's method."""

from collections import Counter
from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache
from math import ceil, exp, floor, lgamma, log
from typing import NamedTuple

from pytest_harbor.scoring.interval import Interval
from pytest_harbor.scoring.metrics import MEAN, Metric, Sample

_TAIL = 0.025
_STEPS = 10_000


class Confidence(NamedTuple):
    #: For the value that endless trials of these very tasks would give.
    these_tasks: Interval
    #: For the value on all tasks of the kind that these were drawn from.
    similar_tasks: Interval


def confidence(sample: Sample, metric: Metric) -> Confidence | None:
    """Return both intervals, or None unless the metric is a share, between 0 and 1."""
    if not (metric.counts_passes or (metric == MEAN and sample.has_unit_range)):
        return None
    value = sample.overall(metric)
    draws = _effective_draws(len(trials) // metric.k for trials in sample.tasks.values())
    return Confidence(clopper_pearson(value, draws), clopper_pearson(value, len(sample.tasks)))


def clopper_pearson(share: Interval, draws: int) -> Interval:
    """Bound a share. Partial credit and unknown trials are rounded against each end."""
    successes, failures = floor(share.low * draws), draws - ceil(share.high * draws)
    return Interval(_lower_limit(successes, draws), 1 - _lower_limit(failures, draws))


def _effective_draws(draws_per_task: Iterable[int]) -> int:
    """Count the equally weighted draws whose mean is as noisy as the mean over tasks."""
    tasks = Counter(draws_per_task)
    return floor(tasks.total() ** 2 / sum(Fraction(count, n) for n, count in tasks.items()))


@lru_cache(maxsize=4096)
def _lower_limit(successes: int, draws: int) -> Fraction:
    """Find the greatest chance, in steps of 0.0001, at which so many successes are still rare."""
    low, high = 0, ceil(_STEPS * successes / draws)
    while high - low > 1:
        middle = (low + high) // 2
        if _at_least(successes, draws, middle / _STEPS) <= _TAIL:
            low = middle
        else:
            high = middle
    return Fraction(low, _STEPS)


def _at_least(successes: int, draws: int, chance: float) -> float:
    """Sum the binomial tail, for `successes` above the mean, where its terms only shrink."""
    ways = lgamma(draws + 1) - lgamma(successes + 1) - lgamma(draws - successes + 1)
    term = exp(ways + successes * log(chance) + (draws - successes) * log(1 - chance))
    total = 0.0
    while term > total * 1e-9:
        total += term
        term *= (draws - successes) / (successes + 1) * chance / (1 - chance)
        successes += 1
    return total
