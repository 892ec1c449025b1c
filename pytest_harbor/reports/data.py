"""The report as JSON, for programs. docs/gates.md describes the fields."""

import json

from pytest_harbor.reports.explanation import explain
from pytest_harbor.reports.figures import finite
from pytest_harbor.results.summary import TrialRecord
from pytest_harbor.scoring.baseline import Comparison
from pytest_harbor.scoring.confidence import confidence
from pytest_harbor.scoring.interval import Interval
from pytest_harbor.scoring.metrics import Metric, Sample
from pytest_harbor.scoring.scorecard import Scorecard
from pytest_harbor.scoring.verdicts import Finding

Json = dict[str, object]


def render(card: Scorecard) -> str:
    summary = card.summary
    gates = [
        {
            "gate": str(verdict.gate),
            "verdict": verdict.outcome,
            "explanation": explain(card, verdict),
            "agents": {finding.agent: _finding(finding) for finding in verdict.findings},
        }
        for verdict in card.verdicts
    ]
    report = {
        "version": 1,
        "job": summary.job_name,
        "baseline_job": card.baseline_job and card.baseline_job.job_name,
        **summary.model_dump(
            include={"rule", "overrides", "biased", "dropped_tasks", "dropped_agents"}
        ),
        "gates": gates,
        "agents": {agent: _agent(card, sample) for agent, sample in card.samples.items()},
        "comparisons": {agent: _comparison(card, each) for agent, each in card.comparisons.items()},
    }
    return json.dumps(report, indent=2, allow_nan=False)


def _agent(card: Scorecard, sample: Sample) -> Json:
    metrics = card.metrics(sample)
    tasks = {
        task: {
            **_counts(trials),
            "metrics": {str(m): _interval(sample.per_task(m)[task]) for m in metrics},
        }
        for task, trials in sample.tasks.items()
    }
    overall = {str(metric): _metric(sample, metric) for metric in metrics}
    return {**_counts(sample.trials), "metrics": overall, "tasks": tasks}


def _metric(sample: Sample, metric: Metric) -> Json:
    value = _interval(sample.overall(metric))
    if intervals := confidence(sample, metric):
        value["confidence"] = {name: _interval(each) for name, each in intervals._asdict().items()}
    return value


def _comparison(card: Scorecard, comparison: Comparison) -> Json:
    before, after = comparison.before, comparison.after
    metrics = {
        str(metric): {
            "before": _interval(before.overall(metric)),
            "after": _interval(after.overall(metric)),
            "change": _interval(comparison.overall(metric)),
        }
        for metric in (card.metrics(before, after) if comparison.shared else ())
    }
    lists = ("worse", "better", "changed", "new", "missing")
    return {
        "baseline_agent": before.agent,
        "metrics": metrics,
        **{name: getattr(comparison, name) for name in lists},
    }


def _finding(finding: Finding) -> Json:
    found: Json = {
        "verdict": finding.outcome,
        "value": finding.value and _interval(finding.value),
        "tasks": {task: _interval(value) for task, value in finding.tasks.items()},
        "unknown_trials": len(finding.unknown),
        "unknown_baseline_trials": len(finding.unknown_in_baseline),
    }
    if regression := finding.regression:
        cases = {"low": regression.at_worst, "high": regression.at_best}
        found["p_value"] = {end: drops and drops.overall_p for end, drops in cases.items()}
        found["detectable_drop"] = regression.detectable and finite(regression.detectable)
    return found


def _counts(trials: list[TrialRecord]) -> Json:
    return {
        "trials": len(trials),
        "passed": sum(trial.passed for trial in trials),
        "unscored": sum(not trial.scored for trial in trials),
        "reused": sum(trial.reused for trial in trials),
    }


def _interval(value: Interval) -> Json:
    return {"low": finite(value.low), "high": finite(value.high)}
