"""Builds summaries for tests of scoring and reports, which need no container."""

from datetime import datetime, timezone

from pytest_harbor.results.summary import PassRule, Summary, TrialRecord
from pytest_harbor.scoring.gates import parse_gates
from pytest_harbor.scoring.scorecard import Scorecard


def job(tasks=None, *, agents=None, name="job", **fields):
    """`tasks` maps a task to its trials; `agents` maps several agents to such tasks.

    A trial is a score, "error", "skipped", "unrun", or a dict of record fields.
    """
    rule = fields.get("rule", PassRule())
    trials = [
        TrialRecord(task=task, agent=agent, number=number, **_fields(trial)).judged(rule)
        for agent, its_tasks in (agents or {"agent": tasks or {}}).items()
        for task, its_trials in its_tasks.items()
        for number, trial in enumerate(its_trials, 1)
    ]
    started = datetime(2026, 1, 1, tzinfo=timezone.utc)
    return Summary(job_name=name, job_id=name, started_at=started, trials=trials, **fields)


def edit(summary, index, **fields):
    """Replace one trial of a summary with a changed copy, and return that."""
    summary.trials[index] = summary.trials[index].model_copy(update=fields)
    return summary.trials[index]


def using(score=1, **numbers):
    return {"rewards": {"reward": score}, "numbers": numbers}


def ranged(tasks, low, high, **fields):
    """Build a job that declares the range of its scores."""
    return job(tasks, rule=PassRule(score_range=(low, high)), **fields)


def card(summary, *gates, baseline=None, allow_missing=()):
    return Scorecard(summary, parse_gates(gates), baseline, allow_missing)


def outcome(summary, gate, baseline=None):
    return card(summary, gate, baseline=baseline).verdicts[0].outcome


def sample(tasks):
    return card(job(tasks)).samples["agent"]


def coins(rng, chance, count):
    return [float(rng.random() < chance) for _ in range(count)]


def scores(summary):
    return [trial.score if trial.scored else trial.status for trial in summary.trials]


def _fields(trial):
    if isinstance(trial, str):
        return {"status": trial}
    return trial if isinstance(trial, dict) else {"rewards": {"reward": trial}}
