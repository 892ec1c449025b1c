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
from pytest_harbor.results.folder import CONFIG_FILE, LOCK_FILE, RESULT_FILE, Folder, StoredTrial
from pytest_harbor.results.model import Stored
from pytest_harbor.results.outcome import Strategy, judge
from pytest_harbor.results.summary import (
    PassRule,
    ScoreRange,
    Summary,
    TrialRecord,
    parse_score_range,
)
from pytest_harbor.results.trajectory import Trajectory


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
        """The key identifies the task and the agent, alike in a lock and in a config."""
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
    metadata: dict[str, Any] = Field(default_factory=dict)

    @property
    def score_range(self) -> ScoreRange | None:
        """Return the range that the task declares. A malformed one declares nothing."""
        with suppress(ConfigError):
            match self.metadata:
                case {"pytest-harbor": {"score_range": [low, high]}}:
                    return parse_score_range(f"{low}..{high}", "score_range")
                case {"pytest-harbor": {"score_range": str(text)}}:
                    return parse_score_range(text, "score_range")
        return None


def read_harbor_job(path: Path) -> Summary:
    job = _JobResult.read(path / RESULT_FILE)
    if job.schema_version > 1:
        raise ConfigError(
            f"{path} was written by a newer Harbor (format version {job.schema_version})."
            " Upgrade pytest-harbor."
        )
    top = Folder(path)
    folders = [top.child(name) for name in sorted(top.entries)]
    started = [(setup, folder) for folder in folders if (setup := _setup(folder))]
    trials = [*started, *((setup, None) for setup in _never_started(top, started))]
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


def _setup(folder: Folder) -> _Setup | None:
    for name in (LOCK_FILE, CONFIG_FILE):
        with suppress(ConfigError):
            if setup := folder.load(name, _Setup):
                return setup
    return None


def _never_started(job: Folder, started: list[tuple[_Setup, Folder]]) -> list[_Setup]:
    lock = job.load(LOCK_FILE, _JobLock)
    planned = lock.trials if lock else []
    setups = {setup.key: setup for setup in planned}
    left = Counter(setup.key for setup in planned) - Counter(setup.key for setup, _ in started)
    return [setups[key] for key in left.elements()]


def _records(trials: list[tuple[_Setup, Folder | None]]) -> list[TrialRecord]:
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
    named = []
    for key, record in zip(keys, records, strict=True):
        numbers[key] += 1
        place = {"task": task_names[key[0]], "agent": agent_names[key[1]], "number": numbers[key]}
        named.append(record.model_copy(update=place))
    return named


def _record(setup: _Setup, folder: Folder | None, task_file: _TaskFile) -> TrialRecord:
    planned = TrialRecord(
        task="",
        agent="",
        number=0,
        task_digest=setup.task.digest,
        score_range=task_file.score_range,
    )
    if folder is None:
        return planned
    stored = StoredTrial(folder)
    planned = planned.model_copy(update={"folder": folder.prefix.removesuffix("/")})
    if stored.damage:
        return planned.model_copy(update={"status": "error", "reason": stored.damage[0]})
    if (result := stored.result) is None:
        return planned
    steps = [step.step_name for step in result.step_results or ()]
    declared = [step.name for step in task_file.steps]
    same_task = bool(steps) and declared[: len(steps)] == steps
    numbers = Trajectory.numbers_of([step.trajectory for step in stored.steps])
    return judge(
        result,
        planned.model_copy(update={"task": result.task_name, "numbers": numbers}),
        PassRule(),
        planned_steps=len(declared) if same_task else 1,
        strategy=task_file.multi_step_reward_strategy,
    )


def _task_file(task: _Task) -> _TaskFile:
    """Read the task's own file, if it is still where Harbor found it."""
    if task.path and not task.git_url:
        with suppress(ValueError):
            text = Folder(task.path).text("task.toml", limits.TASK_TOML_BYTES)
            return _TaskFile.model_validate(tomli.loads(text or ""))
    return _TaskFile()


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
