"""The container that owns a network namespace, and alone may change its rules."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from docker.types import IPAMPool

from pytest_harbor.environments.container import ROOT
from pytest_harbor.environments.docker.container import DockerContainer
from pytest_harbor.environments.docker.engine import engine_faults
from pytest_harbor.environments.docker.environment import DockerEnvironment
from pytest_harbor.environments.docker.firewall import rules
from pytest_harbor.environments.docker.images import Build
from pytest_harbor.errors import CannotRunError
from pytest_harbor.tasks.network import NetworkPolicy
from pytest_harbor.text import tail

#: Whoever joins a guard must give this up: a raw socket passes beneath the packet filter.
RAW_SOCKETS = "NET_RAW"

_IMAGE = Build(Path(__file__).with_name("image"), Path(__file__).with_name("image") / "Dockerfile")
_BUILD_TIMEOUT_SEC = 600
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
        timeout_sec = env.provider.host.settings.scaled(_BUILD_TIMEOUT_SEC)
        image = env.provider.images.get(_IMAGE, timeout_sec)["Id"]
        guard = Guard(env, f"{env.id}-guard-{len(env.guards)}", image, self)
        env.guards.append(guard)
        if self.name_servers is None:
            self.name_servers = _engine_name_servers(env, image)
        return guard


class Guard(DockerContainer):
    def __init__(self, env: DockerEnvironment, name: str, image: str, firewall: Firewall) -> None:
        super().__init__(env.engine, name, env.secrets)
        self._env = env
        self._image = image
        self._firewall = firewall
        self._policies = list(env.spec.policies)

    @property
    def membership(self) -> dict[str, Any]:
        """The settings of a container that lives behind this guard."""
        return {"network_mode": f"container:{self.name}", "cap_drop": [RAW_SOCKETS]}

    def start(
        self,
        endpoints: Endpoints,
        settings: Mapping[str, Any] | None = None,
        peers: Sequence[IPAMPool] = (),
    ) -> None:
        """Return once the baseline policy is in force. Containers in `peers` stay reachable."""
        settings = dict(settings or {})
        name_servers = settings.get("dns") or self._firewall.name_servers or []
        settings |= {"dns": [rules.RESOLVER], "cap_add": ["NET_ADMIN", RAW_SOCKETS]}
        hold_namespace(self._env, self.name, self._image, endpoints, settings)
        subnets = [(pool["Subnet"], pool["Gateway"]) for pool in peers]
        firewall = rules.Rules(self._policies, name_servers, subnets)
        baseline = rules.switch(self._policies.index(self._env.spec.table.network))
        steps = [_feed(firewall.packet_filter() + baseline, "nft --file -")]
        steps += [_feed(config, "dnsmasq --conf-file=-") for config in firewall.resolvers()]
        if proxy := firewall.proxy():
            steps += [_feed(proxy, "cat >/run/proxy.cfg"), "haproxy -D -f /run/proxy.cfg"]
        done = self.exec(" && ".join(steps), user=ROOT)
        if done.return_code:
            raise CannotRunError(
                "this engine cannot enforce the task's network policy, which needs nftables in"
                f" its kernel:\n{tail(done.stderr.encode())}"
            )

    def switch(self, policy: NetworkPolicy) -> None:
        self.exec_as_root(_feed(rules.switch(self._policies.index(policy)), "nft --file -"))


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
    config = DockerContainer(env.engine, name, env.secrets).exec_as_root("cat /etc/resolv.conf")
    env.engine.remove_container(name)
    return re.findall(r"^nameserver\s+(\S+)", config, re.MULTILINE)


def _feed(text: str, command: str) -> str:
    return f"printf %s {shlex.quote(text)} | {command}"
