"""Builds or pulls each image once, across workers and runs."""

import hashlib
import json
import os
import subprocess
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from docker.errors import APIError

from pytest_harbor import limits
from pytest_harbor.environments.cache import lock
from pytest_harbor.environments.engine.client import Engine, engine_faults
from pytest_harbor.environments.images import failures
from pytest_harbor.environments.images.records import BuildCache
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.errors import (
    BuildError,
    ConfigError,
    EnvironmentStartTimeoutError,
    RegistryError,
    TrialError,
)
from pytest_harbor.masking import SECRETS
from pytest_harbor.settings import Settings
from pytest_harbor.tasks import files
from pytest_harbor.tasks.dockerfile import base_images
from pytest_harbor.text import tail

#: All images that we build are tags of this repository.
REPOSITORY = "pytest-harbor-build"


@dataclass(frozen=True)
class Build:
    context: Path
    dockerfile: Path
    args: tuple[tuple[str, str], ...] = ()
    target: str | None = None
    #: These go to `docker build` as well.
    options: tuple[str, ...] = ()
    #: Messages say this, in place of naming a Dockerfile that the user did not write.
    title: str | None = None

    @property
    def text(self) -> str:
        return files.read_text(self.dockerfile, limits.SCRIPT_BYTES)


#: An image comes from a build, or from the name of a prebuilt one.
Source = Build | str
#: An image is described as by `docker inspect`.
Image = dict[str, Any]


def main_source(spec: EnvironmentSpec) -> Source | None:
    """Return the main container's image, unless only the compose file names it."""
    return Build(spec.folder, spec.dockerfile) if spec.dockerfile else spec.table.docker_image


