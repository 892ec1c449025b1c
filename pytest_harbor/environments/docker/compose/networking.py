"""Gives a trial networks of its own, which no other trial's names, subnets or ports clash with."""

import ipaddress
import time

from docker.types import IPAMPool

from pytest_harbor.environments.docker.environment import DockerEnvironment
from pytest_harbor.errors import EnvironmentStartTimeoutError
from pytest_harbor.tasks.compose.access import is_plain_bridge
from pytest_harbor.tasks.compose.model import Model, nested

_RETRY_SEC = 0.25


def normalise(model: Model) -> None:
    """Take every service off the host's ports and the engine's default bridge."""
    for service in model["services"].values():
        service.pop("ports", None)
        if service.get("network_mode") in ("bridge", "default"):
            del service["network_mode"]
            service["networks"] = {"default": None}
            model.setdefault("networks", {}).setdefault("default", {})
        joined = {name: at or {} for name, at in service.pop("networks", {}).items()}
        if fixed_name := service.pop("container_name", None):
            for endpoint in joined.values():
                endpoint["aliases"] = [*endpoint.get("aliases", ()), fixed_name]
        if joined:
            service["networks"] = joined


def create_networks(model: Model, env: DockerEnvironment, deadline: float) -> list[IPAMPool]:
    """Make the networks that services use, hand them to compose, and return their addresses."""
    endpoints = [pair for s in model["services"].values() for pair in nested(s, "networks").items()]
    pinned = {name for name, at in endpoints if at.keys() & {"ipv4_address", "ipv6_address"}}
    declared, model["networks"] = nested(model, "networks"), {}
    pools = []
    for name in sorted({name for name, _ in endpoints}):
        network = declared[name]
        if is_plain_bridge(network):
            pools += _create(f"{env.id}_{name}", network, name in pinned, env, deadline)
            network = {"name": f"{env.id}_{name}", "external": True}
        elif not network.get("external"):
            network |= {"name": f"{env.id}_{name}", "labels": env.resources.labels}
        model["networks"][name] = network
    return pools


def _create(
    name: str, network: Model, is_pinned: bool, env: DockerEnvironment, deadline: float
) -> list[IPAMPool]:
    networks = env.backend.networks
    request = {
        "options": nested(network, "driver_opts"),
        "internal": bool(network.get("internal")),
        "labels": env.resources.labels,
    }
    pools = [_pool(each) for each in nested(network, "ipam", "config") if "subnet" in each]
    if not (pools and (is_pinned or network.get("enable_ipv6"))):
        return [networks.create_anywhere(name, **request)]
    # Programs may have these addresses written into them, so trials take turns instead.
    while not networks.create(name, pools, enable_ipv6=network.get("enable_ipv6"), **request):
        if time.monotonic() > deadline:
            raise EnvironmentStartTimeoutError(
                f"{env.spec.compose_file} fixes addresses in {pools[0]['Subnet']}, which another"
                " network holds; remove that network, or let services find each other by name"
            )
        time.sleep(_RETRY_SEC)
    return pools


def _pool(config: Model) -> IPAMPool:
    first = str(ipaddress.ip_network(config["subnet"], strict=False).network_address + 1)
    gateway = config.get("gateway", first)
    return IPAMPool(config["subnet"], config.get("ip_range"), gateway, config.get("aux_addresses"))
