"""Holds each agent to a gate."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

from pytest_harbor.results.summary import TrialRecord
from pytest_harbor.scoring.baseline import Comparison
from pytest_harbor.scoring.gates import Bound, Gate, Outcome
from pytest_harbor.scoring.interval import Interval
from pytest_harbor.scoring.metrics import MEAN, Metric, Sample, number_keys
from pytest_harbor.scoring.regression import Regression, look_for_regression


@dataclass
class Finding:
    """How one agent fared against one gate."""

    agent: str
    outcome: Outcome = "inconclusive"
    #: The gate's metric over all tasks; for `each`, on the worst task.
    value: Interval | None = None
    #: The tasks that count against the gate, worst first.
    tasks: dict[str, Interval] = field(default_factory=dict)
    #: The trials that left the metric unknown, in this run and in the baseline.
    unknown: list[TrialRecord] = field(default_factory=list)
    unknown_in_baseline: list[TrialRecord] = field(default_factory=list)
    #: Why the gate cannot pass, whatever the value.
    obstacle: str | None = None
    regression: Regression | None = None


class Verdict(NamedTuple):
    gate: Gate
    findings: list[Finding]

    @property
    def outcome(self) -> Outcome:
        return _worst([finding.outcome for finding in self.findings])


def judge(gate: Gate, measured: Sample | Comparison) -> Finding:
    """A gate on the change from the baseline takes a comparison, any other a sample."""
    if isinstance(measured, Sample):
        after, before = measured, None
    else:
        after, before = measured.after, measured.before
        if obstacle := _incomparable(measured, gate.metric):
            return Finding(after.agent, obstacle=obstacle)
    if gate.bound is not None:
        finding = _against_bound(after.agent, gate, gate.bound, measured)
    else:
        assert isinstance(measured, Comparison)
        finding = _against_chance(measured)
    finding.unknown = after.lacking(gate.metric)
    obstacle = _no_evidence(after, gate.metric, finding.unknown, "trial")
    if before:
        finding.unknown_in_baseline = unknown = before.lacking(gate.metric)
        obstacle = obstacle or _no_evidence(before, gate.metric, unknown, "baseline trial")
    if isinstance(measured, Comparison) and measured.missing and measured.new_and_unscored:
        task = measured.new_and_unscored[0]
        obstacle = obstacle or f"{task} has no scored trial, and may be a task of the baseline"
    if obstacle and finding.outcome != "failed":
        finding.outcome, finding.obstacle, finding.tasks = "inconclusive", obstacle, {}
    return finding


def _against_bound(agent: str, gate: Gate, bound: Bound, measured: Sample | Comparison) -> Finding:
    overall, values = measured.overall(gate.metric), measured.per_task(gate.metric)
    if not gate.each and bound.judge(overall) == "passed":
        return Finding(agent, "passed", overall)
    outcomes = {task: bound.judge(value) for task, value in values.items()}
    worst_first = sorted(
        values,
        key=lambda task: (outcomes[task] == "failed", bound.shortfall(values[task])),
        reverse=True,
    )
    # Any task adds to a total, so the largest parts are named even if each is within the bound.
    is_total = gate.metric.kind == "sum" and not gate.each
    against = {task: values[task] for task in worst_first if is_total or outcomes[task] != "passed"}
    if gate.each:
        worst = next(iter(against), worst_first[0])
        return Finding(agent, _worst(outcomes.values()), values[worst], against)
    return Finding(agent, bound.judge(overall), overall, against)


def _against_chance(comparison: Comparison) -> Finding:
    at_best, at_worst, detectable = regression = look_for_regression(comparison)
    finding = Finding(comparison.after.agent, value=comparison.overall(MEAN), regression=regression)
    sides = (*comparison.before.tasks.values(), *comparison.after.tasks.values())
    if detectable is None:
        finding.obstacle = (
            "too few trials: even all passing before and all failing now would not be"
            " significant; add trials or tasks"
        )
    elif at_best and at_best.found:
        changes = comparison.per_task(MEAN)
        finding.tasks = {task: changes[task] for task in (*at_best.tasks, *comparison.worse)}
        finding.outcome = "failed"
    elif at_worst is None or at_worst.found:
        finding.obstacle = "the unscored trials could hide a regression"
    elif blank := [trials[0].task for trials in sides if not any(each.scored for each in trials)]:
        # A test that cannot single out one task would otherwise let a broken task through.
        finding.obstacle = f"{blank[0]} has no scored trial in one of the two runs"
    else:
        finding.outcome = "passed"
    return finding


def _incomparable(comparison: Comparison, metric: Metric) -> str | None:
    if not comparison.shared:
        return "none of its tasks is in the baseline"
    before, after = comparison.before.tasks, comparison.after.tasks
    if metric.kind == "sum" and any(len(before[task]) != len(after[task]) for task in after):
        return f"sums over different numbers of trials cannot be compared; use mean({metric.key})"
    return None


def _no_evidence(
    sample: Sample, metric: Metric, unknown: list[TrialRecord], noun: str
) -> str | None:
    if len(unknown) < len(sample.trials):
        return None
    scored = [trial for trial in sample.trials if trial.scored]
    if not scored:
        return f"no {noun} was scored"
    keys = [*sorted({key for trial in scored for key in trial.rewards}), *number_keys(scored)]
    return f"no {noun} has a value for {metric.key!r}; the keys are: {', '.join(keys[:20])}"


def _worst(outcomes: Collection[Outcome]) -> Outcome:
    if "failed" in outcomes:
        return "failed"
    return "passed" if set(outcomes) == {"passed"} else "inconclusive"
