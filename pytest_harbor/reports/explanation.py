"""Puts a verdict in words: what was measured, the bound, and what decided it."""

from itertools import islice

from pytest_harbor.reports.figures import count, listing, span
from pytest_harbor.results.summary import Summary, TrialRecord
from pytest_harbor.scoring.baseline import Comparison
from pytest_harbor.scoring.gates import Bound, Gate
from pytest_harbor.scoring.regression import Regression
from pytest_harbor.scoring.scorecard import Scorecard
from pytest_harbor.scoring.verdicts import Finding, Verdict

_NAMED = 8
_RELATIONS = {"passed": "meets", "failed": "misses", "inconclusive": "may or may not meet"}


def headline(verdict: Verdict) -> str:
    return f"Gate {verdict.gate}: {verdict.outcome}"


def explain(card: Scorecard, verdict: Verdict) -> list[str]:
    """One sentence a line."""
    lines = [] if verdict.findings else ["There were no trials."]
    for finding in verdict.findings:
        comparison = card.comparisons.get(finding.agent) if verdict.gate.delta else None
        lines.append(f"{finding.agent}: {_measurement(verdict.gate, finding, comparison)}.")
        lines += _causes(verdict.gate, finding)
        if comparison and (apart := comparison.new + comparison.missing):
            lines.append(f"Not in both runs, so not compared: {listing(apart, _NAMED)}.")
    return lines + left_out(card.summary)


def left_out(summary: Summary) -> list[str]:
    dropped = {"Tasks": summary.dropped_tasks, "Agents": summary.dropped_agents}
    return [
        f"{kind} left out: {listing(names, _NAMED)}." for kind, names in dropped.items() if names
    ]


def why_unscored(trial: TrialRecord) -> str:
    """An error's class says enough, but every skip has the same class."""
    if trial.error and trial.status != "skipped":
        return trial.error
    return f"{trial.status} ({trial.reason})" if trial.reason else trial.status


def _measurement(gate: Gate, finding: Finding, comparison: Comparison | None) -> str:
    if finding.obstacle:
        return finding.obstacle
    change = ""
    if comparison:
        before, after = (
            span(s.overall(gate.metric)) for s in (comparison.before, comparison.after)
        )
        change = f"{gate.metric} was {before} and is {after}"
    if gate.bound is None:
        assert finding.regression is not None
        return f"{_regression(finding, finding.regression)}; {change}"
    where = " on the worst task" if gate.each else ""
    sentence = (
        f"{gate.subject} is {_value(gate, gate.bound, finding)}{where},"
        f" which {_RELATIONS[finding.outcome]} {gate.bound.operator} {gate.bound.text}"
    )
    return f"{sentence}; {change}" if change else sentence


def _value(gate: Gate, bound: Bound, finding: Finding) -> str:
    text = span(finding.value, [bound.number], signed=gate.delta)
    return text.replace(">=", "at least ").replace("<=", "at most ").replace("?", "unknown")


def _regression(finding: Finding, regression: Regression) -> str:
    if finding.outcome == "passed":
        return (
            f"no regression detected (a drop of {regression.detectable:.2g} in the mean would be"
            " detected 4 times in 5; smaller ones can go unseen)"
        )
    assert regression.at_best is not None
    overall_p, overall, tasks = regression.at_best
    places = [f"overall (p = {overall_p:.2g})"] if overall else []
    places += [f"in {task} (p = {p:.2g})" for task, p in tasks.items()]
    return f"regression {listing(places, _NAMED)}"


def _causes(gate: Gate, finding: Finding) -> list[str]:
    lines = []
    if finding.tasks:
        near = [gate.bound.number if gate.bound else 0]
        named = [
            f"{task} ({span(value, near, signed=gate.delta)})"
            for task, value in islice(finding.tasks.items(), _NAMED)
        ]
        lines.append(f"Worst first: {listing(named, _NAMED, len(finding.tasks))}.")
    for trials, noun in (finding.unknown, "trial"), (finding.unknown_in_baseline, "baseline trial"):
        # Where no trial has the key, naming each of them adds nothing.
        if trials and not (finding.obstacle and all(trial.scored for trial in trials)):
            named = [f"{each.task} #{each.number} ({_gap(each, gate)})" for each in trials[:_NAMED]]
            lines.append(
                f"Unknown in {count(len(trials), noun)}: {listing(named, _NAMED, len(trials))}."
            )
    return lines


def _gap(trial: TrialRecord, gate: Gate) -> str:
    if trial.scored:
        return f"no {gate.metric.key}"
    return f"unscored: {why_unscored(trial)}"
