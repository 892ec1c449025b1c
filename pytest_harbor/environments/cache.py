"""Keeps what runs share on the host: the cache folder, and the locks in it."""

from contextlib import AbstractContextManager
from pathlib import Path

from platformdirs import user_cache_path


def root() -> Path:
    return user_cache_path("pytest-harbor")


def lock(file: Path) -> AbstractContextManager[object]:
    """Let one thread of one process make an image or a tool while the others wait."""
    from filelock import FileLock  # Slow to import, and a run that makes nothing needs none.

    return FileLock(file)
