"""Runs a command from a Python or npm package, whatever the image has installed."""

from functools import cached_property
from pathlib import Path

from pytest_harbor.agents.command import CommandAgent
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.agents.packaged.building import Layers, Resolved, cached, digest
from pytest_harbor.agents.packaged.node import NpmPackage
from pytest_harbor.agents.packaged.python import PythonPackage
from pytest_harbor.environments.base import Environment
from pytest_harbor.environments.tools import Tool, look_in
from pytest_harbor.errors import ConfigError, HarborError


class PackagedAgent(CommandAgent):
    """Mounts the package of a variant's `python` or `npm`, and runs its `command`."""

    _prelude = ""

    @property
    def script(self) -> str:
        return self._prelude + super().script

    @cached_property
    def _layers(self) -> Layers:
        """Return the layers. The first process to ask decides for the job, whatever is edited."""
        config = self.config
        package = PythonPackage(self.host) if config.python else NpmPackage(self.host)

        def resolve(folder: Path) -> None:
            resolved = package.resolve(config.python or config.npm or "", config.runtime)
            resolved.write(folder / "resolved.json")

        key = digest(self.host.job_id, config.python, config.npm, config.runtime)
        try:
            return package.layers(Resolved.read(cached(f"job-{key}", resolve) / "resolved.json"))
        except HarborError as error:
            raise ConfigError(f"the agent {self.name} cannot be built: {error}") from None

    @property
    def tools(self) -> tuple[Tool, ...]:
        return (self._layers.runtime, self._layers.dependencies, self._layers.own_code)

    @property
    def inputs(self) -> dict[str, object]:
        return super().inputs | {"the agent's package": [tool.name for tool in self.tools]}

    def check(self) -> None:
        super().check()
        _ = self._layers

    def setup(self, environment: Environment, context: AgentContext) -> None:
        super().setup(environment, context)
        builds = look_in(environment, self.tools)
        for tool, (_, is_present) in builds.items():
            if not is_present:
                environment.install(tool)
        own_code = self._layers.own_code
        folder = f"{own_code.folder}/{builds[own_code][0]}"
        names = ("python", "python3") if self.config.python else ("node",)
        # Unlike PATH, bash's table of commands is not passed on to what the agent starts.
        hashes = "".join(f"hash -p {folder}/interpreters/{name} {name}; " for name in names)
        self._prelude = f"PATH={folder}/bin:$PATH; {hashes}"
