"""Runs any of Harbor's providers as one of ours."""

import asyncio
import json
import os
import re
import shlex
import tempfile
import uuid
from pathlib import Path
from typing import Any

from harbor.environments.base import BaseEnvironment, SandboxBuildFailedError
from harbor.environments.factory import EnvironmentFactory
from harbor.models.environment_type import EnvironmentType
from harbor.models.trial.paths import TrialPaths

from pytest_harbor.bridge import PREFIX, faults, translation
from pytest_harbor.bridge.container import HarborContainer
from pytest_harbor.bridge.loop import Loop
from pytest_harbor.context import RunContext
from pytest_harbor.environments.base import Environment, Provider
from pytest_harbor.environments.container import ROOT, Command, Container, Sink
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.errors import (
    BuildError,
    CannotRunError,
    ConfigError,
    ContainerDiedError,
    EngineError,
    EnvironmentStartTimeoutError,
    TaskError,
)
from pytest_harbor.masking import SECRETS
from pytest_harbor.tasks import files
from pytest_harbor.tasks.config import MAIN_SERVICE
from pytest_harbor.tasks.network import NetworkPolicy
from pytest_harbor.text import tail

_ENTRYPOINT = re.compile(rb"^\s*ENTRYPOINT\s", re.IGNORECASE | re.MULTILINE)
# Harbor's Docker and Podman providers have no error class for this.
_FAILED_BUILD = " build. Return code: "
_NO_USER = 67


class HarborProvider(Provider):
    def __init__(self, host: RunContext) -> None:
        super().__init__(host)
        self.name = host.settings.env
        self.options = {key: _value(text) for key, text in host.settings.env_options.items()}
        SECRETS.add_keys(os.environ, self.options)
        name = self.name.removeprefix(PREFIX)
        if ":" not in name and name not in (known := EnvironmentFactory.registered_names()):
            raise ConfigError(f"Harbor has no provider {name!r}. After {PREFIX} put one of {known}")
        kind, path = (None, name) if ":" in name else (EnvironmentType(name), None)
        with faults.as_config_error(f"--harbor-env={self.name}"):
            self._class = EnvironmentFactory.get_environment_class(kind, path)
        self.loop = Loop()

    def check(self) -> None:
        with faults.as_config_error(f"--harbor-env={self.name}"):
            self._class.preflight(kwargs=self.options)

    def create(self, spec: EnvironmentSpec) -> Environment:
        if spec.table.os == "windows":
            raise CannotRunError("the task needs Windows containers; only Linux ones are run")
        start_variables = self._start_variables(spec)
        scratch = tempfile.TemporaryDirectory(prefix="pytest-harbor-")
        try:
            remote = self.loop.run(self._construct(spec, Path(scratch.name), start_variables))
            if len(spec.policies) > 1 and not remote.capabilities.dynamic_network_policy:
                raise ValueError("its network policy differs between phases")
        except (ValueError, RuntimeError, ImportError) as error:
            scratch.cleanup()
            raise CannotRunError(f"{self.name} cannot run the task: {error}") from None
        return HarborEnvironment(self, spec, remote, scratch)

    def image_identity(self, spec: EnvironmentSpec) -> str:
        return f"{spec.table.docker_image} {files.tree_hash(spec.folder)}"

    async def _construct(
        self, spec: EnvironmentSpec, scratch: Path, variables: dict[str, str]
    ) -> BaseEnvironment:
        paths = TrialPaths(scratch)
        paths.mkdir()
        ours: dict[str, Any] = {
            "environment_dir": spec.folder,
            "environment_name": spec.task.path.name,
            "session_id": f"pytest-harbor-{uuid.uuid4().hex[:12]}",
            "trial_paths": paths,
            "task_env_config": translation.environment_config(spec.table, None),
            "persistent_env": variables,
            "network_policy": translation.network_policy(spec.table.network),
            "phase_network_policies": [translation.network_policy(p) for p in spec.policies],
            "enable_environment_dir_upload": False,
        }
        return self._class(**(self.options | ours))

    def _start_variables(self, spec: EnvironmentSpec) -> dict[str, str]:
        """Return the variables for the start, which Harbor shows to programs on the host."""
        dockerfile = spec.dockerfile.read_bytes() if spec.dockerfile else b""
        if not spec.compose_file and not (spec.env and _ENTRYPOINT.search(dockerfile)):
            return {}
        if not self.host.settings.allow_host_access:
            what = spec.compose_file or f"the variables for the ENTRYPOINT of {spec.dockerfile}"
            raise TaskError(
                f"{self.name} would run {what} unchecked, with all of the host's variables."
                " If you trust the task, add --harbor-allow-host-access."
            )
        return spec.env


class HarborEnvironment(HarborContainer, Environment):
    def __init__(
        self,
        provider: HarborProvider,
        spec: EnvironmentSpec,
        remote: BaseEnvironment,
        scratch: "tempfile.TemporaryDirectory[str]",
    ) -> None:
        super().__init__(remote, provider.loop)
        self.spec = spec
        self.variables = spec.env
        self._scratch = scratch
        self._may_exist = False

    @property
    def workdir(self) -> str:
        return self.spec.table.workdir or super().workdir

    def start(self) -> None:
        self._may_exist = True
        limit = self.spec.start_timeout_sec
        try:
            self.loop.run(asyncio.wait_for(self.remote.start(force_build=False), limit))
        except asyncio.TimeoutError:
            late = f"the environment did not start within {limit:g} s"
            raise EnvironmentStartTimeoutError(late) from None
        except Exception as error:
            said = tail(str(error).encode())
            if isinstance(error, SandboxBuildFailedError) or _FAILED_BUILD in str(error):
                raise BuildError(f"{self.spec.folder} could not be built:\n{said}") from None
            raise EngineError(f"the environment did not start:\n{said}") from None
        if self._exec("type tar base64 env head tail", None).return_code:
            raise CannotRunError("on Harbor's providers, an image needs bash, tar and coreutils")
        if self.spec.table.workdir:
            self._as_root(f"mkdir -p {shlex.quote(self.workdir)}")

    def run_command(self, command: Command, stdout: Sink, stderr: Sink) -> int:
        try:
            return super().run_command(command, stdout, stderr)
        except ContainerDiedError:
            if command.user and self._lacks_user(command.user):
                raise self.spec.missing_user(command.user) from None
            raise

    def _lacks_user(self, user: str) -> bool:
        """Ask the container, since each provider has its own words for a missing user."""
        name = user.partition(":")[0]
        script = f"id -- {shlex.quote(name)} || exit {_NO_USER}"
        return not name.isdigit() and self._exec(script, ROOT).return_code == _NO_USER

    def stop(self) -> None:
        try:
            if self._may_exist:
                self.call(self.remote.stop(delete=True))
                self._may_exist = False
        finally:
            self._scratch.cleanup()

    def set_network(self, policy: NetworkPolicy) -> None:
        self.call(self.remote.set_network_policy(translation.network_policy(policy)))

    def service(self, name: str) -> Container:
        if name == MAIN_SERVICE or not self.spec.compose_file:
            return super().service(name)
        return HarborContainer(self.remote, self.loop, name)

    def stop_main(self) -> None:
        if self.spec.compose_file:
            self.call(self.remote.stop_service(MAIN_SERVICE))
        else:
            self.stop()


def _value(text: str) -> object:
    """Read a value as Harbor reads its own KEY=VALUE options."""
    try:
        return json.loads(text)
    except ValueError:
        return {"True": True, "False": False, "None": None}.get(text, text)
