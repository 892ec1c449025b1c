"""Decides what the engine can run, and how."""

from functools import cached_property
from typing import TYPE_CHECKING

from pytest_harbor.context import RunContext
from pytest_harbor.environments.base import Environment, Provider
from pytest_harbor.environments.docker.engine import Engine
from pytest_harbor.environments.docker.environment import DockerEnvironment
from pytest_harbor.environments.docker.images import Images, main_source
from pytest_harbor.environments.docker.networks import Networks
from pytest_harbor.environments.docker.reaper import Reaper
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.errors import CannotRunError, ConfigError

if TYPE_CHECKING:
    from pytest_harbor.environments.docker.compose.project import Projects
    from pytest_harbor.environments.docker.guard import Firewall


class DockerProvider(Provider):
    def __init__(self, host: RunContext) -> None:
        super().__init__(host)
        if unknown := sorted(host.settings.env_options.keys() - {"subnets"}):
            raise ConfigError(
                f"the docker provider has no --harbor-env-option {unknown[0]}, only subnets"
            )
        self.engine = Engine()
        self.images = Images(self.engine, host)
        self.networks = Networks(self.engine, host)

    @cached_property
    def reaper(self) -> Reaper:
        return Reaper()

    @cached_property
    def firewall(self) -> "Firewall":
        from pytest_harbor.environments.docker.guard import Firewall

        return Firewall()

    @cached_property
    def projects(self) -> "Projects":
        from pytest_harbor.environments.docker.compose.project import Projects

        return Projects(self.engine, self.host)

    def prepare(self) -> list[str]:
        return self.engine.prepare()

    def check(self) -> None:
        self.engine.check()

    def create(self, spec: EnvironmentSpec) -> Environment:
        self._require_hardware(spec)
        if spec.compose_file:
            from pytest_harbor.environments.docker.compose.environment import ComposeEnvironment

            return ComposeEnvironment(self, spec)
        return DockerEnvironment(self, spec)

    def image_identity(self, spec: EnvironmentSpec) -> str:
        self._require_hardware(spec)
        if spec.compose_file:
            return self.projects.get(spec).builds.identity(self.images, spec.start_timeout_sec)
        source = main_source(spec)
        assert source is not None
        return self.images.identity(source, spec.start_timeout_sec)

    def usable_cpus(self, wanted: float | None) -> float | None:
        """The engine refuses a limit above its own count, which would limit nothing anyway."""
        return min(wanted, self.engine.info["NCPU"]) if wanted and wanted > 1 else wanted

    def _require_hardware(self, spec: EnvironmentSpec) -> None:
        table = spec.table
        if table.os == "windows":
            raise CannotRunError("the task needs Windows containers; only Linux ones are run")
        if table.tpu:
            raise CannotRunError(f"the task needs a {table.tpu.type} TPU, which Docker cannot give")
        if table.gpus and "nvidia" not in self.engine.info["Runtimes"]:
            raise CannotRunError(
                "the task needs a GPU, and the engine has no nvidia runtime;"
                " NVIDIA's Container Toolkit adds it, with `nvidia-ctk runtime configure`"
            )
