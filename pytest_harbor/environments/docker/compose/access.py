"""Judges what a compose file takes from the host. What is not known to be harmless needs leave."""

import ipaddress
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_harbor.environments.docker.compose.model import Model, nested
from pytest_harbor.environments.docker.environment import PUBLIC
from pytest_harbor.environments.docker.networks import CONTAINERS_MAY_TALK, MTU
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.errors import TaskError

#: Variables reach `docker` through its environment, where these would steer the program itself.
STEERS_DOCKER = re.compile(r"(LD|DYLD|GCONV|GLIBC|DOCKER|COMPOSE|BUILDX|OTEL)_\w*|GODEBUG|PATH")
#: A build also runs git, ssh, credential helpers or Podman.
STEERS_A_BUILD = re.compile(
    STEERS_DOCKER.pattern
    + r"|(BUILDKIT|BUILDAH|CONTAINERS?|PODMAN|REGISTRY_AUTH|SSL_CERT|XDG)_\w*|HOME|BASH_ENV|TMPDIR"
    + r"|(GIT|SSH)_(?!\w*(TOKEN|KEY|PASSWORD|USER|USERNAME|URL)$)\w*"
)


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Some of these are harmless only because they are dropped, or judged by a rule of their own.
_SERVICE_KEYS = _words("""
    attach build cap_drop command configs container_name cpu_count cpu_percent cpu_period cpu_quota
    cpu_shares cpus cpuset depends_on deploy develop dns dns_opt dns_search domainname entrypoint
    env_file environment expose extra_hosts group_add healthcheck hostname image init label_file
    labels links logging mac_address mem_limit mem_reservation mem_swappiness memswap_limit networks
    pids_limit platform ports profiles pull_policy read_only restart scale secrets shm_size
    stdin_open stop_grace_period stop_signal storage_opt sysctls tmpfs tty ulimits user volumes
    working_dir
""")
_BUILD_KEYS = _words("""
    additional_contexts args cache_from cache_to context dockerfile dockerfile_inline extra_hosts
    labels no_cache platforms pull secrets shm_size tags target ulimits
""")
# Docker's default set, and a few that end at the container's own namespaces.
_CAPABILITIES = _words("""
    AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID IPC_LOCK KILL MKNOD NET_ADMIN NET_BIND_SERVICE
    NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_CHROOT SYS_NICE SYS_PTRACE
""")
_NETWORK_OPTIONS = {MTU, CONTAINERS_MAY_TALK, "com.docker.network.bridge.enable_ip_masquerade"}
_ENGINE_SOCKETS = ("/run/docker.sock", "/var/run/docker.sock")


class Access:
    def __init__(self, spec: EnvironmentSpec, allowed: bool) -> None:
        self._spec = spec
        self._allowed = allowed

    def require(self, finding: str) -> None:
        if not self._allowed:
            raise TaskError(
                f"{self._spec.compose_file}: {finding}. That is access to this machine: remove it,"
                " or pass --harbor-allow-host-access if you trust the task."
            )

    def require_inside(self, path: Path | str, where: str) -> None:
        if not is_inside(path, self._spec.task.path):
            self.require(f"{where} names {path}, which leads outside the task")

    def judge(self, model: Model) -> None:
        for where, path in _paths(model):
            self.require_inside(path, where)
        for finding in _host_resources(model):
            self.require(finding)
        privileges = list(self._privileges(model))
        for finding in privileges:
            self.require(finding)
        loopholes = [*privileges, *_ways_round_a_firewall(model)]
        if loopholes and self._spec.policies != {PUBLIC}:
            raise TaskError(
                f"{self._spec.compose_file}: {loopholes[0]}, so the task's network policy cannot"
                f" be enforced. Remove it, or the policy in {self._spec.task.config_file}."
            )

    def _privileges(self, model: Model) -> Iterator[str]:
        for name, service in model["services"].items():
            for key, value in service.items():
                if value and not self._is_harmless(key, value):
                    shown = ", ".join(map(str, value)) if isinstance(value, list) else value
                    yield f"service {name} sets {key} ({shown})"
            for mount in service.get("volumes", ()):
                if mount["type"] not in ("bind", "volume", "tmpfs"):
                    yield f"service {name} sets volumes of type {mount['type']}"
            for device in nested(service, "deploy", "resources", "reservations", "devices"):
                if not self._is_harmless("gpus", device) or "gpu" not in device["capabilities"]:
                    yield f"service {name} sets deploy.resources.reservations.devices"
        for name, network in nested(model, "networks").items():
            yield from (f"network {name} sets {key}" for key in _network_privileges(network))

    def _is_harmless(self, key: str, value: Any) -> bool:
        match key:
            case "cap_add":
                return _capabilities(value) <= _CAPABILITIES
            case "security_opt":
                return all(option.startswith("no-new-privileges") for option in value)
            case "network_mode" | "pid" | "ipc" | "cgroup":
                own = ("none", "bridge", "default", "private", "shareable")
                return value in own or value.startswith("service:")
            case "volumes_from":
                return not any(source.startswith("container:") for source in value)
            case "oom_score_adj":
                return int(value) >= 0
            case "post_start" | "pre_stop":
                return not any(hook.get("privileged") for hook in value)
            case "gpus":
                return bool(self._spec.table.gpus)
        return key in _SERVICE_KEYS or key.startswith("x-")


