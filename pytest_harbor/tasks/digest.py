"""Hashes a task's content."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from pytest_harbor import limits
from pytest_harbor.paths import resolves_inside
from pytest_harbor.tasks import files
from pytest_harbor.tasks.discovery import is_job
from pytest_harbor.tasks.links import Links, real
from pytest_harbor.tasks.step import COMPOSE_FILE

_FILES = ("task.toml", "instruction.md", "README.md", "trajectory.json")
_FOLDERS = ("environment", "tests", "solution", "steps")
_NEVER_INPUT = (".git", ".pytest_cache", ".venv")
_LITTER_SUFFIXES = (".pyc", ".swp", ".swo", "~")
_LITTER_NAMES = frozenset({"__pycache__", ".DS_Store"})


def package_digest(task_dir: Path, links: Links) -> str:
    """Return the digest that Harbor gives the task, so that its jobs and ours can be compared."""
    names = [path.relative_to(task_dir).as_posix() for path in _packaged(task_dir, links)]
    if (task_dir / ".gitignore").is_file():
        rules = files.read_text(task_dir / ".gitignore", limits.TASK_TOML_BYTES)
        spec = files.ignore_spec(rules.splitlines())
        names = [name for name in names if not spec.match_file(name)]
    else:
        names = [name for name in names if not _is_litter(name)]
    lines = (f"{name}\0{files.file_hash(task_dir / name)}\n" for name in sorted(names))
    return "sha256:" + hashlib.sha256(os.fsencode("".join(lines))).hexdigest()


def content_hash(task_dir: Path, links: Links) -> str:
    """Hash all that a trial can see: also ignored files, execute bits and what links lead to."""
    digest = hashlib.sha256()
    for path in _visible(task_dir, links):
        state = files.state(path)
        if path.is_symlink() and links.allows(path):
            state += files.state(real(path))
        digest.update(os.fsencode(f"{path.relative_to(task_dir)}\0{state}\0"))
    return digest.hexdigest()


def _visible(task_dir: Path, links: Links) -> Iterator[Path]:
    """Yield the task's own parts whole, and whatever else lies beside them."""
    places = (task_dir / "environment", task_dir / "tests", *task_dir.glob("steps/*/tests"))
    compose = "".join(files.read_script(place / COMPOSE_FILE) for place in places)
    for top in sorted(task_dir.iterdir()):
        is_used = top.name in _FOLDERS or f"../{top.name}" in compose
        # A task can be a repository's root, with .git, caches and jobs beside its own files.
        if is_used or not (top.name in _NEVER_INPUT or _holds_jobs(top)):
            yield top
            if links.allows(top):
                yield from files.walk_linked(top, links)


def _holds_jobs(folder: Path) -> bool:
    return any(map(is_job, folder.glob("*/")))


def _packaged(task_dir: Path, links: Links) -> Iterator[Path]:
    paths = [task_dir / name for name in _FILES]
    for folder in (task_dir / name for name in _FOLDERS):
        for path in files.walk(folder) if links.allows(folder) else ():
            paths.append(path)
            # Harbor passes over a linked folder. One outside the task is counted nowhere else.
            if path.is_symlink() and not resolves_inside(path, task_dir) and links.allows(path):
                paths += files.walk_linked(path, links)
    uploaded = [task_dir / "tests", task_dir / "solution"]
    uploaded += (*task_dir.glob("steps/*/tests"), *task_dir.glob("steps/*/solution"))
    ignored: set[Path] = set()
    rule_files = [path for path in paths if path.name == files.IGNORE_FILE]
    for folder in uploaded:
        if any(path.is_relative_to(folder) for path in rule_files):
            below = {path for path in paths if path.is_relative_to(folder)}
            ignored |= below - {folder / name for name, _ in files.uploadable(folder, links)}
    paths = [path for path in paths if path not in ignored]
    return (path for path in paths if path.is_file() and path.name != files.IGNORE_FILE)


def _is_litter(name: str) -> bool:
    return name.endswith(_LITTER_SUFFIXES) or not _LITTER_NAMES.isdisjoint(name.split("/"))
