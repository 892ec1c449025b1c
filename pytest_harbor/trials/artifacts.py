"""Takes a step's artifacts from the agent's environment, and gives them to a separate verifier."""

import json
import posixpath
import shlex
import shutil
import tempfile
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import IO, Literal

from pydantic import TypeAdapter, ValidationError

from pytest_harbor import paths
from pytest_harbor.environments.base import ARTIFACTS, Environment
from pytest_harbor.environments.container import Container
from pytest_harbor.environments.packing import Archive
from pytest_harbor.environments.unpacking import Allowance, Download
from pytest_harbor.errors import (
    ContainerDiedError,
    DownloadLimitError,
    ExecTimeoutError,
    RegradeError,
)
from pytest_harbor.results.model import Stored, write_atomically
from pytest_harbor.tasks import files
from pytest_harbor.tasks.config import MAIN_SERVICE, Artifact, CollectHook
from pytest_harbor.tasks.step import Step
from pytest_harbor.trials.trial import Trial

MANIFEST = "manifest.json"
NOT_FOUND = "not found"
MASKED = "secrets were masked"


class ManifestEntry(Stored):
    source: str
    destination: str
    type: Literal["file", "directory"] = "file"
    status: Literal["ok", "failed", "empty", "skipped"] = "ok"
    service: str | None = None
    exclude: list[str] = []  # noqa: RUF012
    #: Ours: why the copy is missing or differs from the original.
    note: str | None = None


