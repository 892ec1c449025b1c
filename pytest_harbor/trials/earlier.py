"""An earlier job, whose trials are reused or graded again."""

import os
import shutil
from collections.abc import Collection
from pathlib import Path

from pytest_harbor.errors import ConfigError
from pytest_harbor.results.job import JobFolder
from pytest_harbor.results.sources import load_summary
from pytest_harbor.results.summary import TrialRecord


class EarlierJob:
    def __init__(self, path: Path, option: str) -> None:
        if not path.is_dir():
            raise ConfigError(f"{option}={path} must be a job folder, with its trials' files")
        self.job = JobFolder(path)
        self._trials: dict[str, dict[tuple[str, int], TrialRecord]] = {}
        self._names_by_file: dict[str, str] = {}
        trials = load_summary(path).trials
        for trial in trials:
            self._trials.setdefault(trial.task, {})[trial.agent, trial.number] = trial
            self._names_by_file[trial.file] = trial.task
        self.agents = list(dict.fromkeys(trial.agent for trial in trials))

    def of_task(self, name: str, file: str) -> dict[tuple[str, int], TrialRecord]:
        """By agent and number. A task whose name has changed is found by its place."""
        return self._trials.get(name) or self._trials.get(self._names_by_file.get(file, ""), {})

    def counterpart(self, planned: TrialRecord) -> TrialRecord | None:
        """The earlier trial of the same task, agent and number."""
        return self.of_task(planned.task, planned.file).get((planned.agent, planned.number))

    def folder(self, trial: TrialRecord) -> Path:
        return self.job.path / Path(str(trial.folder)).name


def copy_within(source: Path, target: Path, leave_out: Collection[str] = ()) -> None:
    """Copy a folder, less any link that leads out of it and anything that is not a file."""
    root = source.resolve()

    def ignored(parent: str, names: list[str]) -> list[str]:
        unsafe = [name for name in names if not _is_safe(Path(parent, name), root)]
        return [*unsafe, *leave_out] if Path(parent) == source else unsafe

    shutil.copytree(source, target, symlinks=True, ignore=ignored, dirs_exist_ok=True)


def _is_safe(path: Path, root: Path) -> bool:
    if not path.is_symlink():
        return path.is_file() or path.is_dir()
    inside = Path(os.path.realpath(path)).is_relative_to(root)
    return inside and not os.path.isabs(os.readlink(path))
