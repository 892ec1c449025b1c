"""Builds a report as headings, notes and tables, which each format only lays out."""

from collections import Counter
from collections.abc import Callable, Iterator
from math import fsum
from typing import NamedTuple

from pytest_harbor.reports.explanation import (
    explain,
    headline,
    left_out,
    unusable_scores,
    why_unscored,
)
from pytest_harbor.reports.figures import UNKNOWN, count, duration, limits, listing, span
from pytest_harbor.results.summary import Summary, TrialRecord, range_text
from pytest_harbor.scoring.baseline import Comparison
from pytest_harbor.scoring.confidence import clopper_pearson, confidence
from pytest_harbor.scoring.groups import groups
from pytest_harbor.scoring.interval import Interval
from pytest_harbor.scoring.metrics import MEAN, Metric, Sample, number_keys
from pytest_harbor.scoring.scorecard import Scorecard, pass_metrics

#: A short report keeps this many tags and folders.
_MOST_GROUPS = 8


class FigureTable(NamedTuple):
    """Holds names in its first column, and figures in the others."""

    header: list[str]
    rows: list[list[str]]
    #: The columns that a narrow screen can do without, least useful first.
    optional: tuple[str, ...] = ()


class Section(NamedTuple):
    title: str
    parts: list[str | FigureTable]


def results(card: Scorecard, most_rows: int | None) -> list[Section]:
    """Report each agent, then each comparison. Past `most_rows`, a table keeps its worst tasks."""
    return [*agents(card, most_rows), *comparisons(card, most_rows), *notes(card, most_rows)]


def agents(card: Scorecard, most_rows: int | None) -> list[Section]:
    return [_agent(card, sample, most_rows) for sample in card.samples.values()]


def comparisons(card: Scorecard, most_rows: int | None) -> list[Section]:
    return [_comparison(card, each, most_rows) for each in card.comparisons.values()]


def notes(card: Scorecard, most_rows: int | None) -> list[Section]:
    summary = card.summary
    lines = [*_job_notes(summary, gated=bool(card.gates)), *_reruns(summary, most_rows)]
    return [Section(f"Job {summary.job_name}", [*lines])] if lines else []


def verdicts(card: Scorecard) -> list[Section]:
    return [Section(headline(verdict), [*explain(card, verdict)]) for verdict in card.verdicts]


def _agent(card: Scorecard, sample: Sample, most_rows: int | None) -> Section:
    trials = sample.trials
    unscored = [trial for trial in trials if not trial.scored]
    title = (
        f"{sample.agent}: {_passes(trials)} trials passed on {count(len(sample.tasks), 'task')},"
        f" {len(unscored)} unscored"
    )
    if reused := sum(trial.reused for trial in trials):
        title += f", {reused} reused"
    if replayed := sum(trial.replayed for trial in trials):
        title += f", {replayed} replayed"
    tasks = list(sample.tasks)
    remarks = []
    if most_rows is not None and len(tasks) > most_rows:
        missed = [task for task in tasks if not all(each.passed for each in sample.tasks[task])]
        means = sample.per_task(MEAN)
        tasks = sorted(missed, key=lambda task: means[task].low)[:most_rows]
        remarks.append(
            f"Not listed: {count(len(sample.tasks) - len(missed), 'task')} that always passed and"
            f" {len(missed) - len(tasks)} that did not. `pytest-harbor report` lists them all."
        )
    if unscored:
        causes = Counter(map(why_unscored, unscored)).most_common()
        named = listing([f"{amount} {cause}" for cause, amount in causes], 6)
        remarks.append(f"Unscored: {named}. A range spans what these could have given.")
        # Under a gate these trials are xfailed, so pytest shows their errors nowhere else.
        broken = [t for t in unscored if t.status == "error" and not t.has_unusable_score]
        errors = {each.error: each for each in reversed(broken)}
        for first in [*errors.values()][:6] if card.gates else ():
            remarks.append(f"{first.error or 'Error'} in {first.task}: {first.reason}")
        remarks += unusable_scores(unscored)
    if exposed := sum(trial.passed and trial.verification == "unprotected" for trial in trials):
        remarks.append(
            f"Unprotected: {exposed} of the passes, where the agent could have forged the reward."
        )
    if len(sample.ranges) > 1:
        ranges = listing([*map(range_text, sorted(sample.ranges))], 6)
        remarks.append(f"The mean adds up scores of different ranges: {ranges}.")
    tables = [_task_table(sample, tasks)] if tasks else []
    tables += [_metric_table(card, sample), *_group_tables(card, sample, most_rows)]
    return Section(title, [*tables, *remarks])


def _group_tables(card: Scorecard, sample: Sample, most_rows: int | None) -> Iterator[FigureTable]:
    """Yield the tables by tag and by folder, worst first.

    A short report keeps the largest groups, and only if one of them differs from the whole.
    """
    metrics = [MEAN, *pass_metrics(sample.fewest_trials)]
    for kind, found in groups(sample, card.summary.keywords).items():
        shown = sorted(found.items(), key=lambda p: (-len(p[1].tasks), p[1].overall(MEAN)))
        header = kind
        if most_rows is not None:
            shown = shown[:_MOST_GROUPS]
            if all(group.overall(MEAN) == sample.overall(MEAN) for _, group in shown):
                continue
            header += f" ({len(shown)} of {len(found)})" * (len(shown) < len(found))
        rows = [
            [name, str(len(group.tasks)), _passes(group.trials)]
            + [span(group.overall(metric)) for metric in metrics]
            for name, group in sorted(shown, key=lambda pair: pair[1].overall(MEAN))
        ]
        if rows:
            yield FigureTable([header, "tasks", "passed", *map(str, metrics)], rows)


