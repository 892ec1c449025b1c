"""Computes with exact numbers, and with the ranges that missing evidence leaves."""

from collections import defaultdict
from collections.abc import Collection
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from math import inf, isinf
from typing import NamedTuple

#: Only an infinite end is a float.
End = Fraction | float


@lru_cache(maxsize=4096)
def exact(value: float) -> End:
    """Return the decimal that was written, not its binary neighbour: 0.7 - 0.8 is then -0.1."""
    return value if isinf(value) else Fraction(Decimal(repr(value)))


class Interval(NamedTuple):
    low: End
    high: End

    @property
    def is_point(self) -> bool:
        return self.low is self.high or self.low == self.high

    def minus(self, other: "Interval") -> "Interval":
        low = _difference(self.low, other.high, -inf)
        if self.is_point and other.is_point:
            return Interval(low, low)
        return Interval(low, _difference(self.high, other.low, inf))


def add_up(parts: Collection[Interval], *, average: bool) -> Interval:
    if len(parts) == 1:
        return next(iter(parts))
    divisor = len(parts) if average else 1
    low = _sum([part.low for part in parts], divisor)
    if all(part.is_point for part in parts):
        return Interval(low, low)
    return Interval(low, _sum([part.high for part in parts], divisor))


def _difference(left: End, right: End, unbounded: float) -> End:
    return unbounded if isinstance(left, float) or isinstance(right, float) else left - right


def _sum(ends: list[End], divisor: int) -> End:
    # Few denominators occur, and adding integers is many times faster than adding fractions.
    numerators: dict[int, int] = defaultdict(int)
    for end in ends:
        if isinstance(end, float):
            return end
        numerators[end.denominator] += end.numerator
    first, *rest = (Fraction(top, bottom * divisor) for bottom, top in numerators.items())
    return sum(rest, first)
