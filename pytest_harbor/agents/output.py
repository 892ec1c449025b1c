"""Reads what a program prints in its container, while it runs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from pytest_harbor import limits
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.environments.container import Command, Container
from pytest_harbor.errors import HarborError

_POLL_SEC = 0.5


class Lines:
    """Cuts chunks into lines. Of an endless line only the start is kept."""

    def __init__(self, on_line: Callable[[bytes], object]) -> None:
        self._on_line = on_line
        self._open = bytearray()

    def add(self, chunk: bytes) -> None:
        *ended, rest = chunk.split(b"\n")
        for piece in ended:
            self._open += piece
            self.end()
        self._open += rest
        del self._open[limits.LOG_BYTES :]

    def end(self) -> None:
        line, self._open = bytes(self._open), bytearray()
        if line:
            self._on_line(line)


def end_of(container: Container, path: str) -> str:
    """Return the end of a log file."""
    return container.exec(f"tail -c 65536 {path}", cwd="/").stdout


@contextmanager
def following(container: Container, context: AgentContext, path: str) -> Iterator[None]:
    """Under --harbor-stream, show the lines that are added to a file."""
    if context.stream is None:
        yield
        return
    over = threading.Event()

    def chunks() -> Iterator[bytes]:
        seen, is_last = 0, False
        while not is_last:
            is_last = over.wait(_POLL_SEC)
            new = bytearray()
            script = f"tail -c +{seen + 1} {path} | head -c {limits.MIB}"
            container.run_command(Command(script, "/", {}, None), new.extend, len)
            seen += len(new)
            yield bytes(new)

    def show() -> None:
        lines = Lines(lambda line: context.show(line.decode(errors="replace")))
        with suppress(HarborError):  # The trial itself reports a timeout or a dead container.
            for chunk in container.secrets.mask_stream(chunks()):
                lines.add(chunk)
        lines.end()

    thread = threading.Thread(target=show, daemon=True)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()