def _task_table(sample: Sample, tasks: list[str]) -> FigureTable:
    def measured(metric: Metric) -> Callable[[str], str]:
        return lambda task: span(sample.per_task(metric)[task])

    columns: dict[str, Callable[[str], str]] = {
        "passed": lambda task: _passes(sample.tasks[task]),
        "unscored": lambda task: str(sum(not trial.scored for trial in sample.tasks[task])),
        "mean": measured(MEAN),
    }
    if sample.fewest_trials > 1 and sample.has_unit_range:
        means = sample.per_task(MEAN)
        columns["95%"] = lambda task: limits(clopper_pearson(means[task], len(sample.tasks[task])))
    columns |= {str(metric): measured(metric) for metric in pass_metrics(sample.fewest_trials)}
    columns["time"] = lambda task: _mean_time(sample.tasks[task])
    keys = number_keys(sample.trials)
    for title, key in ("cost", "cost"), ("calls", "tool_calls"):
        if key in keys:
            columns[title] = measured(Metric("mean", key))
    owner = _owner(sample)
    rows = [[task[len(owner) :], *(cell(task) for cell in columns.values())] for task in tasks]
    return FigureTable([f"{owner}*" if owner else "task", *columns], rows, ("95%", "calls", "cost"))


def _metric_table(card: Scorecard, sample: Sample) -> FigureTable:
    rows = []
    for metric in card.metrics(sample):
        intervals = confidence(sample, metric) or (None, None)
        rows.append([str(metric), span(sample.overall(metric)), *map(limits, intervals)])
    header = ["all tasks", "value", "95% these tasks", "95% similar tasks"]
    return FigureTable(header, rows, (header[3],))


def _comparison(card: Scorecard, comparison: Comparison, most_rows: int | None) -> Section:
    before, after = comparison.before, comparison.after
    source = f" in {card.baseline_job.job_name}" if card.baseline_job else ""
    shared = count(len(comparison.shared), "shared task")
    parts: list[str | FigureTable] = []
    if comparison.shared:
        rows = [
            _change_row(str(metric), before.overall(metric), after.overall(metric))
            for metric in card.metrics(before, after)
        ]
        unscored = [sum(not trial.scored for trial in side.trials) for side in (before, after)]
        rows.append(["unscored trials", *map(str, unscored), f"{unscored[1] - unscored[0]:+}"])
        parts.append(FigureTable(["metric", "before", "after", "change"], rows))
    for label, tasks in ("worse", comparison.worse), ("better", comparison.better):
        rows = [
            _change_row(task, before.per_task(MEAN)[task], after.per_task(MEAN)[task])
            for task in tasks[:most_rows]
        ]
        if rows:
            parts.append(FigureTable([f"{label} mean", "before", "after", "change"], rows))
        if len(rows) < len(tasks):
            parts.append(f"{len(tasks) - len(rows)} more got {label}.")
    renamed = [f"{old} to {new}" for new, old in card.renamed.items() if new in after.tasks]
    for label, tasks in (
        ("Renamed", renamed),
        ("Changed since the baseline", comparison.changed),
        ("New", comparison.new),
        ("Missing from this run", comparison.missing),
    ):
        if tasks:
            parts.append(f"{label}: {listing(tasks, most_rows)}.")
    return Section(f"{after.agent} against {before.agent}{source}: {shared}", parts)


def _change_row(name: str, before: Interval, after: Interval) -> list[str]:
    return [name, span(before), span(after), span(after.minus(before), signed=True)]


def _job_notes(summary: Summary, *, gated: bool) -> Iterator[str]:
    if summary.overrides:
        overrides = [f"{name} {value:g}" for name, value in summary.overrides.items()]
        yield f"Overridden: {', '.join(overrides)}."
    if summary.biased:
        yield "--lf or --sw picked these trials, so they are no fair sample."
    if any(trial.replayed for trial in summary.agent_runs):
        yield "This is a replay: the model's replies came from a recording."
    if not gated:  # Otherwise each verdict names them.
        yield from left_out(summary)


def _reruns(summary: Summary, most_rows: int | None) -> Iterator[str]:
    """Say why `--harbor-reuse` ran trials again, with one line for each cause."""
    by_cause: dict[str, list[TrialRecord]] = {}
    for trial in (*summary.trials, *summary.test_trials):
        if trial.rerun_because:
            by_cause.setdefault(trial.rerun_because.rstrip("."), []).append(trial)
    causes = sorted(by_cause.items(), key=lambda pair: -len(pair[1]))
    for cause, trials in causes[:most_rows]:
        tasks = listing([*dict.fromkeys(trial.task for trial in trials)], most_rows and 8)
        yield f"Ran {count(len(trials), 'trial')} again ({tasks}): {cause}."
    if rest := sum(len(trials) for _, trials in causes[most_rows or len(causes) :]):
        yield f"Ran {rest} more again for other causes. `pytest-harbor report` lists them all."


def _passes(trials: list[TrialRecord]) -> str:
    return f"{sum(trial.passed for trial in trials)}/{len(trials)}"


def _mean_time(trials: list[TrialRecord]) -> str:
    known = [trial.duration for trial in trials if trial.duration is not None]
    return duration(fsum(known) / len(known)) if known else UNKNOWN


def _owner(sample: Sample) -> str:
    """Return the `org/` that all task names start with, which is shown once to save width."""
    owners = {"".join(task.rpartition("/")[:2]) for task in sample.tasks}
    return owners.pop() if len(owners) == 1 else ""
