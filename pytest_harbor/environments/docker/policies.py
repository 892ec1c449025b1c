"""Enforces network policies with guards: containers whose network namespace the task's join."""

from collections.abc import Mapping, Sequence
from typing import Any

from docker.types import IPAMPool

from pytest_harbor.environments.docker.container import DockerContainer
from pytest_harbor.environments.docker.resources import Endpoints, Resources
from pytest_harbor.environments.firewall import guard, rules
from pytest_harbor.environments.images.builder import Images
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.settings import Settings
from pytest_harbor.tasks.network import NetworkPolicy

PUBLIC = NetworkPolicy("public")
NO_NETWORK = NetworkPolicy("no-network")


class Firewall:
    """Makes the guards of one process."""

    def __init__(self, images: Images, settings: Settings) -> None:
        self._images = images
        self._settings = settings
        #: The engine sends lookups there. Threads that race to find that out get one answer.
        self.name_servers: list[str] | None = None

    def guard(self, resources: Resources, spec: EnvironmentSpec, number: int) -> "Guard":
        """Return a guard that has not started yet."""
        image = guard.image(spec, self._images, self._settings)["Id"]
        if self.name_servers is None:
            self.name_servers = _engine_name_servers(resources, image)
        return Guard(resources, spec, number, image, self.name_servers)


class Guard(DockerContainer):
    def __init__(
        self,
        resources: Resources,
        spec: EnvironmentSpec,
        number: int,
        image: str,
        name_servers: list[str],
    ) -> None:
        super().__init__(resources.engine, f"{resources.id}-guard-{number}")
        self._resources = resources
        self._spec = spec
        self._image = image
        self._name_servers = name_servers

    @property
    def membership(self) -> dict[str, Any]:
        """These settings put a container behind this guard."""
        return {"network_mode": f"container:{self.name}", "cap_drop": [guard.RAW_SOCKETS]}

    def start(
        self,
        endpoints: Endpoints,
        settings: Mapping[str, Any] | None = None,
        peers: Sequence[IPAMPool] = (),
    ) -> None:
        """Return once the baseline policy is in force. Containers in `peers` stay reachable."""
        settings = dict(settings or {})
        name_servers = settings.get("dns") or self._name_servers
        settings |= {"dns": [rules.RESOLVER], "cap_add": guard.CAPABILITIES}
        self._resources.hold_namespace(self.name, self._image, endpoints, settings)
        subnets = [(pool["Subnet"], pool["Gateway"]) for pool in peers]
        guard.enforce(self, self._spec, name_servers, subnets)

    def switch(self, policy: NetworkPolicy) -> None:
        guard.switch(self, self._spec, policy)


def _engine_name_servers(resources: Resources, image: str) -> list[str]:
    """Find where the engine sends lookups, which it shows only on the default bridge."""
    name = f"{resources.id}-probe"
    resources.hold_namespace(name, image, {"bridge": {}}, {})
    servers = guard.name_servers(DockerContainer(resources.engine, name))
    resources.engine.remove_container(name)
    return servers
