"""Names what ended an attempt."""

import errno
import traceback

from pytest_harbor.errors import (
    CancelledError,
    HarborError,
    OutsideError,
    StorageError,
    TaskError,
)
from pytest_harbor.masking import Secrets
from pytest_harbor.results.trial import ExceptionInfo
from pytest_harbor.text import printable

OUT_OF_MEMORY = "a process was killed because the container ran out of memory (OOM)"

_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS, errno.EIO)


def classify(error: BaseException) -> BaseException:
    """The error of ours that `error` amounts to. What stays foreign is somebody's bug."""
    if isinstance(error, KeyboardInterrupt):
        return CancelledError("the run was interrupted")
    if isinstance(error, OSError) and error.errno in _DISK_FAULTS:
        return StorageError(f"the trial's files could not be written: {error.strerror}")
    if isinstance(error, PermissionError) and error.filename:
        return TaskError(f"{error.filename}: {error.strerror}")
    if isinstance(error, ConnectionError):
        return OutsideError(f"a connection failed: {error}")
    return error


def describe(error: BaseException, secrets: Secrets) -> ExceptionInfo:
    trace = "" if isinstance(error, HarborError) else "".join(traceback.format_exception(error))
    return ExceptionInfo(
        exception_type=type(error).__name__,
        exception_message=printable(secrets.mask(str(error))),
        exception_traceback=secrets.mask(trace),
    )
