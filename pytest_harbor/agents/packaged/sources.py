"""Picks the files of a local project that may go into a container."""

import os
import shutil
import subprocess
from collections.abc import Collection, Iterator
from fnmatch import fnmatch
from pathlib import Path

from pytest_harbor import limits
from pytest_harbor.agents.packaged.building import digest
from pytest_harbor.errors import ConfigError
from pytest_harbor.paths import resolves_inside
from pytest_harbor.tasks import files
from pytest_harbor.tasks.config import CASES_SUFFIXES
from pytest_harbor.tasks.discovery import CONFIG_FILE, is_job, is_task
from pytest_harbor.tasks.links import real
from pytest_harbor.tasks.task import Task

_NEVER = (".env", ".env.*", "*.env", ".envrc", ".git", "__pycache__", "node_modules", "*.egg-info")
_HIDDEN_PARTS = ("tests", "solution", "steps", CONFIG_FILE)
_MARKS_OF_A_CACHE = ("pyvenv.cfg", "CACHEDIR.TAG")
_MOST_FILES = 100_000
_MOST_BYTES = 2048 * limits.MIB


class Sources:
    """Lists a project without its tasks, jobs, `.env` files, caches and what git ignores.

    A package is built from a copy of this, so no setting of its build can bring the rest in.
    """

    def __init__(
        self, folder: Path, even_if_ignored: Collection[Path] = (), root: Path | None = None
    ) -> None:
        self.folder = folder
        self._wanted = even_if_ignored
        self._ignored = _ignored_by_git(folder)
        self._paths: list[Path] = []
        size = 0
        for path in self._walk(folder, ()):
            self._paths.append(path)
            size += path.lstat().st_size
            if len(self._paths) > _MOST_FILES or size > _MOST_BYTES:
                raise ConfigError(
                    f"{folder} has more than {_MOST_FILES} files or {_MOST_BYTES >> 30} GiB. List"
                    " what the agent does not need in .gitignore, or give it a folder of its own."
                )
        # A task that git ignores, or that lies beside the package, can link into it too.
        tops = [root] if root and resolves_inside(folder, root) else [folder, root]
        hidden = {path for top in tops if top for task in _tasks(top) for path in _hidden(task)}
        self._paths = [
            path for path in self._paths if hidden.isdisjoint((real(path), *real(path).parents))
        ]

    @property
    def digest(self) -> str:
        return digest([(self._name(path), files.state(path)) for path in self._paths])

    def copy_to(self, target: Path) -> None:
        for path in self._paths:
            copy = target / self._name(path)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path.is_symlink():
                copy.symlink_to(os.path.relpath(path.resolve(), path.parent))
            else:
                shutil.copy(path, copy)
        for path in self._paths:  # A link to what was left out leads nowhere.
            if not (copy := target / self._name(path)).exists():
                copy.unlink()

    def _name(self, path: Path) -> str:
        return path.relative_to(self.folder).as_posix()

    def _walk(self, folder: Path, rules: files.Rules) -> Iterator[Path]:
        # These count too, since git says nothing outside a repository, or about a submodule.
        if (ignore_file := folder / ".gitignore").is_file():
            rules = (
                *rules,
                (folder, files.ignore_spec(files.read_script(ignore_file).splitlines())),
            )
        for path in sorted(folder.iterdir()):
            if _is_never_shipped(path):
                continue
            is_ignored = path in self._ignored or files.is_ignored(path, rules)
            if is_ignored and not any(path.is_relative_to(each) for each in self._wanted):
                if not any(each.is_relative_to(path) for each in self._wanted):
                    continue
                self._ignored.update(path.iterdir())
            if path.is_symlink():
                if path.exists() and resolves_inside(path, self.folder):
                    yield path
            elif path.is_file():
                yield path
            elif path.is_dir() and not (is_task(path) or is_job(path) or _is_cache(path)):
                yield from self._walk(path, rules)


def _tasks(top: Path) -> Iterator[Path]:
    for parent, names, _ in os.walk(top):
        for path in [Path(parent, name) for name in names]:
            if not os.access(path, os.R_OK | os.X_OK) or _is_never_shipped(path):
                names.remove(path.name)
            elif is_task(path):
                names.remove(path.name)
                yield path
            elif is_job(path) or _is_cache(path):
                names.remove(path.name)


def _hidden(task: Path) -> set[Path]:
    """Return the real places of what a task hides from its agent, through any chain of links."""
    pending = [task / name for name in _HIDDEN_PARTS]
    # A broken `task.toml` does not say which file holds the cases.
    pending += (path for path in task.iterdir() if path.suffix.lower() in CASES_SUFFIXES)
    pending += filter(None, [Task.load(task).cases_file])
    found: set[Path] = set()
    while pending:
        path = real(pending.pop())
        if path not in found and not real(task).is_relative_to(path):
            found.add(path)
            if os.path.isdir(path):
                pending += filter(Path.is_symlink, files.walk(path))
    return found


def _is_never_shipped(path: Path) -> bool:
    return any(fnmatch(path.name.lower(), pattern) for pattern in _NEVER)


def _is_cache(folder: Path) -> bool:
    return any((folder / name).exists() for name in _MARKS_OF_A_CACHE)


def _ignored_by_git(folder: Path) -> set[Path]:
    options = ["-z", "--others", "--ignored", "--exclude-standard", "--directory"]
    try:
        listing = subprocess.run(["git", "ls-files", *options], cwd=folder, capture_output=True)
    except FileNotFoundError:
        return set()
    return {folder / os.fsdecode(name) for name in listing.stdout.split(b"\0") if name}
