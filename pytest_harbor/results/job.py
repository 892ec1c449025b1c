"""A job folder on disk."""

import hashlib
import itertools
import re
import shutil
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pytest_harbor.errors import ConfigError
from pytest_harbor.results.model import Stored
from pytest_harbor.results.summary import Summary, TrialRecord
from pytest_harbor.results.trial import Extension, now

_ID_LETTERS = "23456789ABCDEFGHJKLMNPQRSTUVWXYZabcdefghijkmnopqrstuvwxyz"


class _OurPart(Stored):
    """Reads no more of a `result.json` than the summary needs."""

    pytest_harbor: Extension


@dataclass(frozen=True)
class JobFolder:
    path: Path
    made_parent: bool = False

    @classmethod
    def create(cls, jobs_dir: Path, name: str | None) -> "JobFolder":
        """Claim a new folder. `mkdir` is atomic, so two runs never get the same one."""
        is_first = not jobs_dir.exists()
        try:
            jobs_dir.mkdir(parents=True, exist_ok=True)
            path = _claim(jobs_dir, name)
            (path / ".gitignore").write_text("*\n")
            # pytest never collects a virtual environment, even without this plugin.
            (path / "pyvenv.cfg").write_text("# Keeps pytest from importing an agent's files.\n")
            (path / "config.json").write_text("{}\n")
            (path / "job.log").touch()
        except OSError as error:
            raise ConfigError(
                f"cannot make a job folder in {jobs_dir}: {error}."
                " Choose another place with --harbor-jobs-dir."
            ) from None
        return cls(path, is_first)

    @property
    def plan_file(self) -> Path:
        return self.path / "plan.json"

    @property
    def summary_file(self) -> Path:
        return self.path / "summary.json"

    def log(self, line: str) -> None:
        """Append to `job.log`. One write a line keeps the lines of several workers whole."""
        with suppress(OSError), open(self.path / "job.log", "ab", buffering=0) as log:
            log.write(f"{now():%Y-%m-%dT%H:%M:%S.%fZ} {line}\n".encode(errors="replace"))

    def extension(self, trial: TrialRecord) -> Extension | None:
        """Our part of a trial's result, or None if it has none yet."""
        path = self.path / str(trial.folder) / "result.json"
        is_there = path.exists() and not (path.is_symlink() or path.parent.is_symlink())
        return _OurPart.read(path).pytest_harbor if is_there else None

    def rebuild_summary(self, known: Iterable[TrialRecord] = ()) -> Summary:
        """The plan, with the record of each trial that has ended: `known`, else from its folder."""
        by_folder = {trial.folder: trial for trial in known}
        summary = Summary.read(self.plan_file)
        for trials in (summary.trials, summary.test_trials):
            trials[:] = (by_folder.get(trial.folder) or self._latest(trial) for trial in trials)
        return summary

    def discard(self) -> None:
        """Remove the folder of a job that never started a trial."""
        shutil.rmtree(self.path)
        if self.made_parent:
            self.path.parent.rmdir()

    def _latest(self, planned: TrialRecord) -> TrialRecord:
        try:
            extension = self.extension(planned)
        except ConfigError as error:
            return planned.model_copy(update={"status": "error", "reason": str(error)})
        return extension.record if extension else planned


def trial_folder_name(task_name: str, job_id: str, node_id: str) -> str:
    """Named as Harbor does, but derived and not drawn, so that all workers agree on it."""
    short = re.sub(r"[^\w.-]", "-", task_name.rpartition("/")[2])[:32].rstrip("_-")
    digest = hashlib.sha256(f"{job_id}{node_id}".encode(errors="replace")).digest()
    return f"{short}__" + "".join(_ID_LETTERS[byte % len(_ID_LETTERS)] for byte in digest[:7])


def _claim(jobs_dir: Path, name: str | None) -> Path:
    stamp = f"{datetime.now():%Y-%m-%d__%H-%M-%S}"
    numbered = (f"{stamp}-{count}" for count in itertools.count(2))
    for candidate in [name] if name else itertools.chain([stamp], numbered):
        with suppress(FileExistsError):
            (jobs_dir / candidate).mkdir(parents=True)
            return jobs_dir / candidate
    raise ConfigError(
        f"the job folder {jobs_dir / str(name)} already exists and is never overwritten. Choose"
        " another --harbor-job-name; add --harbor-reuse=FOLDER to keep its scored trials."
    )
