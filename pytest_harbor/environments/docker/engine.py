"""The connection to the engine, and the `docker` command."""

import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any

import docker
import requests
import urllib3
from docker.errors import APIError, DockerException, NotFound

from pytest_harbor.errors import ConfigError, EngineError

#: On every container, network and volume of an environment, with its name as the value.
ENVIRONMENT_LABEL = "pytest-harbor.environment"

_FAULTS = (DockerException, requests.RequestException, urllib3.exceptions.HTTPError)
_CALL_TIMEOUT_SEC = 300


@contextmanager
def engine_faults() -> Iterator[None]:
    try:
        yield
    except APIError as error:
        raise EngineError(f"the container engine refused: {error.explanation}") from None
    except _FAULTS as error:
        raise EngineError(f"the container engine went away: {_root_cause(error)}") from None


class Engine:
    @cached_property
    def api(self) -> docker.APIClient:
        """Found as the `docker` command finds it: DOCKER_HOST, else the current context."""
        with engine_faults():
            api = docker.from_env(timeout=_CALL_TIMEOUT_SEC).api
        api.trust_env = False  # A proxy for the web is not the way to the engine.
        return api

    @cached_property
    def info(self) -> dict[str, Any]:
        with engine_faults():
            return dict(self.api.info())

    def check(self) -> None:
        try:
            with engine_faults():
                self.api.ping()
        except EngineError as error:
            chosen = [name for name in ("DOCKER_HOST", "DOCKER_CONTEXT") if os.environ.get(name)]
            where = f"{chosen[0]}={os.environ[chosen[0]]}" if chosen else "the current context"
            raise ConfigError(
                f"no Docker engine answers at {where}:{str(error).partition(':')[2]}\n"
                "Start Docker, or point DOCKER_HOST at an engine. `docker info` should work."
            ) from None

    def url(self, path: str) -> str:
        return f"{self.api.base_url}/v{self.api.api_version}{path}"

    def cli(
        self,
        *arguments: str,
        timeout_sec: float,
        env: Mapping[str, str] | None = None,
        inherited: Mapping[str, str] = os.environ,
        **streams: Any,
    ) -> "subprocess.CompletedProcess[bytes]":
        """Run `docker`. `streams` go to `subprocess.run`; `env` is added to `inherited`."""
        program = shutil.which("docker")
        if program is None:
            raise EngineError("the `docker` command is not on PATH; install Docker's client")
        if "input" not in streams:
            streams["stdin"] = subprocess.DEVNULL
        return subprocess.run(
            [program, *arguments], timeout=timeout_sec, env={**inherited, **(env or {})}, **streams
        )

    def remove_container(self, name: str) -> None:
        with engine_faults(), suppress(NotFound):
            try:
                self.api.remove_container(name, force=True, v=True)
            except APIError as error:
                if "already in progress" not in str(error.explanation):
                    raise

    def remove_environment(self, name: str) -> None:
        """Remove all that carries the label of the environment `name`."""
        ours = {"label": f"{ENVIRONMENT_LABEL}={name}"}
        with engine_faults(), ThreadPoolExecutor() as pool:
            containers = self.api.containers(all=True, filters=ours)
            list(pool.map(self.remove_container, (each["Id"] for each in containers)))
            for network in self.api.networks(filters=ours):
                self.api.remove_network(network["Id"])
            for volume in self.api.volumes(filters=ours)["Volumes"] or ():
                self.api.remove_volume(volume["Name"], force=True)


def _root_cause(error: BaseException) -> BaseException:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return error