def _host_resources(model: Model) -> Iterator[str]:
    """What builds, volumes, secrets and configs take from the host, other than by a path."""
    for name, service in model["services"].items():
        build = nested(service, "build")
        keys = _set_keys(build, network="default") - _BUILD_KEYS
        if build.get("network") == "none":
            keys.remove("network")
        yield from (f"service {name} sets build.{key}" for key in keys)
    harmless = {"name", "labels"}
    for name, volume in nested(model, "volumes").items():
        for key in _set_keys(volume, driver="local") - harmless:
            yield f"volume {name} sets {key}"
    for kind in ("secret", "config"):
        for name, entry in nested(model, f"{kind}s").items():
            for key in _set_keys(entry) - harmless - {"file", "environment", "content"}:
                yield f"{kind} {name} sets {key}"


def _ways_round_a_firewall(model: Model) -> Iterator[str]:
    for name, service in model["services"].items():
        for added in _capabilities(service.get("cap_add", ())) & {"NET_ADMIN", "NET_RAW"}:
            yield f"service {name} sets cap_add ({added})"
        for source in (mount["source"] for mount in binds(service)):
            holds_socket = any(Path(each).is_relative_to(source) for each in _ENGINE_SOCKETS)
            if holds_socket or Path(source).is_socket():
                yield f"service {name} mounts a socket of the host ({source})"


def is_inside(path: Path | str, folder: Path) -> bool:
    return os.path.isabs(path) and Path(os.path.realpath(path)).is_relative_to(folder.resolve())


def binds(service: Model) -> list[Model]:
    return [mount for mount in service.get("volumes", ()) if mount["type"] == "bind"]


def is_plain_bridge(network: Model) -> bool:
    return not _set_keys(network, driver="bridge") & {"driver", "external"}


def _paths(model: Model) -> Iterator[tuple[str, str]]:
    for name, service in model["services"].items():
        for mount in binds(service):
            yield f"service {name}: volumes", mount["source"]
        if build := service.get("build"):
            yield f"service {name}: build.context", build["context"]
            dockerfile = os.path.join(build["context"], build.get("dockerfile", "Dockerfile"))
            yield f"service {name}: build.dockerfile", dockerfile
            for context in nested(build, "additional_contexts").values():
                if not context.startswith(("docker-image://", "service:")):
                    yield f"service {name}: build.additional_contexts", context
    for kind in ("secrets", "configs"):
        for name, entry in nested(model, kind).items():
            if "file" in entry:
                yield f"{kind}: {name}: file", entry["file"]


def _network_privileges(network: Model) -> Iterator[str]:
    harmless = {"name", "labels", "internal", "attachable", "enable_ipv6", "ipam", "driver_opts"}
    yield from _set_keys(network, driver="bridge") - harmless
    for key in nested(network, "driver_opts").keys() - _NETWORK_OPTIONS:
        yield f"driver_opts.{key}"
    for key in _set_keys(nested(network, "ipam"), driver="default") - {"config"}:
        yield f"ipam.{key}"
    for pool in nested(network, "ipam", "config"):
        # The host would route those addresses to the task instead of their owner.
        if "subnet" in pool and not _is_private(pool["subnet"]):
            yield f"a subnet that is not private ({pool['subnet']})"


def _is_private(subnet: str) -> bool:
    try:
        network = ipaddress.ip_network(subnet, strict=False)
    except ValueError:
        return False
    ends = (network.network_address, network.broadcast_address)
    # Older Pythons call a range private if its two ends are.
    is_private = network.prefixlen >= 7 and all(end.is_private for end in ends)
    return is_private and not (network.is_link_local or network.is_loopback)


def _set_keys(table: Model, **defaults: str) -> set[str]:
    return {
        key
        for key, value in table.items()
        if value and value != defaults.get(key) and not key.startswith("x-")
    }


def _capabilities(names: list[str]) -> set[str]:
    return {name.upper().removeprefix("CAP_") for name in names}
