"""Ends a lint or audit item with its findings."""

import warnings
from collections.abc import Iterable
from pathlib import Path

import pytest

from pytest_harbor.text import printable


def conclude(failures: list[str], advice: Iterable[tuple[Warning, Path, int]]) -> None:
    """Give each warning at its file and line. Those that a filter makes errors fail together."""
    failures = list(failures)
    for warning, file, line in advice:
        try:
            warnings.warn_explicit(warning, None, filename=str(file), lineno=line)
        except type(warning):
            failures.append(f"{file}:{line}: {type(warning).__name__}: {warning}")
    if failures:
        pytest.fail(printable("\n".join(failures)), pytrace=False)
