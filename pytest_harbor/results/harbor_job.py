"""Summarises a job that Harbor ran, judging its trials by our rules."""

import hashlib
import json
from collections import Counter
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import tomli
from pydantic import Field

from pytest_harbor import limits
from pytest_harbor.errors import ConfigError
from pytest_harbor.results.model import Stored
from pytest_harbor.results.outcome import Strategy, record_of
from pytest_harbor.results.summary import PassRule, Summary, TrialRecord
from pytest_harbor.results.trajectory import Trajectory
from pytest_harbor.results.trial import TrialResult


class _Task(Stored):
    name: str | None = None
    path: str | None = None
    git_url: str | None = None
    digest: str | None = None


class _Setup(Stored):
    """What a trial's lock and its config have in common."""

    task: _Task
    agent: dict[str, Any] = Field(default_factory=dict)

    @property
    def key(self) -> tuple[str, str]:
        """Identifies the task and the agent, alike in a lock and in a config."""
        agent = {name: value for name, value in self.agent.items() if value}
        task = f"{self.task.git_url}:{self.task.path or self.task.name}"
        return task, json.dumps(agent, sort_keys=True)


class _JobLock(Stored):
    trials: list[_Setup]


class _JobResult(Stored):
    schema_version: int = 1
    id: str
    started_at: datetime
    finished_at: datetime | None = None
    n_total_trials: int


class _Named(Stored):
    name: str | None = None


class _TaskFile(Stored):
    """What Harbor's job does not record of a task."""

    task: _Named = Field(default_factory=_Named)
    steps: list[_Named] = Field(default_factory=list)
    multi_step_reward_strategy: Strategy = "mean"


def read_harbor_job(path: Path) -> Summary:
    job = _JobResult.read(path / "result.json")
    if job.schema_version > 1:
        raise ConfigError(
            f"{path} was written by a newer Harbor (format version {job.schema_version})."
            " Upgrade pytest-harbor."
        )
    started = [(setup, folder) for folder in sorted(path.iterdir()) if (setup := _setup(folder))]
    trials = [*started, *((setup, None) for setup in _never_started(path, started))]
    if len(trials) < job.n_total_trials:
        raise ConfigError(
            f"{path} holds {len(trials)} of its {job.n_total_trials} trials, and no lock.json"
            " says which are missing. Finish it with `harbor job resume`, or give another job."
        )
    return Summary(
        job_name=path.resolve().name,
        job_id=job.id,
        # Harbor writes these two in local time, with no zone.
        started_at=job.started_at.astimezone(),
        finished_at=job.finished_at and job.finished_at.astimezone(),
        trials=_records([*trials]),
    )


def _setup(folder: Path) -> _Setup | None:
    if folder.is_symlink():
        return None
    for name in ("lock.json", "config.json"):
        with suppress(ConfigError):
            return _Setup.read(folder / name)
    return None


def _never_started(path: Path, started: list[tuple[_Setup, Path]]) -> list[_Setup]:
    if not (path / "lock.json").exists():
        return []
    planned = _JobLock.read(path / "lock.json").trials
    setups = {setup.key: setup for setup in planned}
    left = Counter(setup.key for setup in planned) - Counter(setup.key for setup, _ in started)
    return [setups[key] for key in left.elements()]


def _records(trials: list[tuple[_Setup, Path | None]]) -> list[TrialRecord]:
    tasks = {setup.key[0]: setup.task for setup, _ in trials}
    files = {key: _task_file(task) for key, task in tasks.items()}
    records = [_record(setup, folder, files[setup.key[0]]) for setup, folder in trials]
    keys = [setup.key for setup, _ in trials]
    # Only a result has a task's declared name, so it also names that task's other trials.
    names = {
        key: files[key].task.name or task.name or Path(task.path or "").name
        for key, task in tasks.items()
    }
    names |= {key: each.task for (key, _), each in zip(keys, records, strict=True) if each.task}
    task_names = _distinct(names)
    agent_names = _distinct({setup.key[1]: _agent_label(setup.agent) for setup, _ in trials})
    numbers: Counter[tuple[str, str]] = Counter()
    for key, record in zip(keys, records, strict=True):
        numbers[key] += 1
        record.task, record.agent = task_names[key[0]], agent_names[key[1]]
        record.number = numbers[key]
    return records


def _record(setup: _Setup, folder: Path | None, task_file: _TaskFile) -> TrialRecord:
    record = TrialRecord(task="", agent="", number=0, task_digest=setup.task.digest)
    if folder is None:
        return record
    record.folder = folder.name
    if not (folder / "result.json").exists():
        return record
    try:
        result = TrialResult.read(folder / "result.json")
    except ConfigError as error:
        return record.model_copy(update={"status": "error", "reason": str(error)})
    record.task = result.task_name
    steps = [step.step_name for step in result.step_results or ()]
    declared = [step.name for step in task_file.steps]
    same_task = bool(steps) and declared[: len(steps)] == steps
    record = record_of(
        result,
        record,
        PassRule(),
        planned_steps=len(declared) if same_task else 1,
        strategy=task_file.multi_step_reward_strategy,
    )
    record.numbers |= _trajectory_numbers([folder / "steps" / step for step in steps] or [folder])
    return record


def _task_file(task: _Task) -> _TaskFile:
    """The task's own file, if it is still where Harbor found it."""
    if task.path and not task.git_url:
        with suppress(OSError, ValueError):
            file = Path(task.path, "task.toml")
            if _is_file_within(file, limits.TASK_TOML_BYTES):
                return _TaskFile.model_validate(tomli.loads(file.read_text(encoding="utf-8-sig")))
    return _TaskFile()


def _trajectory_numbers(steps: list[Path]) -> dict[str, float]:
    """Totals over the steps, or nothing unless each of them left its whole trajectory."""
    totals: dict[str, float] = {}
    for step in steps:
        file = step / "agent" / "trajectory.json"
        if not _is_file_within(file, limits.LOG_BYTES):
            return {}
        try:
            trajectory = Trajectory.read(file)
        except ConfigError:
            return {}
        if not trajectory.is_whole:
            return {}
        totals = {key: totals.get(key, 0.0) + value for key, value in trajectory.numbers.items()}
    return totals


def _is_file_within(file: Path, size: int) -> bool:
    return file.is_file() and not file.is_symlink() and file.stat().st_size <= size


def _agent_label(agent: dict[str, Any]) -> str:
    name = agent.get("name") or agent.get("import_path") or "oracle"
    return f"{name}@{model}" if (model := agent.get("model_name")) else str(name)


def _distinct(labels: dict[str, str]) -> dict[str, str]:
    """Tell equal labels apart by a hash of their keys, which can hold secrets."""
    uses = Counter(labels.values())
    return {
        key: label if uses[label] == 1 else f"{label}#{hashlib.sha256(key.encode()).hexdigest():.6}"
        for key, label in labels.items()
    }
