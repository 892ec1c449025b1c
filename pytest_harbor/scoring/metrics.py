"""What can be measured of one agent's trials: for each task, then over the tasks."""

from collections.abc import Iterable
from fractions import Fraction
from functools import lru_cache
from math import comb, inf
from typing import Literal, NamedTuple

from pytest_harbor.errors import RewardTamperedError
from pytest_harbor.results.summary import USAGE_KEYS, Summary, TrialRecord
from pytest_harbor.scoring.interval import Interval, add_up, exact


class Metric(NamedTuple):
    kind: Literal["mean", "sum", "pass@", "pass^"]
    #: None means the trials' scores.
    key: str | None = None
    k: int = 1

    def __str__(self) -> str:
        if self.counts_passes:
            return f"{self.kind}{self.k}"
        return self.kind if self.key is None else f"{self.kind}({self.key})"

    @property
    def counts_passes(self) -> bool:
        return self.kind.startswith("pass")


MEAN = Metric("mean")


class Scale(NamedTuple):
    """What a run and its baseline show of the values that a missing number could have."""

    lowest_score: float
    highest_score: float
    reward_keys: frozenset[str]

    @classmethod
    def of(cls, *summaries: Summary) -> "Scale":
        """Scores span 0..1, but have no known end where a score or the threshold leaves that."""
        trials = [trial for summary in summaries for trial in summary.trials]
        seen = [trial.score for trial in trials if trial.score is not None]
        seen += [summary.rule.threshold for summary in summaries]
        keys = frozenset(key for trial in trials for key in trial.rewards)
        return cls(-inf if min(seen) < 0 else 0.0, inf if max(seen) > 1 else 1.0, keys)

    @property
    def is_unit(self) -> bool:
        return (self.lowest_score, self.highest_score) == (0, 1)

    def span(self, trial: TrialRecord, key: str | None) -> tuple[float, float]:
        """The least and the most that a trial's score, or its `key`, can be."""
        if key is None:
            score = trial.score
            return (self.lowest_score, self.highest_score) if score is None else (score, score)
        is_reward = key in self.reward_keys
        value = (trial.rewards if is_reward else trial.numbers).get(key)
        forged = is_reward and trial.error == RewardTamperedError.__name__
        if value is not None and trial.scored and not forged:
            return value, value
        if key in USAGE_KEYS and not is_reward:
            # A trial that broke off would have used at least what it did.
            return value or 0.0, inf
        return -inf, inf


class Sample:
    """One agent's trials, by task."""

    def __init__(self, agent: str, trials: list[TrialRecord], scale: Scale) -> None:
        self.agent = agent
        self.trials = trials
        self.scale = scale
        self.tasks: dict[str, list[TrialRecord]] = {}
        for trial in sorted(trials, key=lambda trial: (trial.task, trial.number)):
            self.tasks.setdefault(trial.task, []).append(trial)
        self._measured: dict[Metric, dict[str, Interval]] = {}

    @property
    def fewest_trials(self) -> int:
        return min(map(len, self.tasks.values()))

    def only(self, tasks: list[str]) -> "Sample":
        if len(tasks) == len(self.tasks):
            return self
        return Sample(self.agent, [each for task in tasks for each in self.tasks[task]], self.scale)

    def per_task(self, metric: Metric) -> dict[str, Interval]:
        if metric not in self._measured:
            self._measured[metric] = {task: self._of_task(metric, task) for task in self.tasks}
        return self._measured[metric]

    def _of_task(self, metric: Metric, task: str) -> Interval:
        trials = self.tasks[task]
        if metric.counts_passes:
            passed = sum(trial.passed for trial in trials)
            failed = sum(trial.scored for trial in trials) - passed
            return _pass_chance(metric, len(trials), passed, failed)
        spans = [_exactly(*self.scale.span(trial, metric.key)) for trial in trials]
        return add_up(spans, average=metric.kind != "sum")

    def overall(self, metric: Metric) -> Interval:
        """The mean over the tasks, so that each weighs the same. A sum is the total."""
        return add_up(self.per_task(metric).values(), average=metric.kind != "sum")

    def lacking(self, metric: Metric) -> list[TrialRecord]:
        """The trials whose part in `metric` is not known."""
        spans = ((trial, self.scale.span(trial, metric.key)) for trial in self.trials)
        return [trial for trial, (low, high) in spans if low != high]


def samples_of(summary: Summary, scale: Scale) -> dict[str, Sample]:
    by_agent: dict[str, list[TrialRecord]] = {}
    for trial in summary.trials:
        by_agent.setdefault(trial.agent, []).append(trial)
    return {agent: Sample(agent, trials, scale) for agent, trials in by_agent.items()}


def number_keys(trials: Iterable[TrialRecord]) -> list[str]:
    """The usage keys that any trial has, then the hook's."""
    keys = {key for trial in trials for key in trial.numbers}
    return [key for key in USAGE_KEYS if key in keys] + sorted(keys.difference(USAGE_KEYS))


@lru_cache(maxsize=4096)
def _exactly(low: float, high: float) -> Interval:
    return Interval(exact(low), exact(high))


@lru_cache(maxsize=4096)
def _pass_chance(metric: Metric, trials: int, passed: int, failed: int) -> Interval:
    """The share of the ways to pick k trials in which any passes (pass@k) or all do (pass^k)."""

    def chance(passes: int) -> Fraction:
        ways = comb(trials, metric.k)
        if metric.kind == "pass^":
            return Fraction(comb(passes, metric.k), ways)
        return 1 - Fraction(comb(trials - passes, metric.k), ways)

    return Interval(chance(passed), chance(trials - failed))
