"""Keeps what runs share on the host: the cache folder, and the locks in it."""

import errno
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from pytest_harbor.errors import StorageError

_UNWRITABLE = (
    *(errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.EACCES, errno.EPERM),
    *(errno.ENOTDIR, errno.EEXIST),  # A file stands where a folder should.
)


def root() -> Path:
    return user_cache_path("pytest-harbor")


@contextmanager
def writing() -> Iterator[None]:
    """Blame the cache folder, and not the trial's own, for a write that fails inside."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNWRITABLE:
            raise
        raise StorageError(
            f"the cache folder {root()} cannot be written: {error.strerror}. Mend that, or set"
            " XDG_CACHE_HOME to a folder that you can write to."
        ) from None


@contextmanager
def lock(file: Path) -> Iterator[None]:
    """Let one thread of one process make an image or a tool while the others wait."""
    from filelock import FileLock  # Slow to import, and a run that makes nothing needs none.

    with ExitStack() as held:
        with writing():
            file.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            held.enter_context(FileLock(file))
        yield
