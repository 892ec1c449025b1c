"""Follows one run of a program that prints events."""

import threading
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import IO

from pytest_harbor import limits
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.agents.logs import events, verdict
from pytest_harbor.agents.logs.events import Event
from pytest_harbor.agents.output import Lines
from pytest_harbor.environments.container import Command, Container
from pytest_harbor.masking import SECRETS


class ProgramRun:
    """Takes the output straight to the host, since a file in the container could be rewritten."""

    def __init__(
        self, read: Callable[[bytes], Iterable[Event]], context: AgentContext, file_name: str
    ) -> None:
        self.has_ended = threading.Event()
        self._read = read
        self._context = context
        self._path = context.logs_dir / file_name
        self._servers = [server.name for server in context.mcp_servers]
        self._endings: SimpleQueue[int | Exception] = SimpleQueue()
        self._size = 0
        self._events: list[Event] = []
        self._beyond_limit: dict[type, Event] = {}
        self._shown_calls: set[str] = set()
        self._has_replied = False

    @property
    def events(self) -> list[Event]:
        return [*self._events, *self._beyond_limit.values()]

    @property
    def is_cut(self) -> bool:
        return self._size > limits.LOG_BYTES

    def run(self, container: Container, command: Command) -> int:
        """Return the exit code. A fault is raised as soon as it shows, while the program runs."""
        threading.Thread(target=self._listen, args=(container, command), daemon=True).start()
        if isinstance(ending := self._endings.get(), Exception):
            raise ending
        return ending

    def _listen(self, container: Container, command: Command) -> None:
        try:
            with open(self._path, "wb", buffering=0) as file:
                lines = Lines(lambda line: self._take(line, file))
                code = container.run_command(command, lines.add, len)
                lines.end()
            self._endings.put(code)
        except Exception as error:
            self._endings.put(error)
        finally:
            self.has_ended.set()

    def _take(self, line: bytes, file: IO[bytes]) -> None:
        self._size += len(line)
        if self.is_cut:
            self._take_only_ending(line)
            return
        file.write(SECRETS.mask_bytes(line) + b"\n")
        for event in self._read(line):
            self._events.append(event)
            self._show(event)
            self._has_replied |= verdict.is_from_model(event)
            if not self._has_replied and (fault := verdict.before_reply(event, self._servers)):
                self._endings.put(fault)

    def _take_only_ending(self, line: bytes) -> None:
        """Keep only the last event of each kind, so that endless output cannot fill memory."""
        for event in self._read(line):
            if isinstance(event, events.Spent | events.Failed | events.Ended):
                self._beyond_limit.pop(type(event), None)
                self._beyond_limit[type(event)] = event

    def _show(self, event: Event) -> None:
        match event:
            case events.Said(is_reasoning=False):
                self._context.show(event.text)
            case events.Called() if event.call_id not in self._shown_calls:
                self._shown_calls.add(event.call_id)
                self._context.show_call(event.tool, event.arguments)
            case events.Returned():
                self._context.show_result(event.content)
            case events.Failed():
                self._context.show(f"! {event.message}")
