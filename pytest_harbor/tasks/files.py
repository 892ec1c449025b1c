"""Lists and reads the files of a task folder."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import IO, TYPE_CHECKING

from pytest_harbor import limits
from pytest_harbor.paths import resolves_inside
from pytest_harbor.tasks.links import Links, real
from pytest_harbor.tasks.problems import file_error

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

IGNORE_FILE = ".harborignore"

Rules = tuple[tuple[Path, "GitIgnoreSpec"], ...]


def read_text(path: Path, limit: int) -> str:
    try:
        if not path.is_file():
            raise file_error(path, f"is {'not a file' if path.exists() else 'missing'}")
        if path.stat().st_size > limit:
            raise file_error(path, f"is larger than the limit of {limit // limits.MIB} MiB")
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise file_error(path, "is not UTF-8 text; save it as UTF-8") from None
    except OSError as error:
        raise file_error(path, f"cannot be read: {error.strerror}") from None
    if "\0" in text:
        raise file_error(path, "is not UTF-8 text: it holds NULs, as UTF-16 does; save it as UTF-8")
    return text


def read_script(path: Path) -> str:
    """Read a script or build file for a look at its words. One that is missing is empty."""
    if not path.is_file():
        return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(limits.SCRIPT_BYTES)


def ignore_spec(lines: Iterable[str]) -> "GitIgnoreSpec":
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(lines)


def walk(folder: Path) -> Iterator[Path]:
    """Yield all below `folder`, sorted, each folder before its content. Links are not entered."""
    pending = _children(folder)[::-1]
    while pending:
        yield (path := pending.pop())
        if not path.is_symlink():
            pending += _children(path)[::-1]


def walk_linked(folder: Path, links: Links) -> Iterator[Path]:
    """Walk `folder`, and also enter each linked folder outside it that may be followed."""
    for path in walk(folder):
        yield path
        if path.is_symlink() and not resolves_inside(path, folder) and links.allows(path):
            yield from walk_linked(path, links)


def uploadable(
    folder: Path, links: Links, *, for_agent: bool = False
) -> Iterator[tuple[str, Path]]:
    """Yield the name and source of all that a tests, solution or workdir folder uploads.

    A link within the folder stays a link. One to elsewhere gives what it points to.
    """
    root = links.follow(folder, for_agent=for_agent)

    def visit(here: Path, prefix: str, rules: Rules) -> Iterator[tuple[str, Path]]:
        if (here / IGNORE_FILE).is_file():
            text = read_text(here / IGNORE_FILE, limits.TASK_TOML_BYTES)
            rules = (*rules, (here, ignore_spec(text.splitlines())))
        for path in _children(here):
            if path.name == IGNORE_FILE or is_ignored(path, rules):
                continue
            source = path
            if path.is_symlink() and not stays_a_link(path, prefix):
                source = links.follow(path, for_agent=for_agent)
            yield prefix + path.name, source
            if source.is_dir() and not source.is_symlink():
                yield from visit(path, f"{prefix}{path.name}/", rules)

    def stays_a_link(link: Path, prefix: str) -> bool:
        uploaded_target = os.path.normpath(prefix + os.readlink(link))
        leaves = os.path.isabs(os.readlink(link)) or uploaded_target.startswith("..")
        return not leaves and link.exists() and real(link) == root / uploaded_target

    return visit(folder, "", ())


def file_hash(path: Path) -> str:
    status = path.stat()
    return _file_hash(path, status.st_ino, status.st_mtime_ns, status.st_size)


def path_hash(path: Path) -> str:
    return file_hash(path) if path.is_file() else tree_hash(path)


def tree_hash(folder: Path) -> str:
    """Hash every name, content, link and mode below `folder`, as a build sees them."""
    digest = hashlib.sha256()
    for path in walk(folder):
        digest.update(os.fsencode(f"{path.relative_to(folder)}\0{state(path)}\0"))
    return digest.hexdigest()


def state(path: Path) -> str:
    """Describe a file, link or folder by all about it that reaches a container."""
    if path.is_symlink():
        return f"link {os.readlink(path)}"
    # Write bits are left out, since they differ between two checkouts with the usual umasks.
    mode = path.stat().st_mode & 0o555
    return f"file {mode} {file_hash(path)}" if path.is_file() else f"folder {mode}"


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
        raise file_error(path, f"cannot be read: {error.strerror}") from None


def _children(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder))] if folder.is_dir() else []


def is_ignored(path: Path, rules: Rules) -> bool:
    for base, spec in reversed(rules):  # The nearest file that has an opinion decides.
        name = path.relative_to(base).as_posix() + ("/" if path.is_dir() else "")
        if (verdict := spec.check_file(name).include) is not None:
            return verdict
    return False
