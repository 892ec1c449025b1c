"""Removes the environments of a process that died without doing so, even by SIGKILL."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from pytest_harbor.errors import EngineError

# Reads "+ name" and "- name" until the pipe closes, which the owner's death does too. Python
# starts only if something is left.
_WATCH = """
left=$(awk '$1 == "+" { up[$2] } $1 == "-" { delete up[$2] } END { for (n in up) print n }')
[ -z "$left" ] || exec "$0" -m "$@" $left
"""
_SWEEP_PAUSES_SEC = (0, 2, 5, 10)
SWEEP_SEC = sum(_SWEEP_PAUSES_SEC)


def watcher(script: str, *arguments: str) -> "subprocess.Popen[bytes]":
    """A shell whose input ends when this process does."""
    # In a session of its own, it survives a signal to the whole process group.
    return subprocess.Popen(
        ["/bin/sh", "-c", script, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        cwd="/",
        start_new_session=True,
    )


class Reaper:
    """Runs `module` with `arguments` and the names of what is left, once this process has ended."""

    def __init__(self, module: str, *arguments: str) -> None:
        self._command = (sys.executable, module, *arguments)
        self._lock = threading.Lock()
        self._watcher: subprocess.Popen[bytes] | None = None

    def watch(self, environment: str) -> None:
        self._tell(f"+ {environment}\n")

    def release(self, environment: str) -> None:
        self._tell(f"- {environment}\n")

    def _tell(self, line: str) -> None:
        with self._lock, suppress(BrokenPipeError):
            self._watcher = self._watcher or watcher(_WATCH, *self._command)
            assert self._watcher.stdin
            self._watcher.stdin.write(line.encode())


def sweep(environments: list[str], remove: Callable[[str], None]) -> None:
    # More than once: a request may still be under way, or the engine may be restarting.
    for pause in _SWEEP_PAUSES_SEC:
        time.sleep(pause)
        for name in environments:
            with suppress(EngineError):
                remove(name)
