"""Puts every service under the task's network policy.

As in Harbor, services that say nothing about networks then share one network namespace, and may
count on meeting at localhost. Each of the others gets a guarded namespace of its own.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from docker.types import IPAMPool

from pytest_harbor.environments.docker.compose.networking import create_networks
from pytest_harbor.environments.docker.environment import DockerEnvironment
from pytest_harbor.environments.docker.policies import NO_NETWORK, Guard
from pytest_harbor.environments.firewall.guard import RAW_SOCKETS
from pytest_harbor.errors import TaskError
from pytest_harbor.tasks.compose.model import Model, nested
from pytest_harbor.tasks.config import MAIN_SERVICE

# These describe a network namespace, so they move to the container that holds it.
_NAMESPACE_KEYS = ("hostname", "domainname", "dns", "dns_opt", "dns_search", "extra_hosts")


def apply_policy(model: Model, env: DockerEnvironment, deadline: float) -> None:
    services = model["services"]
    networked = {name: each for name, each in services.items() if "networks" in each}
    plain = {name: each for name, each in networked.items() if _is_plain(each)}
    groups = [{name: each} for name, each in networked.items() if name not in plain]
    if plain and not groups and env.spec.policies == {NO_NETWORK}:
        _isolate(model, plain, env)
    else:
        pools = create_networks(model, env, deadline)
        groups += [plain] if plain else []
        guards = [env.new_guard() for _ in groups]
        with ThreadPoolExecutor() as threads:
            list(threads.map(partial(_guard, model, pools, env), groups, guards))
    model["networks"] = {}
    for service in services.values():
        service.pop("links", None)
        if env.guards:
            service["cap_drop"] = sorted({*service.get("cap_drop", ()), RAW_SOCKETS})


def _is_plain(service: Model) -> bool:
    endpoints = service["networks"]
    return (
        endpoints.keys() == {"default"}
        and endpoints["default"].keys() <= {"aliases"}
        and not any(map(service.get, (*_NAMESPACE_KEYS, "mac_address")))
        and not _network_sysctls(service)
    )


def _isolate(model: Model, group: dict[str, Model], env: DockerEnvironment) -> None:
    """Put `group` in a namespace with only a loopback device, which needs no firewall."""
    hosts = dict.fromkeys([MAIN_SERVICE, *_names(model, group, "default")], "127.0.0.1")
    holder, image = f"{env.id}-network", model["services"][MAIN_SERVICE]["image"]
    settings = {"hostname": MAIN_SERVICE, "extra_hosts": hosts}
    env.resources.hold_namespace(holder, image, {"none": {}}, settings)
    _join(group, holder, env)


def _guard(
    model: Model,
    pools: list[IPAMPool],
    env: DockerEnvironment,
    group: dict[str, Model],
    guard: Guard,
) -> None:
    first = next(iter(group.values()))
    endpoints = {
        model["networks"][network]["name"]: {
            "aliases": _names(model, group, network),
            **{key: at[key] for key in ("ipv4_address", "ipv6_address") if key in at},
        }
        for network, at in first["networks"].items()
    }
    settings = {key: first.pop(key) for key in (*_NAMESPACE_KEYS, "mac_address") if key in first}
    hosts = settings.get("extra_hosts", ())
    settings["extra_hosts"] = [entry.replace("=", ":", 1) for entry in hosts]
    settings["sysctls"] = {key: first["sysctls"].pop(key) for key in _network_sysctls(first)}
    guard.start(endpoints, settings, pools)
    _join(group, guard.name, env)


def _join(group: dict[str, Model], holder: str, env: DockerEnvironment) -> None:
    for name, service in group.items():
        if max(service.get("scale", 1), nested(service, "deploy").get("replicas", 1)) > 1:
            raise TaskError(
                f"{env.spec.compose_file}: service {name} has replicas, which cannot run under a"
                " network policy; write each as a service of its own"
            )
        del service["networks"]
        service.pop("expose", None)
        service["network_mode"] = f"container:{holder}"


def _names(model: Model, group: dict[str, Model], network: str) -> list[str]:
    """Return all that the services of `group` are called on `network`."""
    links = (link for each in model["services"].values() for link in each.get("links", ()))
    names = [link.rpartition(":")[2] for link in links if link.partition(":")[0] in group]
    for name, service in group.items():
        names += [name, *service["networks"][network].get("aliases", ())]
    return names


def _network_sysctls(service: Model) -> list[str]:
    return [key for key in nested(service, "sysctls") if key.startswith("net.")]
