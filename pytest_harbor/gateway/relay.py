"""Brings the connections to a port of a container's loopback to the host, over one exec stream.

A small script in the container accepts them. Each piece travels behind a header: its kind (Open,
Data, Close or Quit), the connection's number and the piece's length. This needs no network, no
port on the host and no second container, and it works wherever a command can be run.
"""

import asyncio
import io
import shlex
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from pytest_harbor import limits
from pytest_harbor.environments.container import Container
from pytest_harbor.environments.deadline import within
from pytest_harbor.errors import EngineError, HarborError
from pytest_harbor.gateway.faults import NoRelayError, RelayError
from pytest_harbor.text import printable

_HEADER = struct.Struct(">cLL")
_PIECE_BYTES = 65536
_START_SEC = 120
_QUIT_SEC = 5
# It runs as root, so it takes no program from PATH, where the agent's user may be able to write.
_SCRIPT = """read -r; echo "$no_proxy,$NO_PROXY"
for perl in /usr/bin/perl /usr/local/bin/perl; do
    (exec -c $perl -MFcntl -MSocket=TCP_NODELAY -e1) && exec -c $perl -e {perl} {arguments}
done
for python in /usr/{{,local/}}bin/python3 /opt/conda/bin/python3 /usr/libexec/platform-python; do
    [[ -x $python ]] && exec -c $python -I -S -c {python} {arguments}
done
echo {none}"""
_NO_INTERPRETER = "none"


class Relay:
    """Gives each connection to a protocol of `accept`, on `loop`, from when it is made."""

    def __init__(
        self,
        container: Container,
        port: int,
        loop: asyncio.AbstractEventLoop,
        accept: Callable[[], asyncio.Protocol],
        on_death: Callable[[], object],
    ) -> None:
        self._loop, self._accept, self._on_death = loop, accept, on_death
        self._connections: dict[int, _Connection] = {}
        self._outbox: SimpleQueue[tuple[bytes, _Connection | None] | None] = SimpleQueue()
        self._is_closed = False
        self._pipe = container.open_pipe(_script(port))
        self._input = io.BufferedReader(self._pipe, _PIECE_BYTES)
        try:
            #: The container's own list of the hosts that bypass a proxy.
            self.no_proxy = within(_START_SEC, self._greet, EngineError("the relay did not start"))
        except BaseException:
            self._pipe.hang_up()
            raise
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        threading.Thread(target=self._write, daemon=True).start()

    def close(self) -> None:
        """End the script, and wait until its process is gone."""
        self._is_closed = True
        self.send(b"Q", 0)
        self._reader.join(_QUIT_SEC)
        self._pipe.hang_up()
        self._loop.call_soon_threadsafe(self._drop_all)

    def send(
        self, kind: bytes, number: int, data: bytes = b"", sender: "_Connection | None" = None
    ) -> None:
        self._outbox.put((_HEADER.pack(kind, number, len(data)) + data, sender))

    def forget(self, number: int) -> None:
        del self._connections[number]

    def _greet(self) -> str:
        self._pipe.send(b"\n")
        no_proxy, state = (self._input.readline(4096).decode(errors="replace") for _ in range(2))
        if state.strip() == _NO_INTERPRETER:
            error = NoRelayError(
                "on this provider, the model gateway needs perl or python3 in the image. Add one,"
                " or put the key into the container with --harbor-no-gateway."
            )
            error.no_proxy = no_proxy.strip()
            raise error
        if state != "ready\n":
            why = printable(state).strip() or "it ended"
            raise RelayError(f"the model gateway's relay did not start in the container: {why}")
        return no_proxy.strip()

    def _read(self) -> None:
        with suppress(HarborError):
            while len(header := self._input.read(_HEADER.size)) == _HEADER.size:
                kind, number, size = _HEADER.unpack(header)
                if size > _PIECE_BYTES:  # Root in the container can write to the stream too.
                    break
                delivery = self._deliver(kind, number, self._input.read(size))
                asyncio.run_coroutine_threadsafe(delivery, self._loop).result()
        self._outbox.put(None)
        if not self._is_closed:
            self._pipe.hang_up()
            self._loop.call_soon_threadsafe(self._drop_all)
            self._on_death()

    async def _deliver(self, kind: bytes, number: int, data: bytes) -> None:
        connection = self._connections.get(number)
        if connection is None:
            if kind == b"O" and len(self._connections) < limits.MODEL_CONNECTIONS:
                self._connections[number] = _Connection(self, number, self._accept())
        elif kind == b"D":
            await connection.receive(data)
        else:
            connection.close()

    def _write(self) -> None:
        with suppress(HarborError):  # The reader notices it too.
            while first := self._outbox.get():
                batch = [first, *(self._outbox.get() for _ in range(self._outbox.qsize()))]
                self._pipe.send(b"".join(each[0] for each in batch if each))
                for frame, sender in filter(None, batch):
                    if sender:
                        self._loop.call_soon_threadsafe(sender.note_sent, len(frame) - _HEADER.size)
                if None in batch:
                    return

    def _drop_all(self) -> None:
        for connection in list(self._connections.values()):
            connection.close()


class _Connection(asyncio.Transport):
    """Presents one relayed connection as asyncio presents a socket, with flow control."""

    def __init__(self, relay: Relay, number: int, protocol: asyncio.Protocol) -> None:
        super().__init__()
        self._relay, self._number, self._protocol = relay, number, protocol
        self._unsent = 0
        self._is_closing = False
        self._may_read = asyncio.Event()
        self._may_read.set()
        protocol.connection_made(self)

    async def receive(self, data: bytes) -> None:
        await self._may_read.wait()
        if not self._is_closing:
            self._protocol.data_received(data)

    def write(self, data: Any) -> None:
        if data and not self._is_closing:
            self._relay.send(b"D", self._number, bytes(data), self)
            self._add_unsent(len(data))

    def note_sent(self, size: int) -> None:
        if not self._is_closing:
            self._add_unsent(-size)

    def _add_unsent(self, change: int) -> None:
        was_full = self._unsent > _PIECE_BYTES
        self._unsent += change
        if was_full != (self._unsent > _PIECE_BYTES):
            self._protocol.resume_writing() if was_full else self._protocol.pause_writing()

    def pause_reading(self) -> None:
        self._may_read.clear()

    def resume_reading(self) -> None:
        self._may_read.set()

    def is_closing(self) -> bool:
        return self._is_closing

    def close(self) -> None:
        if not self._is_closing:
            self._is_closing = True
            self._may_read.set()
            self._relay.send(b"C", self._number)
            self._relay.forget(self._number)
            asyncio.get_running_loop().call_soon(self._protocol.connection_lost, None)

    abort = close


def _script(port: int) -> str:
    here = Path(__file__).parent
    return _SCRIPT.format(
        perl=shlex.quote((here / "relay.pl").read_text()),
        python=shlex.quote((here / "relay.py.in").read_text()),
        arguments=f"{port} {limits.MODEL_CONNECTIONS}",
        none=_NO_INTERPRETER,
    )
