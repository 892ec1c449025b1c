"""Presents our environment as Harbor's agents expect one."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from harbor.environments.base import BaseEnvironment, ExecResult
from harbor.models.trial.paths import TrialPaths

from pytest_harbor.bridge import translation
from pytest_harbor.environments.base import Environment
from pytest_harbor.errors import AgentTimeoutError, ExecTimeoutError

T = TypeVar("T")


class CommandTimeoutError(RuntimeError):
    """Harbor's agents expect a RuntimeError when a command outlasts the time they gave it."""


class EnvironmentAdapter(BaseEnvironment):  # type: ignore[misc]
    def __init__(self, inner: Environment, paths: TrialPaths, session_id: str) -> None:
        #: Replaced for each phase, since agents keep this object from their set-up on.
        self.inner = inner
        #: Takes the model's key out of a command or its variables, if Harbor has put it there.
        self.hide_key: Callable[[Any], Any] = lambda value: value
        spec = inner.spec
        config = translation.environment_config(spec.table, inner.workdir)
        super().__init__(spec.folder, spec.task.path.name, session_id, paths, config)

    @staticmethod
    def type() -> str:
        return "pytest-harbor"

    async def exec(
        self,
        command: str,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        timeout_sec: int | None = None,
        user: str | int | None = None,
    ) -> ExecResult:
        command, env = self.hide_key(command), self.hide_key(self._merge_env(env))
        how = {"cwd": cwd, "env": env, "user": self._resolve_user(user)}
        done = await _call(self.inner.exec, command, timeout_sec=timeout_sec or None, **how)
        return ExecResult(stdout=done.stdout, stderr=done.stderr, return_code=done.return_code)

    async def upload_file(self, source_path: Path | str, target_path: str) -> None:
        await _call(self.inner.upload_file, source_path, target_path)

    async def upload_dir(self, source_dir: Path | str, target_dir: str) -> None:
        await _call(self.inner.upload_dir, source_dir, target_dir)

    async def download_file(self, source_path: str, target_path: Path | str) -> None:
        await _call(self.inner.download_file, source_path, target_path)

    async def download_dir(self, source_dir: str, target_dir: Path | str) -> None:
        await _call(self.inner.download_dir, source_dir, target_dir)

    async def start(self, force_build: bool) -> None:
        self.inner.start()

    async def stop(self, delete: bool) -> None:
        self.inner.stop()

    def _validate_definition(self) -> None:
        """The provider has accepted the task, its accelerators too."""

    _validate_gpu_support = _validate_tpu_support = _validate_definition


async def _call(function: Callable[..., T], *args: Any, **kwargs: Any) -> T:
    try:
        return await asyncio.to_thread(function, *args, **kwargs)
    except ExecTimeoutError as error:
        raise CommandTimeoutError(f"Command timed out: {error}") from None
    except AgentTimeoutError:  # Unlike an Exception, this gets past an agent's own retries.
        raise asyncio.CancelledError from None
