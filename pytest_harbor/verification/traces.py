"""Tells what the agent's processes did in their own container while a clean copy was verified."""

import posixpath
import re
from collections.abc import Container
from dataclasses import dataclass, field

from pytest_harbor.environments.base import LOGS, TESTS
from pytest_harbor.environments.bulk_files import is_within
from pytest_harbor.environments.tracking import Change, Changes

_LOG = re.compile(r"(?i)(?<![a-z])(logs?|(std)?(out|err)|output)(?![a-z])")
_UNCHANGED = Change(None, None)


@dataclass(frozen=True)
class Traces:
    """Holds what a copy did not see, and what a second run of the verifier would meet."""

    #: Whether any file moved, if only a log.
    has_moved: bool = False
    #: The files that may hold a server's state.
    files: list[str] = field(default_factory=list)
    #: The commands of the processes that ended.
    ended: list[str] = field(default_factory=list)


def moved_files(then: Changes, now: Changes) -> set[str]:
    """Return the files that were written or removed between two looks."""
    return {
        path
        for path in then.keys() | now.keys()
        if then.get(path) != now.get(path) and not is_within(path, TESTS, LOGS)
        if "/__pycache__/" not in path
        if not ((file := now.get(path, _UNCHANGED).after) and file.is_folder)
    }


def is_own_log(path: str, then: Changes, now: Changes, tests_words: Container[str]) -> bool:
    """Return whether a file that moved is a log that only grew, and that the tests do not name."""
    before, after = now.get(path, _UNCHANGED)
    before = then[path].after if path in then else before
    has_grown = after is not None and after.size >= (before.size + 1 if before else 0)
    return has_grown and bool(_LOG.search(path)) and posixpath.basename(path) not in tests_words


def ended_processes(then: list[str], now: list[str]) -> list[str]:
    """Return the commands that no longer run. A `sleep` ends by itself."""
    gone = set(then) - set(now)
    return sorted(each for each in gone if not re.match(r"(\S*/)?sleep\b", each))
