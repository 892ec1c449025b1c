"""Turns what a tracker saw into a trial's `changes.json`."""

import difflib
import posixpath
import re

from pytest_harbor import limits
from pytest_harbor.environments.bulk_files import File, is_within
from pytest_harbor.environments.tracking import Changes, Tracker
from pytest_harbor.results.changes import FileChanges
from pytest_harbor.text import printable

_MOST_PATHS = 10_000
_MOST_DIFFS = 100
_FILE_BYTES = 256 * 1024
#: Comparing lines takes quadratic time.
_MOST_LINES = 5000
_DIFF_CHARS = 64 * 1024
_NOT_WORK = re.compile(r"/(\.git|\.?venv|node_modules|__pycache__|\.cache|[\w-]+-packages)/")
_SYSTEM = ("/usr", "/var", "/lib", "/run")


def describe(changes: Changes, tracker: Tracker, workdir: str) -> FileChanges:
    def is_work(path: str) -> bool:
        is_system = workdir == "/" and is_within(path, *_SYSTEM)
        return is_within(path, workdir) and not is_system and not _NOT_WORK.search(path)

    parents = {posixpath.dirname(path) for path in changes}
    paths = [path for path in changes if path not in parents or changes[path].before]
    paths.sort(key=lambda path: not is_work(path))
    found = FileChanges(truncated=len(paths) > _MOST_PATHS)
    for path in paths[:_MOST_PATHS]:
        before, after = changes[path]
        group = found.changed if before and after else found.added if after else found.removed
        group.append(printable(path))

    sizes = {
        path: max(file.size if file else 0 for file in changes[path])
        for path in filter(is_work, paths)
        if all(not file or file.is_plain for file in changes[path])
    }
    small = [
        path for path in sizes if sizes[path] <= _FILE_BYTES and tracker.has_original_at_hand(path)
    ]
    # A large file is not read, so it may be text.
    found.truncated |= len(small) > _MOST_DIFFS or max(sizes.values(), default=0) > _FILE_BYTES
    olds = tracker.read_originals(small[:_MOST_DIFFS])
    news = tracker.read({path: changes[path].after for path in olds})
    room = limits.MIB
    for path in olds:
        diff = _diff(printable(path), olds[path], news[path])
        if diff is None:
            found.truncated = True
            continue
        if shown := diff[: min(room, _DIFF_CHARS)]:
            found.diffs[printable(path)] = shown
        found.truncated |= shown != diff
        room -= len(shown)
    return found


def _diff(path: str, before: File | None, after: File | None) -> str | None:
    """Return None for a text that is too long to compare."""
    old, new = _lines(before), _lines(after)
    if old is None or new is None:
        return ""
    if max(len(old), len(new)) > _MOST_LINES:
        return None
    names = (path if before else "/dev/null", path if after else "/dev/null")
    return "".join(f"{line}\n" for line in difflib.unified_diff(old, new, *names, lineterm=""))


def _lines(file: File | None) -> list[str] | None:
    """Return None unless it is text. It is masked whole, before a diff could cut a secret."""
    if file and (file.content is None or b"\0" in file.content):
        return None
    return printable(file.text).splitlines() if file else []
