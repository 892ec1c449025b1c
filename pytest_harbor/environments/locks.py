"""Lets one process make an image or a tool while the others wait."""

from contextlib import AbstractContextManager
from pathlib import Path


def lock(file: Path) -> AbstractContextManager[object]:
    from filelock import FileLock  # Slow to import, and a run that makes nothing needs none.

    return FileLock(file)
