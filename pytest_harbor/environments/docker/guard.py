"""A guard as a container that owns a network namespace, which the task's containers join."""

from collections.abc import Mapping, Sequence
from typing import Any

from docker.types import IPAMPool

from pytest_harbor.environments.docker.container import DockerContainer
from pytest_harbor.environments.docker.engine import engine_faults
from pytest_harbor.environments.docker.environment import DockerEnvironment
from pytest_harbor.environments.firewall import guard, rules
from pytest_harbor.tasks.network import NetworkPolicy

_CONTAINER_SETTINGS = ("hostname", "domainname", "mac_address")

#: For each network by name, the arguments of `create_endpoint_config`.
Endpoints = Mapping[str, Mapping[str, Any]]


class Firewall:
    """What the guards of one process have in common."""

    def __init__(self) -> None:
        #: Where the engine sends lookups. Found when the first guard is made.
        self.name_servers: list[str] | None = None

    def guard(self, env: DockerEnvironment) -> "Guard":
        """A guard that has not started yet, and that `env` will switch and remove."""
        image = guard.image(env.spec, env.provider.images, env.provider.host.settings)["Id"]
        made = Guard(env, f"{env.id}-guard-{len(env.guards)}", image, self)
        env.guards.append(made)
        if self.name_servers is None:
            self.name_servers = _engine_name_servers(env, image)
        return made


class Guard(DockerContainer):
    def __init__(self, env: DockerEnvironment, name: str, image: str, firewall: Firewall) -> None:
        super().__init__(env.engine, name, env.secrets)
        self._env = env
        self._image = image
        self._firewall = firewall

    @property
    def membership(self) -> dict[str, Any]:
        """The settings of a container that lives behind this guard."""
        return {"network_mode": f"container:{self.name}", "cap_drop": [guard.RAW_SOCKETS]}

    def start(
        self,
        endpoints: Endpoints,
        settings: Mapping[str, Any] | None = None,
        peers: Sequence[IPAMPool] = (),
    ) -> None:
        """Return once the baseline policy is in force. Containers in `peers` stay reachable."""
        settings = dict(settings or {})
        name_servers = settings.get("dns") or self._firewall.name_servers or []
        settings |= {"dns": [rules.RESOLVER], "cap_add": guard.CAPABILITIES}
        hold_namespace(self._env, self.name, self._image, endpoints, settings)
        subnets = [(pool["Subnet"], pool["Gateway"]) for pool in peers]
        guard.enforce(self, self._env.spec, name_servers, subnets)

    def switch(self, policy: NetworkPolicy) -> None:
        guard.switch(self, self._env.spec, policy)


def hold_namespace(
    env: DockerEnvironment, name: str, image: str, endpoints: Endpoints, settings: Mapping[str, Any]
) -> None:
    """Start an idle container whose network namespace others can join."""
    api = env.engine.api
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
            labels=env.labels,
            stop_timeout=0,
            host_config=api.create_host_config(network_mode=first, **host),
            networking_config=joined,
            **own,
        )
        for network in others:
            api.connect_container_to_network(name, network, **endpoints[network])
        api.start(name)


def _engine_name_servers(env: DockerEnvironment, image: str) -> list[str]:
    """Only on the default bridge does the engine show a container where it sends lookups."""
    name = f"{env.id}-probe"
    hold_namespace(env, name, image, {"bridge": {}}, {})
    servers = guard.name_servers(DockerContainer(env.engine, name, env.secrets))
    env.engine.remove_container(name)
    return servers
