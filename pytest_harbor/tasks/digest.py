"""Hashes a task's content."""

import hashlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path

from pytest_harbor import limits
from pytest_harbor.paths import resolves_inside
from pytest_harbor.tasks import files
from pytest_harbor.tasks.discovery import is_job
from pytest_harbor.tasks.links import Links, real
from pytest_harbor.tasks.step import COMPOSE_FILE

_FILES = ("task.toml", "instruction.md", "README.md", "trajectory.json")
FOLDERS = ("environment", "tests", "solution", "steps")
_NEVER_INPUT = (".git", ".pytest_cache", ".venv")
_LITTER_SUFFIXES = (".pyc", ".swp", ".swo", "~")
_LITTER_NAMES = frozenset({"__pycache__", ".DS_Store"})


class PackageDigest:
    """Computes the digest that Harbor gives a task, so that its jobs and ours can be compared.

    The files named in `varying` are not read: each call of `digest` is given their hashes.
    """

    def __init__(self, task_dir: Path, links: Links, varying: Collection[str] = ()) -> None:
        found = (path.relative_to(task_dir).as_posix() for path in _packaged(task_dir, links))
        is_left_out: Callable[[str], bool] = _is_litter
        if (task_dir / ".gitignore").is_file():
            rules = files.read_text(task_dir / ".gitignore", limits.TASK_TOML_BYTES)
            is_left_out = files.ignore_spec(rules.splitlines()).match_file
        #: Each varying file's name comes after the lines of the fixed files that precede it.
        self._parts: list[tuple[bytes, str]] = []
        lines: list[bytes] = []
        for name in sorted(name for name in {*found, *varying} if not is_left_out(name)):
            if name in varying:
                self._parts.append((b"".join(lines), name))
                lines.clear()
            else:
                lines.append(_line(name, files.file_hash(task_dir / name)))
        self._end = b"".join(lines)

    def digest(self, hashes: Mapping[str, str]) -> str:
        start = b"".join(fixed + _line(name, hashes[name]) for fixed, name in self._parts)
        return "sha256:" + hashlib.sha256(start + self._end).hexdigest()


def _line(name: str, file_hash: str) -> bytes:
    return os.fsencode(f"{name}\0{file_hash}\n")


def content_hash(task_dir: Path, links: Links, without: Path | None = None) -> str:
    """Hash all that a trial can see: also ignored files, execute bits and what links lead to."""
    digest = hashlib.sha256()
    for top in visible_parts(task_dir):
        for path in (top, *(files.walk_linked(top, links) if links.allows(top) else ())):
            if without and real(path) == real(without):
                continue
            state = files.state(path)
            if path.is_symlink() and links.allows(path):
                state += files.state(real(path))
            digest.update(os.fsencode(f"{path.relative_to(task_dir)}\0{state}\0"))
    return digest.hexdigest()


def visible_parts(task_dir: Path) -> Iterator[Path]:
    """Yield the task's own files and folders, and whatever else lies beside them."""
    places = (task_dir / "environment", task_dir / "tests", *task_dir.glob("steps/*/tests"))
    compose = "".join(files.read_script(place / COMPOSE_FILE) for place in places)
    for top in sorted(task_dir.iterdir()):
        is_used = top.name in FOLDERS or f"../{top.name}" in compose
        # A task can be a repository's root, with .git, caches and jobs beside its own files.
        if is_used or not (top.name in _NEVER_INPUT or _holds_jobs(top)):
            yield top


def _holds_jobs(folder: Path) -> bool:
    return any(map(is_job, folder.glob("*/")))


def _packaged(task_dir: Path, links: Links) -> Iterator[Path]:
    paths = [task_dir / name for name in _FILES]
    for folder in (task_dir / name for name in FOLDERS):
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
