"""Runs a program from npm that prints its events as JSON lines, as Claude Code and Codex do."""

import shlex
import uuid
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar

from pytest_harbor.agents import npm
from pytest_harbor.agents.base import Agent
from pytest_harbor.agents.config import AgentConfig
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.agents.endpoint import Endpoint, Vendor, without_credentials
from pytest_harbor.agents.logs import steps, verdict
from pytest_harbor.agents.logs.events import Event
from pytest_harbor.agents.output import end_of
from pytest_harbor.agents.program_run import ProgramRun
from pytest_harbor.context import RunContext
from pytest_harbor.environments.base import AGENT_LOGS, Environment
from pytest_harbor.environments.container import Command
from pytest_harbor.environments.packing import Archive
from pytest_harbor.environments.tools import Tool
from pytest_harbor.errors import ConfigError, TaskError
from pytest_harbor.results.trajectory import STEPS_ARE_MISSING, Trajectory, TrajectoryAgent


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
    vendor: ClassVar[Vendor]

    _folder: str
    _home: str
    _run: ProgramRun | None = None

    def __init__(self, config: AgentConfig, host: RunContext) -> None:
        super().__init__(config, host)
        # This early, so that its keys are masked in the logs of builds too.
        self.endpoint = Endpoint(self.vendor, config.env)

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
    def inputs(self) -> dict[str, object]:
        return {"the model endpoint": without_credentials(self.endpoint.url)}

    @property
    def bare_model(self) -> str | None:
        return self.model and self.model.removeprefix(f"{self.vendor.name}/")

    @property
    def allowed_hosts(self) -> list[str]:
        return [*self.config.allowed_hosts, self.endpoint.host]

    def check(self) -> None:
        if not self.endpoint.keys:
            raise ConfigError(f"{self.name} needs a key: set {' or '.join(self.vendor.keys)}")
        if "/" in (self.bare_model or "") and not self.endpoint.is_gateway:
            raise ConfigError(
                f"{self.program} runs {self.vendor.name}/ models, not {self.model}. For another"
                f" provider's, set {self.vendor.url_variable} to a gateway."
            )
        _ = self.version

    def setup(self, environment: Environment, context: AgentContext) -> None:
        self._folder = environment.install(*self.tools)

    def run(self, instruction: str, environment: Environment, context: AgentContext) -> None:
        self._run = None
        stderr = f"{AGENT_LOGS}/{self.program}-stderr.txt"
        command = self._command(instruction, environment, context, stderr)
        self._run = run = ProgramRun(self.read, context, f"{self.program}.txt")
        with self.endpoint.explaining_faults():
            code = run.run(environment, command)
            complaints = end_of(environment, stderr) if code else ""
            if error := self.error_at_exit(run.events, code, complaints):
                raise error

    def error_at_exit(self, log: list[Event], code: int, stderr: str) -> Exception | None:
        return verdict.at_exit(log, code, self.name, stderr)

    def at_timeout(self, environment: Environment) -> None:
        with self.endpoint.explaining_faults():
            if self._run and (fault := verdict.at_timeout(self._run.events)):
                raise fault

    def trajectory(self, context: AgentContext) -> Trajectory | None:
        agent = TrajectoryAgent(name=self.program, version=self.version, model_name=self.model)
        trajectory = steps.trajectory(self.log(context), context.instruction, agent)
        if self._run and self._run.is_cut:
            trajectory.extra = STEPS_ARE_MISSING
        return trajectory

    def log(self, context: AgentContext) -> list[Event]:
        return self._run.events if self._run else []

    def _command(
        self, instruction: str, environment: Environment, context: AgentContext, stderr: str
    ) -> Command:
        # Each step gets a new home, outside the logs, since the programs keep keys in theirs.
        self._home = home = f"/installed-agent/home-{uuid.uuid4().hex[:8]}"
        launch = self.launch(home, context)
        archive = Archive()
        archive.add_folder(home, 0o777)
        archive.add_folder(f"{home}/skills", 0o777)
        for name, text in {"instruction.md": instruction, **launch.files}.items():
            archive.add_bytes(f"{home}/{name}", text.encode())
        environment.upload(archive)
        script = [f"exec < {home}/instruction.md 2> {stderr}", f"echo $$ > {home}/pid"]
        script += launch.preparation
        if context.skills_dir:
            if environment.exec(f"test -d {shlex.quote(context.skills_dir)}").return_code:
                raise TaskError(
                    f"{context.task.config_file}: skills_dir {context.skills_dir} is not in the"
                    " container. Copy the skills there in the Dockerfile, or remove the key."
                )
            script.append(f"cp -RL {shlex.quote(context.skills_dir)}/* {home}/skills")
        script.append(f"exec {self._folder}/{shlex.join(launch.arguments)}")
        return Command("\n".join(script), None, launch.env | self.endpoint.keys, None)
