"""Runs a program from npm that prints its events as JSON lines, as Claude Code and Codex do."""

import shlex
import uuid
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import ClassVar
from urllib.parse import urlsplit

from pytest_harbor.agents import npm
from pytest_harbor.agents.base import Agent
from pytest_harbor.agents.config import AgentConfig
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.agents.logs import steps
from pytest_harbor.agents.logs.events import Event
from pytest_harbor.agents.output import end_of
from pytest_harbor.agents.program_run import ProgramRun
from pytest_harbor.context import RunContext
from pytest_harbor.environments.base import AGENT_LOGS, Environment
from pytest_harbor.environments.container import Command
from pytest_harbor.environments.packing import Archive
from pytest_harbor.environments.tools import Tool
from pytest_harbor.errors import ConfigError, TaskError
from pytest_harbor.gateway.upstreams import Upstream, Vendor
from pytest_harbor.results.trajectory import STEPS_ARE_MISSING, Trajectory, TrajectoryAgent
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
    vendor: ClassVar[Vendor]
    calls_from_container = True
    shows_its_steps = True

    _folder: str
    _run: ProgramRun | None = None

    def __init__(self, config: AgentConfig, host: RunContext) -> None:
        super().__init__(config, host)
        # This early, so that its key is masked in the logs of builds too.
        self.upstream = Upstream.of(self.vendor, config.env)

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
        return {"the model endpoint": self.upstream.address}

    @property
    def bare_model(self) -> str | None:
        return self.model and self.model.removeprefix(f"{self.vendor.name}/")

    @cached_property
    def model_upstream(self) -> Upstream | None:
        return self.upstream if self.may_use_gateway else None

    @property
    def allowed_hosts(self) -> list[str]:
        own = [] if self.may_use_gateway else [urlsplit(self.upstream.url).hostname or ""]
        return [*self.config.allowed_hosts, *map(allowed_host, own)]

    @property
    def why_cost_is_unknown(self) -> str | None:
        from pytest_harbor.gateway.replies import has_price

        if not self.may_use_gateway:
            return "only the gateway can count it"
        if self.config.prices or "/" not in (self.model or ""):  # It may be an alias.
            return None
        fix = "give a variant prices = { input = ..., output = ... }"
        is_listed = has_price(str(self.bare_model), self.upstream.url)
        return None if is_listed else f"the price list lacks {self.bare_model}; {fix}"

    def check(self) -> None:
        self.check_model()
        _ = self.version

    def check_model(self) -> None:
        upstream, vendor = self.upstream, self.vendor
        if not upstream.is_configured:
            raise ConfigError(f"{self.name} needs a key: set {' or '.join(vendor.keys)}")
        if "/" in (self.bare_model or "") and upstream.is_default and not self.host.settings.replay:
            raise ConfigError(
                f"{self.program} runs {vendor.name}/ models, not {self.model}. For another"
                f" provider's, set {vendor.url_variable} to a proxy that serves them."
            )

    def connection(self, context: AgentContext) -> dict[str, str]:
        """Return the variables that tell the program where its model is, and with which key."""
        upstream = context.upstream or self.upstream
        url, key = upstream.url, upstream.key or "none"
        if context.gateway:
            url, key = context.gateway.url_in_container(upstream), context.gateway.token(upstream)
        return {self.vendor.url_variable: url, upstream.key_variable: key}

    def setup(self, environment: Environment, context: AgentContext) -> None:
        self._folder = environment.install(*self.tools)

    def run(self, instruction: str, environment: Environment, context: AgentContext) -> None:
        self._run = None
        stderr = f"{AGENT_LOGS}/{self.program}-stderr.txt"
        command = self._command(instruction, environment, context, stderr)
        self._run = run = ProgramRun(self.read, context, f"{self.program}.txt")
        code = run.run(environment, command)
        if error := self.error_at_exit(run, code, end_of(environment, stderr) if code else ""):
            raise error

    def error_at_exit(self, run: ProgramRun, code: int, stderr: str) -> Exception | None:
        return run.error_at_exit(self.name, code, stderr)

    def trajectory(self, context: AgentContext) -> Trajectory | None:
        agent = TrajectoryAgent(name=self.program, version=self.version, model_name=self.model)
        calls = context.gateway and context.gateway.calls
        log, usage = self._run.events if self._run else [], calls.usage_by_reply if calls else {}
        trajectory = steps.trajectory(log, context.instruction, agent, usage)
        if self._run and self._run.is_cut:
            trajectory.extra = STEPS_ARE_MISSING
        return trajectory

    def _command(
        self, instruction: str, environment: Environment, context: AgentContext, stderr: str
    ) -> Command:
        # Each step gets a new home, outside the logs, since the programs keep keys in theirs.
        home = f"/installed-agent/home-{uuid.uuid4().hex[:8]}"
        launch = self.launch(home, context)
        archive = Archive()
        archive.add_folder(home, 0o777)
        archive.add_folder(f"{home}/skills", 0o777)
        for name, text in {"instruction.md": instruction, **launch.files}.items():
            archive.add_bytes(f"{home}/{name}", text.encode())
        environment.upload(archive)
        script = [f"exec < {home}/instruction.md 2> {stderr}"]
        script += launch.preparation
        if context.skills_dir:
            if environment.exec(f"test -d {shlex.quote(context.skills_dir)}").return_code:
                raise TaskError(
                    f"{context.task.config_file}: skills_dir {context.skills_dir} is not in the"
                    " container. Copy the skills there in the Dockerfile, or remove the key."
                )
            script.append(f"cp -RL {shlex.quote(context.skills_dir)}/* {home}/skills")
        script.append(f"exec {self._folder}/{shlex.join(launch.arguments)}")
        return Command("\n".join(script), None, launch.env, None)
