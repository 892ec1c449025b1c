"""Files get into a volume only through a container. This one never starts."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from docker.types import Mount

from pytest_harbor.environments.docker.engine import engine_faults

if TYPE_CHECKING:
    from pytest_harbor.environments.docker.environment import DockerEnvironment


@contextmanager
def opened(env: "DockerEnvironment", volume: str, any_image: str) -> Iterator[tuple[str, str]]:
    """The name of a container that has the volume, and the folder where."""
    # No image can have prepared a link or a volume of its own at a random path.
    unique = uuid.uuid4().hex
    container, folder = f"{env.id}-{unique[:8]}", f"/{unique}"
    api = env.engine.api
    mount = Mount(folder, volume, no_copy=True)
    config = api.create_host_config(mounts=[mount], network_mode="none")
    try:
        with engine_faults():
            api.create_container(
                any_image, ["true"], name=container, labels=env.labels, host_config=config
            )
            yield container, folder
    finally:
        env.engine.remove_container(container)
