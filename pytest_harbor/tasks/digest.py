"""Hashes of a task's content."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from pytest_harbor import limits
from pytest_harbor.tasks import files
from pytest_harbor.tasks.discovery import is_job

_FILES = ("task.toml", "instruction.md", "README.md", "trajectory.json")
_FOLDERS = ("environment", "tests", "solution", "steps")
_NEVER_INPUT = (".git", ".pytest_cache", ".venv")
_LITTER_SUFFIXES = (".pyc", ".swp", ".swo", "~")
_LITTER_NAMES = frozenset({"__pycache__", ".DS_Store"})


def package_digest(task_dir: Path) -> str:
    """The digest that Harbor gives the task, so that its jobs and ours can be compared."""
    names = [path.relative_to(task_dir).as_posix() for path in _packaged(task_dir)]
    if (task_dir / ".gitignore").is_file():
        rules = files.read_text(task_dir / ".gitignore", limits.TASK_TOML_BYTES)
        spec = files.ignore_spec(rules.splitlines())
        names = [name for name in names if not spec.match_file(name)]
    else:
        names = [name for name in names if not _is_litter(name)]
    lines = (f"{name}\0{files.file_hash(task_dir / name)}\n" for name in sorted(names))
    return "sha256:" + hashlib.sha256(os.fsencode("".join(lines))).hexdigest()


def content_hash(task_dir: Path) -> str:
    """Covers all that a trial can see, which includes ignored files, links and execute bits."""
    # A task can be a repository's root, with .git, caches and jobs beside its own files.
    parts = [
        (path.name, files.path_hash(path))
        for path in sorted(task_dir.iterdir())
        if path.exists() and path.name not in _NEVER_INPUT and not any(map(is_job, path.glob("*/")))
    ]
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _packaged(task_dir: Path) -> Iterator[Path]:
    paths = [task_dir / name for name in _FILES]
    for name in _FOLDERS:
        paths += files.walk(task_dir / name)
    uploaded = [task_dir / "tests", task_dir / "solution"]
    uploaded += (*task_dir.glob("steps/*/tests"), *task_dir.glob("steps/*/solution"))
    ignored: set[Path] = set()
    for folder in uploaded:
        below = set(files.walk(folder))
        if any(path.name == files.IGNORE_FILE for path in below):
            ignored |= below - {folder / name for name, _ in files.uploadable(folder, task_dir)}
    paths = [path for path in paths if path not in ignored]
    return (path for path in paths if path.is_file() and path.name != files.IGNORE_FILE)


def _is_litter(name: str) -> bool:
    return name.endswith(_LITTER_SUFFIXES) or not _LITTER_NAMES.isdisjoint(name.split("/"))
