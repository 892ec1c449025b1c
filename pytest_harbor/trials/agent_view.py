"""The environment as an agent sees it."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import IO

from pytest_harbor.environments import processes
from pytest_harbor.environments.base import Environment
from pytest_harbor.environments.container import Command, Container, Sink
from pytest_harbor.environments.tools import Tool
from pytest_harbor.errors import AgentTimeoutError, ContainerDiedError
from pytest_harbor.tasks.config import MAIN_SERVICE
from pytest_harbor.tasks.network import NetworkPolicy

_KILL_PATIENCE_SEC = 10


class AgentView(Environment):
    """Runs commands as the agent's user and marks them, so that they can all be found again.

    An agent's Python code cannot be killed, so at its timeout this door is shut instead.
    """

    def __init__(self, inner: Environment, user: str | None, env: Mapping[str, str]) -> None:
        self.spec = inner.spec
        self.secrets = inner.secrets
        self.user = user
        self._inner = inner
        self._env = env
        self._changed = threading.Condition()
        self._calls = 0
        self._shut = False

    def shut(self) -> None:
        with self._changed:
            self._shut = True

    def kill_agent(self) -> None:
        """Shut the door, and kill every process that came through it."""
        self.shut()
        give_up = time.monotonic() + _KILL_PATIENCE_SEC
        while time.monotonic() < give_up:
            # A call that is under way may start its process only after we have looked.
            was_quiet = not self._calls
            if self._inner.kill_marked(processes.OF_AGENT, self.user) and was_quiet:
                return
            with self._changed:
                self._changed.wait_for(lambda: not self._calls, timeout=0.5)
        raise ContainerDiedError("the agent's processes could not be stopped at its timeout")

    @contextmanager
    def _call(self) -> Iterator[None]:
        with self._changed:
            if self._shut:
                raise AgentTimeoutError("the agent's turn is over")
            self._calls += 1
        try:
            yield
        finally:
            with self._changed:
                self._calls -= 1
                self._changed.notify_all()

    @property
    def workdir(self) -> str:
        return self._inner.workdir

    def run_command(self, command: Command, stdout: Sink, stderr: Sink) -> int:
        script = processes.AS_AGENT + command.script
        own = Command(script, command.cwd, {**command.env, **self._env}, command.user or self.user)
        with self._call():
            return self._inner.run_command(own, stdout, stderr)

    def put_archive(self, archive: IO[bytes]) -> None:
        with self._call():
            self._inner.put_archive(archive)

    def get_archive(self, path: str) -> AbstractContextManager[IO[bytes]]:
        with self._call():
            return self._inner.get_archive(path)

    def install(self, tool: Tool) -> str:
        with self._call():
            return self._inner.install(tool)

    def service(self, name: str) -> Container:
        return self if name == MAIN_SERVICE else self._refuse()

    def start(self) -> None:
        self._refuse()

    def stop(self) -> None:
        self._refuse()

    def set_network(self, policy: NetworkPolicy) -> None:
        self._refuse()

    def _refuse(self) -> Container:
        raise PermissionError("an agent may only run commands and copy files in its container")
