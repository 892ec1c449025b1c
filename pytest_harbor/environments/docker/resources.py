"""Makes and removes what carries one environment's label on the engine."""

import sys
import uuid
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from docker.types import Mount

from pytest_harbor import limits
from pytest_harbor.environments.engine.client import Engine, engine_faults
from pytest_harbor.environments.reaper import sweep

#: Every container, network and volume of an environment has this label, with its id as the value.
ENVIRONMENT_LABEL = "pytest-harbor.environment"

_CONTAINER_SETTINGS = ("hostname", "domainname", "mac_address")
_PRUNES = ("network prune", "volume prune --all")

#: Gives the arguments of `create_endpoint_config` for each network, by name.
Endpoints = Mapping[str, Mapping[str, Any]]


@dataclass(frozen=True)
class Resources:
    """Stands for the containers, networks and volumes of one environment."""

    engine: Engine
    id: str = field(default_factory=lambda: f"pytest-harbor-{uuid.uuid4().hex[:12]}")

    @property
    def labels(self) -> dict[str, str]:
        return {ENVIRONMENT_LABEL: self.id}

    def removal_command(self, of_compose: bool) -> str:
        """Return what a user types to remove it all. Only compose makes networks and volumes."""
        tool, ours = self.engine.command, f"--filter label={ENVIRONMENT_LABEL}={self.id}"
        commands = [f"{tool} rm -f $({tool} ps -aq {ours})"]
        if of_compose:
            commands += [f"docker {kind} --force {ours}" for kind in _PRUNES]
        return "; ".join(commands)

    def hold_namespace(
        self, name: str, image: str, endpoints: Endpoints, settings: Mapping[str, Any]
    ) -> None:
        """Start an idle container whose network namespace others can join."""
        api = self.engine.api
        first, *others = endpoints
        own = {key: value for key, value in settings.items() if key in _CONTAINER_SETTINGS}
        host = {key: value for key, value in settings.items() if key not in own}
        aliased = {"EndpointsConfig": {first: api.create_endpoint_config(**endpoints[first])}}
        joined: Any = aliased if endpoints[first] else None
        with engine_faults():
            api.create_container(
                image,
                ["infinity"],
                entrypoint=["sleep"],
                healthcheck={"test": ["NONE"]},
                name=name,
                labels=self.labels,
                stop_timeout=0,
                host_config=api.create_host_config(
                    network_mode=first, pids_limit=limits.PROCESSES, **host
                ),
                networking_config=joined,
                **own,
            )
            for network in others:
                api.connect_container_to_network(name, network, **endpoints[network])
            api.start(name)

    @contextmanager
    def open_volume(self, volume: str, any_image: str) -> Iterator[tuple[str, str]]:
        """Yield a container that never starts, and the folder in it that shows the volume."""
        # No image can have prepared a link or a volume of its own at a random path.
        unique = uuid.uuid4().hex
        container, folder = f"{self.id}-{unique[:8]}", f"/{unique}"
        api = self.engine.api
        mount = Mount(folder, volume, no_copy=True)
        config = api.create_host_config(mounts=[mount], network_mode="none")
        try:
            with engine_faults():
                api.create_container(
                    any_image, ["true"], name=container, labels=self.labels, host_config=config
                )
                yield container, folder
        finally:
            self.engine.remove_container(container)

    def remove(self) -> None:
        """Remove all that carries the label."""
        ours = {"label": f"{ENVIRONMENT_LABEL}={self.id}"}
        api, remove = self.engine.api, self.engine.remove_container
        with engine_faults(), ThreadPoolExecutor() as pool:
            containers = api.containers(all=True, filters=ours)
            removals = {each["Id"]: pool.submit(remove, each["Id"]) for each in containers}
            # Podman keeps a container for as long as another is in its network namespace.
            for refused in [each for each, removal in removals.items() if removal.exception()]:
                remove(refused)
            for network in api.networks(filters=ours):
                api.remove_network(network["Id"])
            for volume in api.volumes(filters=ours)["Volumes"] or ():
                api.remove_volume(volume["Name"], force=True)

    def remove_with_snapshots(self) -> None:
        """Remove the images that carry the label too. Listing images takes a while."""
        self.remove()
        with engine_faults():
            ours = {"label": f"{ENVIRONMENT_LABEL}={self.id}"}
            for image in self.engine.api.images(filters=ours, quiet=True):
                self.engine.api.remove_image(image, force=True, noprune=True)


if __name__ == "__main__":  # The reaper runs this.
    engine = Engine()
    sweep(sys.argv[1:], lambda name: Resources(engine, name).remove_with_snapshots())
