"""Runs a one-sided permutation test that shuffles trials only within their task."""

from collections.abc import Sequence
from math import comb, copysign, erfc, fsum, gcd, prod, sqrt
from typing import NamedTuple

#: Scores are rounded to this many steps of the widest task's range. The rounding cannot see
#: which run a trial is from, so the test keeps its level.
_GRID = 120
#: The bit operations that exact counting may take, about a tenth of a second.
EXACT_WORK = 2e9


class Scores(NamedTuple):
    """Holds one task's scores in the baseline and in this run."""

    before: Sequence[float]
    after: Sequence[float]

    @property
    def weight(self) -> float:
        """Say how far `mean(after) - mean(before)` moves when one point changes sides."""
        return 1 / len(self.before) + 1 / len(self.after)


class _Urn(NamedTuple):
    """Holds a task's scores as whole numbers from 0 up. The first `drawn` are the observed draw."""

    values: list[int]
    drawn: int


def p_value(tasks: Sequence[Scores], work: float = EXACT_WORK) -> float:
    """Return the chance that the mean over tasks drops this far or more if nothing changed."""
    urns = _urns(tasks)
    if not urns:
        return 1.0
    observed = sum(sum(urn.values[: urn.drawn]) for urn in urns)
    additions = sum(len(urn.values) * urn.drawn for urn in urns)
    # No urn has more ways than 2 ** len(values), nor than len(values) ** drawn.
    bits = sum(min(len(values), drawn * len(values).bit_length()) for values, drawn in urns)
    if additions * (bits * (observed + 1) + 2000) <= work:
        return _count(urns, observed)
    return _approximate(urns, observed)


def _urns(tasks: Sequence[Scores]) -> list[_Urn]:
    spread = []
    for task in tasks:
        # Drawing the smaller side is quicker, and a low `after` is a high `before`.
        if len(task.after) <= len(task.before):
            sign, drawn, rest = 1, task.after, task.before
        else:
            sign, drawn, rest = -1, task.before, task.after
        # Noise in a float's last digits is no drop. Scaling down keeps differences finite.
        values = [sign * round(score, 9) / 8 for score in (*drawn, *rest)]
        lowest, weight = min(values), task.weight
        if lowest < max(values):
            spread.append(([(value - lowest) * weight for value in values], len(drawn)))
    widest = max((max(values) for values, _ in spread), default=1.0)
    urns = [_Urn([round(value / widest * _GRID) for value in values], n) for values, n in spread]
    step = gcd(*(value for urn in urns for value in urn.values))
    return [_Urn([value // step for value in values], n) for values, n in urns if any(values)]


def _count(urns: list[_Urn], observed: int) -> float:
    """Count the exact share of all draws whose total is at most `observed`.

    One big integer holds a whole table: its digit `t`, of `width` bits, is the number of draws
    with total `t`. Drawing a value is then a shift, and joining two tables an addition.
    """
    all_draws = prod(comb(len(urn.values), urn.drawn) for urn in urns)
    width = all_draws.bit_length() + 1
    up_to_observed = (1 << width * (observed + 1)) - 1
    table = 1
    for values, drawn in urns:
        by_size = [table] + [0] * drawn
        for value in values:
            for size in range(drawn, 0, -1):
                by_size[size] += by_size[size - 1] << width * value & up_to_observed
        table = by_size[drawn]
    # As with casting out nines, the remainder is the sum of the digits.
    return table % ((1 << width) - 1) / all_draws


def _approximate(urns: list[_Urn], observed: int) -> float:
    """Return the larger of two tail estimates from the total's exact mean, variance and skew."""
    mean = variance = third = 0.0
    for values, drawn in urns:
        size = len(values)
        centre = sum(values) / size
        factor = drawn * (size - drawn) / (size * (size - 1))
        mean += drawn * centre
        variance += factor * fsum((value - centre) ** 2 for value in values)
        if size != 2 * drawn:
            cubes = fsum((value - centre) ** 3 for value in values)
            third += factor * (size - 2 * drawn) / (size - 2) * cubes
    z = (observed + 0.5 - mean) / sqrt(variance)
    skew = third / variance**1.5
    if abs(skew) > 1e-6:  # Wilson and Hilferty's cube root makes a skewed total nearly normal.
        base = 1 + skew * z / 2
        z = max(z, 6 / skew * (copysign(abs(base) ** (1 / 3), base) - 1) + skew / 6)
    return erfc(-z / sqrt(2)) / 2
