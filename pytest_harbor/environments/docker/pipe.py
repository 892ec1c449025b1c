"""Talks both ways with a script, over the connection that the engine hands over for an exec."""

import socket
import ssl
import struct
import threading
from contextlib import suppress
from typing import Any

from urllib3.util.wait import wait_for_read

from pytest_harbor.environments.engine.client import Engine, engine_faults
from pytest_harbor.environments.pipes import Pipe
from pytest_harbor.errors import EngineError

_FRAME_HEADER = struct.Struct(">BxxxL")
_STDOUT = 1


class ExecPipe(Pipe):
    def __init__(self, engine: Engine, exec_id: str) -> None:
        with engine_faults():
            self._handle: Any = engine.api.exec_start(exec_id, socket=True)
        self._socket: Any = getattr(self._handle, "_sock", self._handle)
        if self._socket.family in (socket.AF_INET, socket.AF_INET6):
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        # OpenSSL does not allow one connection to be read and written at the same time.
        self._lock = threading.Lock()

    def receive(self) -> bytes:
        with suppress(OSError, ValueError, EOFError):
            while True:
                channel, size = _FRAME_HEADER.unpack(self._exactly(_FRAME_HEADER.size))
                if (data := self._exactly(size)) and channel == _STDOUT:
                    return data
        return b""

    def send(self, data: bytes) -> None:
        try:
            with self._lock:
                self._socket.sendall(data)
        except OSError as error:
            raise EngineError(f"the connection to the container broke: {error}") from None

    def hang_up(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        with self._lock:
            self._handle._response.close()

    def _exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (isinstance(self._socket, ssl.SSLSocket) and self._socket.pending()):
                wait_for_read(self._socket)
            with self._lock:
                more = self._socket.recv(size - len(data))
            if not more:
                raise EOFError
            data += more
        return data
