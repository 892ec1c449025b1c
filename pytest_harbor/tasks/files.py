"""Lists and reads the files of a task folder."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import IO, TYPE_CHECKING

from pytest_harbor import limits
from pytest_harbor.errors import TaskError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

IGNORE_FILE = ".harborignore"

_Rules = tuple[tuple[Path, "GitIgnoreSpec"], ...]


def read_text(path: Path, limit: int) -> str:
    try:
        if not path.is_file():
            raise TaskError(f"{path} is {'not a file' if path.exists() else 'missing'}")
        if path.stat().st_size > limit:
            raise TaskError(f"{path} is larger than the limit of {limit // limits.MIB} MiB")
        return path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise TaskError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise TaskError(f"{path} cannot be read: {error.strerror}") from None


def ignore_spec(lines: Iterable[str]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(lines)


def walk(folder: Path) -> Iterator[Path]:
    """Everything below `folder`, sorted, each folder before its content. Links are not entered."""
    for path in _children(folder):
        yield path
        if path.is_dir() and not path.is_symlink():
            yield from walk(path)


def uploadable(folder: Path, task_dir: Path) -> Iterator[tuple[str, Path]]:
    """The name and source of each thing that a tests or solution folder puts in a container.

    A link within the folder stays a link. One to elsewhere in the task gives what it points to.
    """
    root = inside_task(folder, task_dir)

    def visit(here: Path, prefix: str, rules: _Rules) -> Iterator[tuple[str, Path]]:
        if (here / IGNORE_FILE).is_file():
            text = read_text(here / IGNORE_FILE, limits.TASK_TOML_BYTES)
            rules = (*rules, (here, ignore_spec(text.splitlines())))
        for path in _children(here):
            if path.name == IGNORE_FILE or _ignored(path, rules):
                continue
            source = path
            if path.is_symlink():
                target = inside_task(path, task_dir)
                if any(parent.resolve().is_relative_to(target) for parent in path.parents):
                    raise TaskError(f"{path} is a link that leads in a circle; remove it")
                if not _stays_a_link(path, prefix):
                    source = target
            yield prefix + path.name, source
            if source.is_dir() and not source.is_symlink():
                yield from visit(path, f"{prefix}{path.name}/", rules)

    def _stays_a_link(link: Path, prefix: str) -> bool:
        uploaded_target = os.path.normpath(prefix + os.readlink(link))
        return link.resolve() == root / uploaded_target and not (
            os.path.isabs(os.readlink(link)) or uploaded_target.startswith("..")
        )

    return visit(folder, "", ())


def inside_task(path: Path, task_dir: Path) -> Path:
    """What `path` really is, provided that it exists and belongs to the task."""
    target = Path(os.path.realpath(path))
    if not target.is_relative_to(task_dir.resolve()):
        raise TaskError(f"{path} links to {target}, outside the task; copy the file in instead")
    if not target.exists():
        raise TaskError(f"{path} is a broken or circular link; remove it")
    return target


def file_hash(path: Path) -> str:
    status = path.stat()
    return _file_hash(path, status.st_mtime_ns, status.st_size)


def path_hash(path: Path) -> str:
    return file_hash(path) if path.is_file() else tree_hash(path)


def tree_hash(folder: Path) -> str:
    """Changes with any name, content, link or execute bit below `folder`."""
    digest = hashlib.sha256()
    for path in walk(folder):
        if path.is_symlink():
            state = f"link {os.readlink(path)}"
        elif path.is_file():
            state = f"file {path.stat().st_mode & 0o111} {file_hash(path)}"
        else:
            state = "folder"
        digest.update(os.fsencode(f"{path.relative_to(folder)}\0{state}\0"))
    return digest.hexdigest()


def stream_hash(stream: IO[bytes]) -> str:
    digest = hashlib.sha256()
    while chunk := stream.read(limits.MIB):
        digest.update(chunk)
    return digest.hexdigest()


@cache
def _file_hash(path: Path, *_version: int) -> str:
    try:
        with path.open("rb") as file:
            return stream_hash(file)
    except OSError as error:
        raise TaskError(f"{path} cannot be read: {error.strerror}") from None


def _children(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder))] if folder.is_dir() else []


def _ignored(path: Path, rules: _Rules) -> bool:
    for base, spec in reversed(rules):  # The nearest file that has an opinion decides.
        name = path.relative_to(base).as_posix() + ("/" if path.is_dir() else "")
        if (verdict := spec.check_file(name).include) is not None:
            return verdict
    return False
