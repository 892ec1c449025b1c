"""Runs one script in a pod, as root."""

import io
import json
import socket
import ssl
import threading
import uuid
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import websocket
from urllib3.util.wait import wait_for_read

from pytest_harbor import limits
from pytest_harbor.environments.container import Sink
from pytest_harbor.environments.kubernetes.cluster import Cluster, cluster_faults
from pytest_harbor.environments.pipes import Pipe
from pytest_harbor.errors import EngineError

# The script comes on stdin, since a command's arguments end up in the cluster's audit log.
_SHELL = ["bash", "--norc", "-pc", "IFS= read -rd '' && eval \"$REPLY\""]
# The cluster reports the end only when every process has closed the output, which a server that
# the script left behind never does. So the script's end is marked in both streams.
_MARKED = """exec 3>&2 2>/dev/null
(
{script}
) 2>&3 3>&-
printf '{mark}%03d' $?; printf '{mark}000' >&3\0"""
_CODE_DIGITS = 3
_STDIN, _STDOUT, _STDERR, _STATUS = range(4)
# Load balancers drop a connection that is silent for a minute.
_PING_SEC = 20
_MOST_UNANSWERED_PINGS = 5
_WRITE_TIMEOUT_SEC = 300


class ExecStream(io.RawIOBase):
    """Reads as the script's stdout."""

    def __init__(
        self, cluster: Cluster, pod: str, container: str, script: str, stderr: Sink
    ) -> None:
        if "\0" in script:
            raise ValueError("a command or variable holds a NUL character")
        #: This is known once stdout has been read to its end.
        self.code: int | None = None
        self._mark = uuid.uuid4().hex.encode()
        self._stderr = stderr
        self._unread = memoryview(b"")
        self._socket = cluster.attach(pod, container, _SHELL)
        self.chunks = self._receive()
        marked = _MARKED.format(script=script, mark=self._mark.decode())
        self.send(io.BytesIO(marked.encode(errors="surrogateescape")))

    def send(self, content: IO[bytes]) -> None:
        self._socket.settimeout(_WRITE_TIMEOUT_SEC)
        with cluster_faults():
            while chunk := content.read(limits.MIB):
                self._socket.send_binary(bytes([_STDIN]) + chunk)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._unread = self._unread or memoryview(next(self.chunks, b""))
        size = min(len(buffer), len(self._unread))
        buffer[:size], self._unread = self._unread[:size], self._unread[size:]
        return size

    def close(self) -> None:
        if hasattr(self, "_socket"):
            self._socket.shutdown()  # type: ignore[no-untyped-call]
        super().close()

    def _receive(self) -> Iterator[bytes]:
        #: For each stream that has not ended, this holds what may be the start of its mark.
        held = {_STDOUT: b"", _STDERR: b""}
        while held:
            channel, data = self._next_message()
            if channel == _STATUS and data:
                self.code = _exit_code(data)  # The shell itself was killed.
                return
            if channel not in held:
                continue
            output, held[channel] = split_at(self._mark, held[channel] + data)
            if channel == _STDERR:
                self._stderr(output)
            elif output:
                yield output
            digits = held[channel][len(self._mark) :][:_CODE_DIGITS]
            if len(digits) == _CODE_DIGITS:
                del held[channel]
                if channel == _STDOUT:
                    self.code = int(digits)

    def _next_message(self) -> tuple[int, bytes]:
        self._socket.settimeout(_PING_SEC)
        unanswered = 0
        with cluster_faults():
            while unanswered <= _MOST_UNANSWERED_PINGS:
                try:
                    kind, message = self._socket.recv_data(control_frame=True)
                except websocket.WebSocketTimeoutException:
                    self._socket.ping()
                    unanswered += 1
                    continue
                unanswered = 0
                if kind == websocket.ABNF.OPCODE_CLOSE:
                    raise EngineError("the cluster closed the connection during a command")
                if message and kind == websocket.ABNF.OPCODE_BINARY:
                    return message[0], message[1:]
        raise EngineError("the cluster stopped answering during a command")


class PodPipe(Pipe):
    def __init__(self, cluster: Cluster, pod: str, container: str, script: str) -> None:
        self._connection = cluster.attach(pod, container, _SHELL)
        self._connection.settimeout(_WRITE_TIMEOUT_SEC)
        self._socket: Any = self._connection.sock
        # OpenSSL does not allow one connection to be read and written at the same time.
        self._lock = threading.Lock()
        self.send(f"{script}\0".encode())

    def receive(self) -> bytes:
        with suppress(EngineError, ValueError), cluster_faults():
            while True:
                is_buffered = isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()
                is_ready = is_buffered or wait_for_read(self._socket, _PING_SEC)
                with self._lock:
                    if not is_ready:
                        self._connection.ping()
                        continue
                    kind, message = self._connection.recv_data(control_frame=True)
                is_data = kind == websocket.ABNF.OPCODE_BINARY and len(message) > 1
                if kind == websocket.ABNF.OPCODE_CLOSE or (is_data and message[0] == _STATUS):
                    break
                if is_data and message[0] == _STDOUT:
                    return bytes(message[1:])
        return b""

    def send(self, data: bytes) -> None:
        with cluster_faults(), self._lock:
            self._connection.send_binary(bytes([_STDIN]) + data)

    def hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        with self._lock:
            self._connection.shutdown()  # type: ignore[no-untyped-call]


def split_at(mark: bytes, data: bytes) -> tuple[bytes, bytes]:
    """Split off what is certainly output from `mark`, or from what may be its start."""
    cut = data.find(mark)
    if cut < 0:
        ends = range(max(0, len(data) - len(mark)), len(data) + 1)
        cut = next(start for start in ends if mark.startswith(data[start:]))
    return data[:cut], data[cut:]


def _exit_code(message: bytes) -> int:
    status = json.loads(message)
    for cause in status.get("details", {}).get("causes", ()):
        if cause.get("reason") == "ExitCode":
            return int(cause["message"])
    raise EngineError(f"the cluster could not run a command: {status.get('message')}")
