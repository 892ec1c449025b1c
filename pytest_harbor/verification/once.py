"""Finds a fact about a task once, for all threads and processes that ask."""

from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from pytest_harbor.environments.cache import lock
from pytest_harbor.results.model import write_atomically


def once(file: Path, find: Callable[[], str]) -> str:
    """Return the text of `file`, which the first caller finds. An error is not remembered."""
    with ExitStack() as locked:
        with suppress(OSError):  # Where nothing can be written, each caller finds it anew.
            if not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                locked.enter_context(lock(file.with_suffix(".lock")))
            return file.read_text(encoding="utf-8").removesuffix("\n")
        text = find()
        with suppress(OSError):
            write_atomically(file, text)
        return text
