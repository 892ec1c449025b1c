"""Joins several jobs, such as the shards of one run, into one summary."""

from collections import defaultdict
from collections.abc import Sequence

from pytest_harbor.errors import ConfigError
from pytest_harbor.results.summary import Summary, TrialRecord

#: Task, agent and trial number.
_Slot = tuple[str, str, int]


def merge(summaries: Sequence[Summary]) -> Summary:
    """Every trial that ran counts exactly once, so the order of the jobs decides nothing."""
    first = summaries[0]
    if len(summaries) == 1:
        return first
    for other in summaries:
        if other.rule != first.rule:
            raise ConfigError(
                f"the jobs {first.job_name} and {other.job_name} have different thresholds or"
                " reward keys, so their passes cannot be added up. Report them one at a time."
            )
    slots: dict[_Slot, list[tuple[str, TrialRecord]]] = defaultdict(list)
    for summary in summaries:
        for trial in summary.trials:
            slots[trial.task, trial.agent, trial.number].append((summary.job_id, trial))
    trials = _renumbered([trial for found in slots.values() for trial in _distinct(found)])
    _refuse_changed_tasks([trial for summary in summaries for trial in summary.trials])
    ends = [summary.finished_at for summary in summaries if summary.finished_at]
    dropped_tasks = {task for summary in summaries for task in summary.dropped_tasks}
    dropped_agents = {agent for summary in summaries for agent in summary.dropped_agents}
    return Summary(
        job_name=" + ".join(dict.fromkeys(summary.job_name for summary in summaries)),
        job_id="+".join(dict.fromkeys(summary.job_id for summary in summaries)),
        started_at=min(summary.started_at.astimezone() for summary in summaries),
        finished_at=max(end.astimezone() for end in ends) if len(ends) == len(summaries) else None,
        rule=first.rule,
        overrides={key: value for each in summaries for key, value in each.overrides.items()},
        dropped_tasks=sorted(dropped_tasks - {trial.task for trial in trials}),
        dropped_agents=sorted(dropped_agents - {trial.agent for trial in trials}),
        biased=any(summary.biased for summary in summaries),
        trials=trials,
    )


def _distinct(found: list[tuple[str, TrialRecord]]) -> list[TrialRecord]:
    """The separate runs among the records of one slot, each given with its job's id."""
    ran = [(job, trial) for job, trial in found if trial.status != "unrun"]
    # Originals before their reused copies; of two copies of one job, the lower score.
    ran.sort(key=lambda pair: (pair[1].reused, not pair[1].scored, pair[1].score or 0))
    kept: dict[str, TrialRecord] = {}
    for job, trial in ran:
        if not (trial.reused and any(_same_run(trial, other) for other in kept.values())):
            kept.setdefault(job, trial)
    return list(kept.values()) or [found[0][1]]


def _same_run(one: TrialRecord, other: TrialRecord) -> bool:
    return (one.rewards, one.duration) == (other.rewards, other.duration)


def _renumbered(trials: list[TrialRecord]) -> list[TrialRecord]:
    counts: dict[tuple[str, str], int] = defaultdict(int)
    numbered = []
    for trial in sorted(trials, key=lambda trial: trial.number):
        counts[trial.task, trial.agent] += 1
        numbered.append(trial.model_copy(update={"number": counts[trial.task, trial.agent]}))
    return numbered


def _refuse_changed_tasks(trials: list[TrialRecord]) -> None:
    digests: dict[tuple[str, str], str] = {}
    for trial in trials:
        digest = trial.task_digest
        if digest and digests.setdefault((trial.task, trial.agent), digest) != digest:
            raise ConfigError(
                f"the task {trial.task} changed between these jobs, so its trials cannot be added"
                " up. To compare the jobs, give one of them as --baseline."
            )
