"""Takes images from the engine that built them to where the nodes can pull them."""

import subprocess
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from docker.errors import APIError

from pytest_harbor.environments.cache import lock, writing
from pytest_harbor.environments.engine.client import Engine, engine_faults
from pytest_harbor.environments.images.records import BuildCache
from pytest_harbor.errors import EngineError, EnvironmentStartTimeoutError
from pytest_harbor.text import tail


class Registry:
    def __init__(
        self, address: str, engine: Engine, job_id: str, announce: Callable[[str], None]
    ) -> None:
        self.repository = f"{address}/pytest-harbor"
        self._engine = engine
        self._job_id = job_id
        self._announce = announce

    def publish(self, image: dict[str, Any], timeout_sec: float) -> str:
        """Push once in a run, across workers. The name that is returned never changes content."""
        tag = image["Id"].removeprefix("sha256:")
        name = f"{self.repository}:{tag}"
        lock_file = BuildCache().lock_file(name)
        pushed = lock_file.with_suffix(f".{self._job_id}")
        with lock(lock_file):
            if not pushed.exists():
                with engine_faults():
                    self._engine.api.tag(image["Id"], self.repository, tag)
                try:
                    self._push(name, timeout_sec)
                finally:
                    # A second name would keep the image from being pruned.
                    with engine_faults(), suppress(APIError):
                        self._engine.api.remove_image(name, noprune=True)
                with writing():
                    pushed.touch()
        return name

    def _push(self, name: str, timeout_sec: float) -> None:
        self._announce(f"pushing {name}")
        try:
            done = self._engine.cli("push", name, timeout_sec=timeout_sec)
        except subprocess.TimeoutExpired:
            raise EnvironmentStartTimeoutError(
                f"pushing {name} timed out after {timeout_sec:g} s; raise build_timeout_sec or"
                " --harbor-timeout-multiplier"
            ) from None
        if done.returncode:
            raise EngineError(
                f"pushing {name} failed. Check the registry option, and"
                f" `{self._engine.command} login`:\n{tail(done.stderr, lines=5)}"
            )
