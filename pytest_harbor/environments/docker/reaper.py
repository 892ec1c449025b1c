"""Removes the environments of a process that died without doing so, even by SIGKILL."""

import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress

from pytest_harbor.environments.docker.engine import Engine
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
    def __init__(self, module: str = __name__, *arguments: str) -> None:
        """`module` is run with `arguments`, and then the names of what is left."""
        self._watcher = watcher(_WATCH, sys.executable, module, *arguments)

    def watch(self, environment: str) -> None:
        self._tell(f"+ {environment}\n")

    def release(self, environment: str) -> None:
        self._tell(f"- {environment}\n")

    def _tell(self, line: str) -> None:
        assert self._watcher.stdin
        with suppress(BrokenPipeError):
            self._watcher.stdin.write(line.encode())


def sweep(environments: list[str], remove: Callable[[str], None]) -> None:
    # More than once: a request may still be under way, or the engine may be restarting.
    for pause in _SWEEP_PAUSES_SEC:
        time.sleep(pause)
        for name in environments:
            with suppress(EngineError):
                remove(name)


if __name__ == "__main__":
    sweep(sys.argv[1:], Engine().remove_environment)
