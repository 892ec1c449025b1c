"""Removes the environments and ends the programs that a process leaves, even by SIGKILL."""

import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from pytest_harbor.errors import EngineError

# Reads "+ name" and "- name" until the pipe closes, which the owner's death does too. Python
# starts only if something is left.
_WATCH = """
left=$(awk '$1 == "+" { up[$2] } $1 == "-" { delete up[$2] } END { for (n in up) print n }')
[ -z "$left" ] || exec "$0" -m "$@" $left
"""
_SWEEP_PAUSES_SEC = (0, 2, 5, 10)
SWEEP_SEC = sum(_SWEEP_PAUSES_SEC)
#: The reaper waits this long for an engine that is down.
GIVE_UP_SEC = 3600
# A line means that the program has ended by itself.
_END_GROUP = 'read -r line || kill -s KILL -- "-$0"'


def watcher(script: str, *arguments: str) -> "subprocess.Popen[bytes]":
    """Start a shell whose input ends when this process does."""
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


def run(
    command: Sequence[str], timeout_sec: float, input: bytes | None = None, **options: Any
) -> "subprocess.CompletedProcess[bytes]":
    """Run a program, and kill it with its children at the timeout or when this process ends."""
    options.setdefault("stdin", subprocess.DEVNULL if input is None else subprocess.PIPE)
    with (
        subprocess.Popen(command, start_new_session=True, **options) as program,
        watcher(_END_GROUP, str(program.pid)) as killer,
    ):
        stdout, stderr = program.communicate(input, timeout_sec)
        killer.communicate(b"\n")
    return subprocess.CompletedProcess(command, program.returncode, stdout, stderr)


def left_behind(name: str, error: EngineError, command: str) -> str:
    """Return the line that tells the user of an environment that could not be removed."""
    return (
        f"{name} could not be removed ({error}). That is tried again for"
        f" {GIVE_UP_SEC // 60} minutes after the run. To remove it yourself: {command}"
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
    """Remove each environment, waiting out an outage of the engine."""

    def remains(name: str) -> bool:
        try:
            remove(name)
        except EngineError:
            return True
        return False

    give_up = time.monotonic() + GIVE_UP_SEC
    # More than once, since a request that makes something may still be under way.
    for pause in _SWEEP_PAUSES_SEC:
        time.sleep(pause)
        left = list(filter(remains, environments))
    while left and time.monotonic() < give_up:
        time.sleep(_SWEEP_PAUSES_SEC[-1])
        left = list(filter(remains, left))
