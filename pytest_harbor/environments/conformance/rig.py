"""Starts environments of small tasks on the provider under test."""

import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from types import ModuleType

from pytest_harbor.context import HostVariables, RunContext
from pytest_harbor.environments.base import Environment, load_provider
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.settings import Settings
from pytest_harbor.tasks.network import NetworkPolicy
from pytest_harbor.tasks.task import Task

SECRET = "made-up-7f3a9c1e5b"


class Rig(ExitStack):
    """Stops all its environments on exit.

    `env` and `options` are as for `--harbor-env` and `--harbor-env-option`. `image` is Debian,
    or like it. `own_address` is an address of this machine that a container can reach.
    """

    def __init__(
        self,
        folder: Path,
        env: str,
        options: Mapping[str, str] | None = None,
        *,
        image: str = "debian:bookworm-slim",
        own_address: str | None = None,
    ) -> None:
        super().__init__()
        self._folder = folder
        self.image = image
        self.own_address = own_address
        settings = Settings(root=folder, env=env, env_options=dict(options or {}))
        variables = HostVariables(())
        variables.secrets.add("KEY", SECRET)
        self.provider = load_provider(RunContext(settings, variables, uuid.uuid4().hex, print))
        self.provider.check()

    @cached_property
    def env(self) -> Environment:
        """Start the environment that is shared by the checks that leave it usable."""
        dockerfile = "ENV FROM_IMAGE=image\nWORKDIR /app\nRUN useradd -u 1234 guest"
        return self.start(self.spec('env = { FROM_TASK = "a $b" }', dockerfile))

    def spec(
        self, table: str = "", dockerfile: str | None = None, *policies: NetworkPolicy
    ) -> EnvironmentSpec:
        """Write a task. `table` continues [environment], and `dockerfile` a FROM line."""
        folder = self.scratch() / "conformance"
        (folder / "environment").mkdir(parents=True)
        if dockerfile is None:
            table = f'docker_image = "{self.image}"\n{table}'
        else:
            (folder / "environment/Dockerfile").write_text(
                f"FROM {self.image}\n{dockerfile}\n", encoding="utf-8"
            )
        (folder / "task.toml").write_text(f"[environment]\n{table}\n", encoding="utf-8")
        task, host = Task.load(folder), self.provider.host
        assert task.load_error is None, task.load_error
        return EnvironmentSpec.of(task, task.environment, policies, host.settings, host.variables)

    def start(self, spec: EnvironmentSpec) -> Environment:
        env = self.provider.create(spec)
        self.callback(env.stop)
        env.start()
        return env

    def scratch(self) -> Path:
        """Make a new folder on the host."""
        return Path(tempfile.mkdtemp(dir=self._folder))

    def remote(self) -> str:
        """Return a path in a container that does not exist yet."""
        return f"/tmp/{uuid.uuid4().hex[:12]}"


def checks_in(*modules: ModuleType) -> list[Callable[[Rig], None]]:
    names = (pair for module in modules for pair in vars(module).items())
    return [function for name, function in names if name.startswith("check_")]


def output(env: Environment, command: str, user: str | None = None) -> str:
    done = env.exec(command, user=user, timeout_sec=120)
    assert done.return_code == 0, done
    return done.stdout.strip()


@contextmanager
def raises(expected: type[Exception]) -> Iterator[None]:
    try:
        yield
    except expected:
        return
    raise AssertionError(f"{expected.__name__} was not raised")
