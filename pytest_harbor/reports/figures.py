"""Formats numbers and lists as people read them."""

from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from math import ceil, floor, inf, isfinite

from pytest_harbor.scoring.interval import End, Interval

UNKNOWN = "?"


def _decimal(value: End) -> Decimal:
    """Convert to a decimal, which unlike a float cannot overflow."""
    if isinstance(value, float):
        return Decimal(value)
    return Decimal(value.numerator) / value.denominator


def finite(value: End) -> float | None:
    """Convert to a float, or to None for infinity, which JSON lacks."""
    amount = float(_decimal(value))
    return amount if isfinite(amount) else None


def number(value: End, near: Sequence[Fraction | int] = (0, 1), sign: str = "") -> str:
    """Show two decimals, or as many as keep 0.7999 from reading as the bound 0.8."""
    amount = _decimal(value)
    if not amount.is_finite() or abs(amount) >= 10**12:
        return f"{amount:{sign}.3g}"
    for places in (0 if abs(amount) >= 1000 else 2, *range(3, 7)):
        text = f"{amount:{sign}.{places}f}"
        shown = Fraction(Decimal(text))
        if all((shown > each, shown < each) == (value > each, value < each) for each in near):
            return text
    return f"{amount.normalize():{sign}.17g}"


def span(
    value: Interval | None, near: Sequence[Fraction | int] = (0, 1), *, signed: bool = False
) -> str:
    """Show one number, or the range that missing evidence leaves. Unknown never reads as 0."""
    if value is None or (value.high == inf and value.low in (0, -inf)):
        return UNKNOWN
    sign = "+" if signed else ""
    if value.low == -inf:
        return f"<={number(value.high, near, sign)}"
    low = number(value.low, near, sign)
    if value.is_point:
        return low
    return f">={low}" if value.high == inf else f"{low}..{number(value.high, near, sign)}"


def limits(value: Interval | None) -> str:
    """Show a confidence interval, rounded outwards so that what is shown still covers."""
    if value is None:
        return ""
    return f"{floor(value.low * 100) / 100:.2f}..{ceil(value.high * 100) / 100:.2f}"


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f}s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}m{rest:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def count(amount: int, noun: str) -> str:
    return f"1 {noun}" if amount == 1 else f"{amount} {noun}s"


def listing(items: Sequence[str], most: int | None, total: int | None = None) -> str:
    """Join the first `most` items. `total` says how many there are, if not all were passed in."""
    shown = items[:most]
    hidden = (len(items) if total is None else total) - len(shown)
    return ", ".join(shown) + (f" and {hidden} more" if hidden else "")
