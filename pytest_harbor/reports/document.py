"""What a report says, as headings, notes and tables. The terminal and Markdown only lay it out."""

from collections import Counter
from collections.abc import Callable, Iterator
from math import fsum
from typing import NamedTuple

from pytest_harbor.reports.explanation import explain, headline, left_out, why_unscored
from pytest_harbor.reports.figures import UNKNOWN, count, duration, limits, listing, span
from pytest_harbor.results.summary import Summary, TrialRecord
from pytest_harbor.scoring.baseline import Comparison
from pytest_harbor.scoring.confidence import clopper_pearson, confidence
from pytest_harbor.scoring.interval import Interval
from pytest_harbor.scoring.metrics import MEAN, Metric, Sample, number_keys
from pytest_harbor.scoring.scorecard import Scorecard, pass_metrics


class Table(NamedTuple):
    """The first column holds names, the others figures."""

    header: list[str]
    rows: list[list[str]]
    #: The columns that a narrow screen can do without, least useful first.
    optional: tuple[str, ...] = ()


class Section(NamedTuple):
    title: str
    parts: list[str | Table]


def results(card: Scorecard, most_rows: int | None) -> list[Section]:
    """Each agent, then each comparison. Past `most_rows`, a table keeps its worst tasks."""
    sections = [_agent(card, sample, most_rows) for sample in card.samples.values()]
    sections += [_comparison(card, each, most_rows) for each in card.comparisons.values()]
    if notes := list(_job_notes(card.summary, gated=bool(card.gates))):
        sections.append(Section(f"Job {card.summary.job_name}", [*notes]))
    return sections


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
    tasks = list(sample.tasks)
    notes = []
    if most_rows is not None and len(tasks) > most_rows:
        missed = [task for task in tasks if not all(each.passed for each in sample.tasks[task])]
        means = sample.per_task(MEAN)
        tasks = sorted(missed, key=lambda task: means[task].low)[:most_rows]
        notes.append(
            f"Not listed: {count(len(sample.tasks) - len(missed), 'task')} that always passed and"
            f" {len(missed) - len(tasks)} that did not. `pytest-harbor report` lists them all."
        )
    if unscored:
        causes = Counter(map(why_unscored, unscored)).most_common()
        named = listing([f"{amount} {cause}" for cause, amount in causes], 6)
        notes.append(f"Unscored: {named}. A range spans what these could have given.")
        # Under a gate these trials are xfailed, so pytest shows their errors nowhere else.
        errors = {each.error: each for each in reversed(unscored) if each.status == "error"}
        for first in [*errors.values()][:6] if card.gates else ():
            notes.append(f"{first.error or 'Error'} in {first.task}: {first.reason}")
    tables = [_task_table(sample, tasks)] if tasks else []
    return Section(title, [*tables, _metric_table(card, sample), *notes])


def _task_table(sample: Sample, tasks: list[str]) -> Table:
    def measured(metric: Metric) -> Callable[[str], str]:
        return lambda task: span(sample.per_task(metric)[task])

    columns: dict[str, Callable[[str], str]] = {
        "passed": lambda task: _passes(sample.tasks[task]),
        "unscored": lambda task: str(sum(not trial.scored for trial in sample.tasks[task])),
        "mean": measured(MEAN),
    }
    if sample.fewest_trials > 1 and sample.scale.is_unit:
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
    return Table([f"{owner}*" if owner else "task", *columns], rows, ("95%", "calls", "cost"))


def _metric_table(card: Scorecard, sample: Sample) -> Table:
    rows = []
    for metric in card.metrics(sample):
        intervals = confidence(sample, metric) or (None, None)
        rows.append([str(metric), span(sample.overall(metric)), *map(limits, intervals)])
    header = ["all tasks", "value", "95% these tasks", "95% similar tasks"]
    return Table(header, rows, (header[3],))


def _comparison(card: Scorecard, comparison: Comparison, most_rows: int | None) -> Section:
    before, after = comparison.before, comparison.after
    source = f" in {card.baseline_job.job_name}" if card.baseline_job else ""
    shared = count(len(comparison.shared), "shared task")
    parts: list[str | Table] = []
    if comparison.shared:
        rows = [
            _change_row(str(metric), before.overall(metric), after.overall(metric))
            for metric in card.metrics(before, after)
        ]
        unscored = [sum(not trial.scored for trial in side.trials) for side in (before, after)]
        rows.append(["unscored trials", *map(str, unscored), f"{unscored[1] - unscored[0]:+}"])
        parts.append(Table(["metric", "before", "after", "change"], rows))
    for label, tasks in ("worse", comparison.worse), ("better", comparison.better):
        rows = [
            _change_row(task, before.per_task(MEAN)[task], after.per_task(MEAN)[task])
            for task in tasks[:most_rows]
        ]
        if rows:
            parts.append(Table([f"{label} mean", "before", "after", "change"], rows))
        if len(rows) < len(tasks):
            parts.append(f"{len(tasks) - len(rows)} more got {label}.")
    for label, tasks in (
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
    if not gated:  # Otherwise each verdict names them.
        yield from left_out(summary)


def _passes(trials: list[TrialRecord]) -> str:
    return f"{sum(trial.passed for trial in trials)}/{len(trials)}"


def _mean_time(trials: list[TrialRecord]) -> str:
    known = [trial.duration for trial in trials if trial.duration is not None]
    return duration(fsum(known) / len(known)) if known else UNKNOWN


def _owner(sample: Sample) -> str:
    """The `org/` that all task names start with, which is shown once to save width."""
    owners = {"".join(task.rpartition("/")[:2]) for task in sample.tasks}
    return owners.pop() if len(owners) == 1 else ""