class Artifacts(ExitStack):
    """The `artifacts/` folder of one step."""

    def __init__(self, trial: Trial, step: Step) -> None:
        super().__init__()
        self._trial = trial
        self._step = step
        self.folder = trial.step_folder(step) / "artifacts"
        self.entries: list[ManifestEntry] = []
        self._allowance = Allowance()
        #: The verifier must see what the agent wrote, so masked files are also held unmasked, in
        #: temporary files that have no name.
        self._originals: dict[Path, IO[bytes]] = {}

    @property
    def declared(self) -> list[Artifact]:
        stated = self._step.artifacts
        has_default = any(a.source.rstrip("/") == ARTIFACTS and not a.in_sidecar for a in stated)
        return [*([] if has_default else [Artifact(source=ARTIFACTS)]), *stated]

    def collect(self, environment: Environment, *, may_stop_main: bool) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        for in_sidecar in (False, True):
            hooks = [h for h in self._step.collect if (h.service != MAIN_SERVICE) == in_sidecar]
            wanted = [each for each in self.declared if each.in_sidecar == in_sidecar]
            if in_sidecar and may_stop_main and (hooks or wanted):
                environment.stop_main()  # So that the agent cannot change the sidecars' evidence.
            for hook in hooks:
                self._run_hook(environment.service(hook.service), hook)
            for artifact in wanted:
                container = environment.service(artifact.service or MAIN_SERVICE)
                self.entries.append(self._take(container, artifact))
        manifest = json.dumps([entry.model_dump() for entry in self.entries], indent=2)
        write_atomically(self.folder / MANIFEST, manifest)

    def load_recorded(self, source_step_folder: Path) -> None:
        """Copy a recorded step's artifacts here. Raises RegradeError unless they are all true."""
        source = source_step_folder / self.folder.name
        if source.is_dir() and not source.is_symlink():
            paths.copy_tree(source, self.folder)
        try:
            manifest = (self.folder / MANIFEST).read_bytes()
            recorded = TypeAdapter(list[ManifestEntry]).validate_json(manifest)
        except (OSError, ValidationError):
            raise RegradeError(f"the earlier trial has no usable artifacts/{MANIFEST}") from None
        by_source = {
            (e.service or MAIN_SERVICE, e.source.rstrip("/")): e for e in reversed(recorded)
        }
        for artifact in self.declared:
            entry = by_source.get((artifact.service or MAIN_SERVICE, artifact.source.rstrip("/")))
            if entry is None or (entry.type == "directory" and entry.exclude != artifact.exclude):
                raise RegradeError(
                    f"the earlier trial did not collect {artifact.source} as declared"
                )
            if entry.note != NOT_FOUND and not self._is_intact(entry):
                raise RegradeError(
                    f"the earlier trial has no true copy of {artifact.source}:"
                    f" {entry.note or 'lost'}"
                )
            self.entries.append(entry)

    def _is_intact(self, entry: ManifestEntry) -> bool:
        path = self._path(entry)
        present = path.exists() or entry.status != "ok"
        stored = paths.resolves_inside(path, self.folder)
        return stored and present and entry.status != "failed" and entry.note != MASKED

    def restore(self, verifier: Environment) -> None:
        """Put each artifact where it came from."""
        folders, parents = {}, []
        archive = Archive()
        for entry in (each for each in self.entries if each.status in ("ok", "empty")):
            stored, target = self._path(entry), verifier.absolute(entry.source)
            if stored.is_dir():
                folders[target] = 0o777
                for path in files.walk(stored):
                    self._pack(archive, f"{target}/{path.relative_to(stored).as_posix()}", path)
            elif stored.is_file():
                parents.append(shlex.quote(posixpath.dirname(target)))
                self._pack(archive, target, stored)
        if folders:
            verifier.replace_dirs(dict(sorted(folders.items())))  # Parents first.
        verifier.upload(archive)
        if parents:
            verifier.exec_as_root(f"chmod a+rwx {' '.join(parents)}")

    def _pack(self, archive: Archive, target: str, path: Path) -> None:
        if path in self._originals:
            archive.add_stream(target, self._originals[path], path.stat().st_mode & 0o777)
        else:
            archive.add_path(target, path, keep_mode=True)

    def _run_hook(self, container: Container, hook: CollectHook) -> None:
        try:
            done = container.exec(hook.command, user=hook.user, timeout_sec=hook.timeout_sec)
            problem = done.return_code and f"exit code {done.return_code}: {done.stderr[:2000]}"
        except (ExecTimeoutError, ContainerDiedError) as error:
            problem = str(error)
        if problem:
            self._trial.log(f"the collect hook `{hook.command}` failed: {problem}")

    def _take(self, container: Container, artifact: Artifact) -> ManifestEntry:
        name = PurePosixPath("artifacts", artifact.destination or artifact.source.lstrip("/"))
        entry = ManifestEntry(
            source=artifact.source,
            destination=str(name),
            service=artifact.service,
            exclude=artifact.exclude,
        )
        path = self._path(entry)
        claimed = [self.folder / MANIFEST, *map(self._path, self.entries)]
        if any(path.is_relative_to(other) or other.is_relative_to(path) for other in claimed):
            entry.status, entry.note = "skipped", "it overlaps an earlier artifact"
            return entry
        download = Download(path, container.secrets, artifact.exclude, allowance=self._allowance)
        try:
            source = container.download(artifact.source, download)
        except (FileNotFoundError, DownloadLimitError) as error:
            shutil.rmtree(path, ignore_errors=True)
            missing = isinstance(error, FileNotFoundError)
            entry.status, entry.note = "failed", NOT_FOUND if missing else str(error)
            self._trial.log(f"the artifact {artifact.source} was not collected: {entry.note}")
            return entry
        if path.is_dir():
            entry.type, entry.status = "directory", "ok" if any(path.iterdir()) else "empty"
        if download.dropped:
            self._trial.log(f"left out of {artifact.source} as unsafe: {download.dropped[:20]}")
        if download.masked:
            entry.note = MASKED
        if self._step.verifier.separate:
            for stored, inner in download.masked.items():
                self._hold_original(container, str(source / inner), stored)
        return entry

    def _hold_original(self, container: Container, source: str, stored: Path) -> None:
        with container.open_file(source) as (header, content):
            if content:
                self._allowance.spend(source, size=header.size)
                self._originals[stored] = self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                shutil.copyfileobj(content, self._originals[stored])

    def _path(self, entry: ManifestEntry) -> Path:
        return self.folder.parent / entry.destination
