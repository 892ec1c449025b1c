"""Runs one command through the engine's API, and notices when the engine loses it."""

import math
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any, cast

from pytest_harbor.environments.container import Command, Sink
from pytest_harbor.environments.deadline import supervised
from pytest_harbor.environments.engine import podman
from pytest_harbor.environments.engine.client import Engine, engine_faults
from pytest_harbor.errors import EngineError

_FRAME_HEADER = struct.Struct(">BxxxL")
_STDERR = 2
# A dropped stream looks like one that has ended. So every command first says that it has begun,
# and one that then seems to have printed nothing has lost its output.
_GREET, _GREETING = r"printf '\001' >&2; ", b"\x01"
# A command may be silent for hours. Its stream has stalled if the engine says, this many times
# in a row, that the command does not run.
_CHECK_SEC = 5
_STALLED_CHECKS = 4
DROPPED = "the connection to the container engine dropped during a command"


class RunningCommand:
    """Runs a command once. Raises docker-py's errors, for the caller to explain."""

    def __init__(self, engine: Engine, container: str, shell: str, command: Command) -> None:
        self._engine = engine
        self._id = engine.api.exec_create(
            container,
            [shell, "-c", _GREET + command.script],
            user=command.user or "",
            environment=dict(command.env),
            workdir=command.cwd,
        )["Id"]
        #: This is the first output. If the command could not start, it says why.
        self.first = b""
        self._last_heard = time.monotonic()
        self._idle_checks = 0

    def run(self, stdout: Sink, stderr: Sink) -> int | None:
        """Return the exit code, or None if the command could not be started."""
        supervised(lambda: self._read(stdout, stderr), self._check, _CHECK_SEC)
        state = self._state()
        code = state["ExitCode"]
        if state["Running"] or code is None:
            raise EngineError(DROPPED)
        if self._engine.is_podman:  # It forgets the process id of every command that has ended.
            return None if code and podman.NOT_STARTED.match(self.first) else int(code)
        return int(code) if state["Pid"] else None

    def _state(self) -> dict[str, Any]:
        return dict(self._engine.api.exec_inspect(self._id))

    def _read(self, stdout: Sink, stderr: Sink) -> None:
        # docker-py reads this stream from the bare socket, and so loses whatever arrived together
        # with the headers.
        start, attached = f"/exec/{self._id}/start", {"Detach": False, "Tty": False}
        has_greeted = False
        with self._engine.stream("POST", start, timeout=None, json=attached) as reply:
            for channel, chunk in _frames(cast(IO[bytes], reply.raw)):
                self.first = self.first or chunk
                if channel == _STDERR and not has_greeted and _GREETING in chunk:
                    has_greeted, chunk = True, chunk.replace(_GREETING, b"", 1)
                self._last_heard = math.inf  # A slow reader is no silence of the engine's.
                if chunk:
                    (stderr if channel == _STDERR else stdout)(chunk)
                self._last_heard = time.monotonic()

    def _check(self) -> None:
        is_alive = time.monotonic() - self._last_heard < _CHECK_SEC
        with suppress(EngineError), engine_faults():
            is_alive = is_alive or self._state()["Running"]
        self._idle_checks = 0 if is_alive else self._idle_checks + 1
        if self._idle_checks >= _STALLED_CHECKS:
            raise EngineError("the container engine stopped answering during a command")


def _frames(stream: IO[bytes]) -> Iterator[tuple[int, bytes]]:
    """Yield the pieces of stdout and stderr, which come on one stream, each behind a header."""
    while header := stream.read(_FRAME_HEADER.size):
        if len(header) < _FRAME_HEADER.size:
            raise EngineError(DROPPED)
        channel, size = _FRAME_HEADER.unpack(header)
        if len(chunk := stream.read(size)) < size:
            raise EngineError(DROPPED)
        yield channel, chunk
