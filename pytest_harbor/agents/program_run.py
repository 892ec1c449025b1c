"""Follows one run of a program that prints events."""

import threading
from collections.abc import Callable, Iterable
from queue import SimpleQueue
from typing import IO

from pytest_harbor import limits
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.agents.faults import AgentCommandError, McpServerError
from pytest_harbor.agents.logs import events
from pytest_harbor.agents.logs.events import Event
from pytest_harbor.agents.output import Lines
from pytest_harbor.environments.container import Command, Container
from pytest_harbor.errors import NonZeroAgentExitCodeError
from pytest_harbor.gateway.faults import ApiError
from pytest_harbor.masking import SECRETS
from pytest_harbor.text import tail


class ProgramRun:
    """Takes the output straight to the host, since a file in the container could be rewritten."""

    def __init__(
        self, read: Callable[[bytes], Iterable[Event]], context: AgentContext, file_name: str
    ) -> None:
        self.events: list[Event] = []
        self._read = read
        self._context = context
        self._path = context.logs_dir / file_name
        self._servers = [server.name for server in context.mcp_servers]
        self._endings: SimpleQueue[int | Exception] = SimpleQueue()
        self._size = 0
        self._shown_calls: set[str] = set()
        self._last: Event | None = None

    @property
    def is_cut(self) -> bool:
        return self._size > limits.LOG_BYTES

    def run(self, container: Container, command: Command) -> int:
        """Return the exit code. A fault is raised as soon as it shows, while the program runs."""
        threading.Thread(target=self._listen, args=(container, command), daemon=True).start()
        if isinstance(ending := self._endings.get(), Exception):
            raise ending
        return ending

    def error_at_exit(self, name: str, code: int, stderr: str) -> Exception | None:
        """Return what the program's end means, unless the gateway knows of a fault."""
        last, stderr = self._last, tail(stderr.encode(), lines=10)
        if not any(isinstance(event, events.Started) for event in self.events):
            return AgentCommandError(f"{name} did not start (exit code {code}):\n{stderr}")
        if code == 0:
            return None
        why = f": {last.message}" if isinstance(last, events.Failed | events.Ended) else ""
        message = f"{name} exited with code {code}{why.removesuffix(': ')}\n{stderr}"
        if isinstance(last, events.Failed) and not self._context.has_called_model:
            return ApiError(message)  # Its cause is unknown, and so no reason for a score.
        return NonZeroAgentExitCodeError(message)

    def _listen(self, container: Container, command: Command) -> None:
        try:
            with open(self._path, "wb", buffering=0) as file:
                lines = Lines(lambda line: self._take(line, file))
                code = container.run_command(command, lines.add, len)
                lines.end()
            self._endings.put(code)
        except Exception as error:
            self._endings.put(error)

    def _take(self, line: bytes, file: IO[bytes]) -> None:
        self._size += len(line)
        if not self.is_cut:
            file.write(SECRETS.mask_bytes(line) + b"\n")
        for event in self._read(line):
            self._last = event
            if not self.is_cut:  # Or endless output would fill memory.
                self.events.append(event)
                self._show(event)
            # Later lines may be those of a tool, which can write into the program's output.
            if isinstance(event, events.Started) and len(self.events) == 1:
                for name in sorted(set(self._servers) & set(event.unconnected_servers)):
                    hint = "check its url or command"
                    error = McpServerError(f"the MCP server {name!r} did not connect; {hint}")
                    self._endings.put(error)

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