class Images:
    def __init__(
        self, engine: Engine, settings: Settings, job_id: str, announce: Callable[[str], None]
    ) -> None:
        self._engine = engine
        self._settings = settings
        self._job_id = job_id
        self._announce = announce
        self._cache = BuildCache()
        self._names: dict[Build, str] = {}
        self._naming: dict[Build, threading.Lock] = {}

    def get(self, source: Source, timeout_sec: float) -> Image:
        """Make sure that the engine has the image, and describe it as `docker inspect` does."""
        if isinstance(source, str):
            return self._once(source, lambda: self._pull(source, timeout_sec))
        name = self.name(source, timeout_sec)
        return self._once(name, lambda: self._build(source, name, timeout_sec))

    def identity(self, source: Source, timeout_sec: float) -> str:
        """Return a string that changes when the image does, without building it."""
        if isinstance(source, str):
            return str(self.get(source, timeout_sec)["Id"])
        return self.name(source, timeout_sec)

    def name(self, build: Build, timeout_sec: float) -> str:
        """Return the name that an image has or will have: a hash of all that goes into it."""
        with self._naming.setdefault(build, threading.Lock()):
            if build not in self._names:
                self._names[build] = self._name(build, timeout_sec)
            return self._names[build]

    def _name(self, build: Build, timeout_sec: float) -> str:
        bases = {}
        for base in base_images(build.text, dict(build.args)):
            # If the image is really needed, the build will say so.
            with suppress(BuildError, RegistryError):
                bases[base] = self.identity(base, timeout_sec)
        recipe = [build.args, build.target, build.options]
        inputs = json.dumps([files.tree_hash(build.context), build.text, bases, recipe])
        name = f"{REPOSITORY}:{hashlib.sha256(inputs.encode()).hexdigest()[:24]}"
        self._cache.note_use(repr(build), build.dockerfile, name)
        return name

    def _inspect(self, name: str) -> Image | None:
        with engine_faults():
            try:
                return dict(self._engine.api.inspect_image(name))  # type: ignore[no-untyped-call]
            except APIError as error:
                if error.is_client_error():
                    return None
                raise

    def _once(self, name: str, make: Callable[[], None]) -> Image:
        if image := self._inspect(name):
            return image
        with lock(self._cache.lock_file(name)):
            if not self._inspect(name):
                self._attempt(name, make)
        if image := self._inspect(name):
            return image
        raise BuildError(f"`docker` made {name}, but on another engine than the one that answers")

    def _attempt(self, name: str, make: Callable[[], None]) -> None:
        """Make the image, unless this job has shown that to be in vain."""
        if message := self._cache.failure(name, self._job_id):
            raise BuildError(message)
        # A timeout is costly, so the job as a whole has only one trial's retries for it.
        count, message = self._cache.timeouts(name, self._job_id)
        if count > self._settings.retries:
            raise EnvironmentStartTimeoutError(message)
        try:
            make()
        except BuildError as error:
            self._inspect(name)  # Raises if the fault was the engine's.
            self._cache.note_failure(name, self._job_id, str(error))
            raise
        except EnvironmentStartTimeoutError as error:
            self._cache.note_timeout(name, self._job_id, str(error))
            raise

    def _pull(self, name: str, timeout_sec: float) -> None:
        self._run(f"pulling {name}", ["pull", "--", name], {}, timeout_sec, failures.of_pull)

    def _build(self, build: Build, name: str, timeout_sec: float) -> None:
        arguments = [
            *("build", "--load", "--progress=plain", f"--tag={name}", *build.options),
            *(f"--file={os.path.realpath(build.dockerfile)}", f"--label={self._cache.label}"),
            *([f"--target={build.target}"] if build.target else []),
            *(self._build_arg(key, value) for key, value in build.args),
            os.path.realpath(build.context),
        ]
        secret_args = {key: value for key, value in build.args if self._is_secret(value)}
        shown = os.path.relpath(build.dockerfile, self._settings.root)
        # Without BuildKit, the bodies of heredocs would be skipped in silence.
        env = secret_args | {"DOCKER_BUILDKIT": "1"}
        try:
            action = f"building {build.title or f'the image of {shown}'}"
            self._run(action, arguments, env, timeout_sec, failures.of_build)
        except RegistryError as error:
            # The pull of a base image has the registry's own answer, which BuildKit may hide.
            for base in base_images(build.text, dict(build.args)):
                if base in str(error) and (message := self._cache.failure(base, self._job_id)):
                    raise BuildError(message) from None
            with self._naming[build]:  # The next attempt then pulls the base images again.
                self._names.pop(build, None)
            raise
        except BuildError:
            if self._engine.is_podman or self._engine.has_plugin("buildx"):
                raise
            raise ConfigError(
                f"building {shown} needs `docker buildx`; install Docker's buildx plugin"
            ) from None

    def _build_arg(self, key: str, value: str) -> str:
        """Pass a secret through the environment, since anyone can list a command line."""
        return f"--build-arg={key}" + ("" if self._is_secret(value) else f"={value}")

    def _is_secret(self, value: str) -> bool:
        return SECRETS.mask(value) != value

    def _run(
        self,
        action: str,
        arguments: list[str],
        env: dict[str, str],
        timeout_sec: float,
        error_for: Callable[[str], type[TrialError]],
    ) -> None:
        self._announce(action)
        with tempfile.TemporaryFile() as log:

            def output() -> bytes:
                log.seek(max(0, log.seek(0, os.SEEK_END) - limits.LOG_TAIL_BYTES))
                return log.read()

            try:
                done = self._engine.cli(
                    *arguments, timeout_sec=timeout_sec, env=env, stdout=log, stderr=log
                )
            except subprocess.TimeoutExpired:
                raise EnvironmentStartTimeoutError(
                    f"{action} timed out after {timeout_sec:g} s; raise build_timeout_sec or"
                    f" --harbor-timeout-multiplier. It had got to:\n{tail(output(), lines=40)}"
                ) from None
            if done.returncode:
                error = error_for(output().decode(errors="replace"))
                raise error(f"{action} failed:\n{tail(output(), lines=40)}")


def prune_images(older_than_sec: float) -> list[str]:
    engine, cache = Engine(), BuildCache()
    engine.check()
    in_use = cache.prune(older_than_sec)
    removed = []
    with engine_faults():
        # Other users of the engine have caches, and so images, of their own.
        ours = engine.api.images(REPOSITORY, filters={"label": cache.label})
        tags = (tag for image in ours for tag in image["RepoTags"] or ())
        for name in (tag.removeprefix("localhost/") for tag in tags):  # As Podman names them.
            if name.startswith(f"{REPOSITORY}:") and name not in in_use:
                with suppress(APIError):  # A container still uses it.
                    engine.api.remove_image(name)
                    removed.append(name)
    return removed
