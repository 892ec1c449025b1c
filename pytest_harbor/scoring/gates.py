"""Parses gates: `[each] METRIC OP NUMBER` or `no-regression`, then perhaps `for KEYWORD`."""

import operator
import re
from collections.abc import Iterable
from fractions import Fraction
from typing import NamedTuple

from pytest_harbor.errors import ConfigError
from pytest_harbor.results.stored_verdicts import Outcome
from pytest_harbor.scoring.interval import End, Interval
from pytest_harbor.scoring.keywords import parse_expression
from pytest_harbor.scoring.metrics import MEAN, Metric

_OPERATORS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
_NUMBER = r"[+-]?(?:\d{1,40}(?:\.\d{0,40})?|\.\d{1,40})(?:[eE][+-]?\d{1,2})?"
_GRAMMAR = (
    "A gate is no-regression or [each] METRIC OP NUMBER, where METRIC is mean, pass@K, pass^K,"
    " mean(KEY), sum(KEY) or delta(METRIC), and OP is >=, >, <=, < or ==."
    " It may end in `for KEYWORD`."
)
_FOR = re.compile(r"(no-regression|.*?[<>=] ?[^<>= ]+) for\b ?(.*)", re.IGNORECASE)


class Bound(NamedTuple):
    operator: str
    number: Fraction
    text: str

    def judge(self, value: Interval) -> Outcome:
        """Pass `value` if all of it is within the bound, and fail it if none is."""
        holds = _OPERATORS[self.operator]
        low, high = holds(value.low, self.number), holds(value.high, self.number)
        if low and high:
            return "passed"
        return "inconclusive" if low or high or value.low < self.number < value.high else "failed"

    def shortfall(self, value: Interval) -> End:
        """Return a key that orders values from the safest to the worst."""
        if self.operator == "==":
            return max(self.number - value.low, value.high - self.number)
        return -value.low if self.operator.startswith(">") else value.high


class Gate(NamedTuple):
    metric: Metric
    #: None for `no-regression`.
    bound: Bound | None
    each: bool = False
    delta: bool = False
    #: An expression as `-k` takes it. None covers every task.
    keyword: str | None = None

    def __str__(self) -> str:
        text = "no-regression"
        if self.bound is not None:
            text = f"{'each ' * self.each}{self.subject}{self.bound.operator}{self.bound.text}"
        return f"{text} for {self.keyword}" if self.keyword else text

    @property
    def subject(self) -> str:
        if not self.delta:
            return str(self.metric)
        # `delta(tool_calls)` is the usual way to write `delta(mean(tool_calls))`.
        short = self.metric.key and _metric(self.metric.key, in_delta=True) == self.metric
        return f"delta({self.metric.key if short else self.metric})"


def parse_gates(texts: Iterable[str]) -> list[Gate]:
    return list(dict.fromkeys(map(parse_gate, texts)))


def parse_gate(text: str) -> Gate:
    words = " ".join(text.split())
    if not (parts := _FOR.fullmatch(words)):
        return _condition(words, text)
    gate = _condition(parts[1], text)
    try:
        parse_expression(parts[2])
    except ValueError as error:
        raise ConfigError(
            f"the gate {text!r} needs an expression as for -k after `for`: {error}."
        ) from None
    return gate._replace(keyword=parts[2])


def _condition(words: str, text: str) -> Gate:
    if words.lower() == "no-regression":
        return Gate(MEAN, None, delta=True)
    each = words.lower().startswith("each ")
    rest = words[len("each ") :] if each else words
    parts = re.fullmatch(r"(.*[^<>=])([<>=]=|[<>])([^<>=]*)", rest)
    subject = (parts[1] if parts else rest).strip()
    inner = re.fullmatch(r"delta ?\((.*)\)", subject, re.IGNORECASE)
    metric = _metric(inner[1].strip(), in_delta=True) if inner else _metric(subject, in_delta=False)
    if parts is None and (metric or words.lower() == "each"):
        raise ConfigError(
            f"the gate {text!r} has no bound. If you wrote one, the shell took its > or < for a"
            " redirection, and may have made a file such as '=0.8'. Put the whole gate in"
            f" quotes: '{words if metric else 'each mean'}>=0.8'"
        )
    if parts is None:
        raise ConfigError(f"the gate {text!r} is malformed. {_GRAMMAR}")
    if metric is None:
        raise ConfigError(f"the gate {text!r} has no such metric as {subject!r}. {_GRAMMAR}")
    number = parts[3].strip()
    if not re.fullmatch(_NUMBER, number, re.ASCII):
        raise ConfigError(f"the gate {text!r} must end in one plain number, such as 0.8.")
    return Gate(metric, Bound(parts[2], Fraction(number), number), each, delta=bool(inner))


def _metric(text: str, *, in_delta: bool) -> Metric | None:
    if text.lower() == "mean":
        return MEAN
    if found := re.fullmatch(r"pass([@^])([1-9][0-9]{0,8})", text, re.IGNORECASE):
        return Metric("pass@" if found[1] == "@" else "pass^", k=int(found[2]))
    if found := re.fullmatch(r"(mean|sum) ?\( ?([^() ][^()]*)\)", text, re.IGNORECASE):
        return Metric("sum" if found[1].lower() == "sum" else "mean", found[2].strip())
    if in_delta and re.fullmatch(r"[\w.:/-]+", text):
        return Metric("mean", text)
    return None
