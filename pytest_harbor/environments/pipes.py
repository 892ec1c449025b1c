"""Talks both ways with a script that runs in a container."""

import base64
import io
import shlex
import uuid
from abc import abstractmethod
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pytest_harbor.errors import HarborError

# Linux takes 128 KiB in one argument, and some providers quote a command several times over.
_INLINE_BYTES = 9000


class Pipe(io.RawIOBase):
    """Reads as the script's stdout, while another thread may `send` to its stdin.

    The script must read before it prints, and must go on reading while it prints.
    """

    _unread = memoryview(b"")

    @abstractmethod
    def receive(self) -> bytes:
        """Wait for more output. Return nothing once the script or the connection has ended."""

    @abstractmethod
    def send(self, data: bytes) -> None:
        """Add to the script's input, or raise a HarborError."""

    @abstractmethod
    def hang_up(self) -> None:
        """End the connection, which wakes `receive`. It is safe to call twice."""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._unread = self._unread or memoryview(self.receive())
        size = min(len(buffer), len(self._unread))
        buffer[:size], self._unread = self._unread[:size], self._unread[size:]
        return size


class CommandPipe(Pipe):
    """Serves a provider that can only run commands: each piece takes one, so it is slower."""

    def __init__(
        self, script: str, run: Callable[[str], bytes], put: Callable[[str, bytes], None]
    ) -> None:
        self._run, self._put = run, put
        self._folder = folder = f"/tmp/.pytest-harbor-{uuid.uuid4().hex}"
        self._received = 0
        self._is_open = True
        run(
            f"umask 077; mkdir {folder} && cd {folder} && mkfifo in && : >out || exit\n"
            f"(bash -c {shlex.quote(script)} <>in >>out & echo $! >pid; wait; : >end)"
            " </dev/null >/dev/null 2>&1 &"
        )

    def receive(self) -> bytes:
        more = f"tail -c +{self._received + 1} out"
        has_news = f"[[ -e end || ! -e out || $({more} | head -c 1 | base64) ]]"
        script = f"cd {self._folder} || exit; until {has_news}; do sleep 0.05; done; {more}"
        data = self._run(script) if self._is_open else b""
        self._received += len(data)
        return data

    def send(self, data: bytes) -> None:
        if len(data) > _INLINE_BYTES:
            self._put(f"{self._folder}/piece", data)
            source = "cat piece"
        else:
            source = f"echo {base64.b64encode(data).decode()} | base64 -d"
        self._run(f"cd {self._folder} && [[ ! -e end ]] && {source} 1<>in")

    def hang_up(self) -> None:
        was_open, self._is_open = self._is_open, False
        if was_open:
            with suppress(HarborError):
                end = "[[ -e end ]] || kill -KILL $(<pid)"
                self._run(f"cd {self._folder} && {{ {end}; rm -rf {self._folder}; }}")
