"""What Claude Code and Codex share: a program from npm that prints its events as JSON lines."""

import os
import shlex
import uuid
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar
from urllib.parse import urlsplit

from pytest_harbor.agents import npm
from pytest_harbor.agents.base import Agent
from pytest_harbor.agents.config import AgentConfig
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.agents.logs import steps, verdict
from pytest_harbor.agents.logs.events import Event
from pytest_harbor.agents.output import end_of
from pytest_harbor.agents.session import Session
from pytest_harbor.environments.base import AGENT_LOGS, Environment, Host
from pytest_harbor.environments.container import Command
from pytest_harbor.environments.packing import Parcel
from pytest_harbor.environments.tools import Tool
from pytest_harbor.errors import ConfigError, TaskError
from pytest_harbor.results.trajectory import Trajectory, TrajectoryAgent
from pytest_harbor.tasks.network import allowed_host


@dataclass(frozen=True)
class Launch:
    #: The first is relative to the build's folder.
    arguments: list[str]
    env: dict[str, str]
    #: By name, for the program's home folder.
    files: dict[str, str]
    #: Shell commands to run first.
    preparation: tuple[str, ...] = ()


class ProgramAgent(Agent):
    program: ClassVar[str]
    package: ClassVar[str]
    provider: ClassVar[str]
    #: Variables, of which one must be set.
    keys: ClassVar[tuple[str, ...]]
    url_variable: ClassVar[str]
    default_url: ClassVar[str]

    _folder: str
    _home: str
    _session: Session | None = None

    def __init__(self, config: AgentConfig, host: Host) -> None:
        super().__init__(config, host)
        self._credentials()  # From now on they are masked, in the logs of builds too.

    @abstractmethod
    def build_for(self, processor: str, libc: str) -> str: ...

    @abstractmethod
    def fetch(self, build: str, scratch: Path) -> Path: ...

    @abstractmethod
    def launch(self, home: str, context: AgentContext) -> Launch: ...

    @abstractmethod
    def read(self, line: bytes) -> Iterator[Event]: ...

    @cached_property
    def version(self) -> str:
        return npm.resolve(self.package, self.config.version or "latest", self.program, self.host)

    @property
    def tools(self) -> tuple[Tool, ...]:
        return (Tool(f"{self.program}-{self.version}", self.build_for, self.fetch),)

    @property
    def url(self) -> str:
        return self._variable(self.url_variable) or self.default_url

    @property
    def bare_model(self) -> str | None:
        return self.model and self.model.removeprefix(f"{self.provider}/")

    @property
    def allowed_hosts(self) -> list[str]:
        with suppress(ValueError):
            if (parts := urlsplit(self.url)).scheme in ("http", "https"):
                return [*self.config.allowed_hosts, allowed_host(parts.hostname or "")]
        raise ConfigError(f"{self.url_variable} must be a URL such as {self.default_url}")

    def check(self) -> None:
        if not self._credentials():
            raise ConfigError(f"{self.name} needs a key: set {' or '.join(self.keys)}")
        if "/" in (self.bare_model or "") and self.url == self.default_url:
            raise ConfigError(
                f"{self.program} runs {self.provider}/ models, not {self.model}. For another"
                f" provider's, set {self.url_variable} to a gateway."
            )
        _ = self.allowed_hosts, self.version

    def setup(self, environment: Environment, context: AgentContext) -> None:
        self._folder = environment.install(*self.tools)

    def run(self, instruction: str, environment: Environment, context: AgentContext) -> None:
        self._session = None
        stderr = f"{AGENT_LOGS}/{self.program}-stderr.txt"
        command = self._command(instruction, environment, context, stderr)
        self._session = session = Session(self.read, context, f"{self.program}.txt")
        code = session.run(environment, command)
        complaints = end_of(environment, stderr) if code else ""
        if error := self.error_at_exit(session.events, code, complaints):
            raise error

    def error_at_exit(self, log: list[Event], code: int, stderr: str) -> Exception | None:
        return verdict.at_exit(log, code, self.name, stderr)

    def at_timeout(self, environment: Environment) -> None:
        if self._session and (fault := verdict.at_timeout(self._session.events)):
            raise fault

    def trajectory(self, context: AgentContext) -> Trajectory | None:
        agent = TrajectoryAgent(name=self.program, version=self.version, model_name=self.model)
        return steps.trajectory(self.log(context), context.instruction, agent)

    def log(self, context: AgentContext) -> list[Event]:
        return self._session.events if self._session else []

    def _command(
        self, instruction: str, environment: Environment, context: AgentContext, stderr: str
    ) -> Command:
        # Each step gets a new home, outside the logs, since the programs keep keys in theirs.
        self._home = home = f"/installed-agent/home-{uuid.uuid4().hex[:8]}"
        launch = self.launch(home, context)
        parcel = Parcel()
        parcel.add_folder(home, 0o777)
        parcel.add_folder(f"{home}/skills", 0o777)
        for name, text in {"instruction.md": instruction, **launch.files}.items():
            parcel.add_bytes(f"{home}/{name}", text.encode())
        environment.deliver(parcel)
        script = [f"exec < {home}/instruction.md 2> {stderr}", f"echo $$ > {home}/pid"]
        if context.skills_dir:
            if environment.exec(f"test -d {shlex.quote(context.skills_dir)}").return_code:
                raise TaskError(
                    f"{context.task.config_file}: skills_dir {context.skills_dir} is not in the"
                    " container. Copy the skills there in the Dockerfile, or remove the key."
                )
            script.append(f"cp -RL {shlex.quote(context.skills_dir)}/* {home}/skills")
        script += [*launch.preparation, f"exec {self._folder}/{shlex.join(launch.arguments)}"]
        return Command("\n".join(script), None, launch.env | self._credentials(), None)

    def _credentials(self) -> dict[str, str]:
        """A variant that has a key of its own gets none of the host's."""
        names = [name for name in self.keys if name in self.config.env] or self.keys
        return {name: value for name in names if (value := self._variable(name))}

    def _variable(self, name: str) -> str:
        value = self.config.env.get(name, os.environ.get(name, "")).strip()
        if name in self.keys or value != self.default_url:
            self.host.variables.secrets.add(name, value)
        return value
