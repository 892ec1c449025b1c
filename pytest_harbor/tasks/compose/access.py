"""Judges what a compose file takes from the host. Only what is known to be harmless is allowed."""

import ipaddress
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pytest_harbor.errors import TaskError
from pytest_harbor.tasks.compose.model import Model, nested
from pytest_harbor.tasks.config import EnvironmentTable
from pytest_harbor.tasks.links import real
from pytest_harbor.tasks.network import NetworkPolicy
from pytest_harbor.tasks.problems import Keys, Problem
from pytest_harbor.tasks.step import COMPOSE_FILE
from pytest_harbor.tasks.task import Task

MTU = "com.docker.network.driver.mtu"
CONTAINERS_MAY_TALK = "com.docker.network.bridge.enable_icc"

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
_HOST_ACCESS = "compose-host-access"
_RULES = {"privileged": "compose-privileged", "cap_add": "compose-additional-capabilities"}


class _Use(NamedTuple):
    """Names one use of the host, and where in the compose file it is made."""

    keys: Keys
    text: str
    rule: str = _HOST_ACCESS


class Access:
    """Judges the compose file in `folder`. With `allowed`, the user trusts it with the host."""

    def __init__(
        self,
        task: Task,
        folder: Path,
        table: EnvironmentTable,
        policies: Collection[NetworkPolicy],
        allowed: bool,
    ) -> None:
        self._task = task
        self._file = folder / COMPOSE_FILE
        self._table = table
        self._is_restricted = any(policy.mode != "public" for policy in policies)
        self._allowed = allowed

    def require(self, use: str) -> None:
        """Raise for a use of the host, unless those are allowed."""
        if not self._allowed:
            raise TaskError(self._problem(_Use((), use)))

    def require_inside(self, path: Path | str, where: str) -> None:
        if not self._task.links.holds(path):
            self.require(_leads_outside(where, path))

    def judge(self, model: Model) -> None:
        """Raise unless a resolved model may run."""
        for problem in self.problems(model):
            if problem.fatal:
                raise TaskError(problem)

    def problems(self, model: Model) -> Iterator[Problem]:
        yield from self._shown_cases(model)
        privileges = list(self._privileges(model))
        yield from map(self._problem, [*self._outside(model), *_host_resources(model), *privileges])
        for use in [*privileges, *_ways_round_a_firewall(model)] if self._is_restricted else ():
            message = (
                f"{use.text}, so the task's network policy cannot be enforced. Remove it, or the"
                f" policy in {self._task.config_file.name}."
            )
            yield Problem(self._file, message, _HOST_ACCESS, keys=use.keys)

    def _problem(self, use: _Use) -> Problem:
        message = (
            f"{use.text}. That is access to this machine: remove it, or pass"
            " --harbor-allow-host-access if you trust the task."
        )
        return Problem(self._file, message, use.rule, keys=use.keys, fatal=not self._allowed)

    def _shown_cases(self, model: Model) -> Iterator[Problem]:
        """Report what would give a container all rows of a family. No option allows that."""
        cases = self._task.cases_file
        for keys, where, path in _paths(model):
            if cases and os.path.isabs(path) and real(cases).is_relative_to(real(Path(path))):
                message = (
                    f"{where} gives a container {cases.name}, which the agent must not see; name a"
                    " folder that does not hold it"
                )
                yield Problem(self._file, message, keys=keys)

    def _outside(self, model: Model) -> Iterator[_Use]:
        for keys, where, path in _paths(model):
            if not self._task.links.holds(path):
                kind = "external" if os.path.realpath(path) == path else "symlink"
                rule = f"compose-{kind}-bind-mount" if keys[2] == "volumes" else _HOST_ACCESS
                yield _Use(keys, _leads_outside(where, path), rule)

    def _privileges(self, model: Model) -> Iterator[_Use]:
        for name, service in model["services"].items():
            for key, value in service.items():
                if value and not self._is_harmless(key, value):
                    shown = ", ".join(map(str, value)) if isinstance(value, list) else value
                    yield _sets("service", name, key, f" ({shown})")
            for mount in service.get("volumes", ()):
                if mount["type"] not in ("bind", "volume", "tmpfs"):
                    yield _sets("service", name, "volumes", f" of type {mount['type']}")
            for device in nested(service, "deploy", "resources", "reservations", "devices"):
                if not self._is_harmless("gpus", device) or "gpu" not in device["capabilities"]:
                    yield _sets("service", name, "deploy.resources.reservations.devices")
        for name, network in nested(model, "networks").items():
            yield from (_sets("network", name, key) for key in _network_privileges(network))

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
                return bool(self._table.gpus)
        return key in _SERVICE_KEYS or key.startswith("x-")


def _sets(kind: str, name: str, key: str, detail: str = "") -> _Use:
    keys = (f"{kind}s", name, *key.split("."))
    return _Use(keys, f"{kind} {name} sets {key}{detail}", _RULES.get(key, _HOST_ACCESS))


def _leads_outside(where: str, path: Path | str) -> str:
    return f"{where} names {path}, which leads outside the task or to what it must not expose"


def _host_resources(model: Model) -> Iterator[_Use]:
    """Yield what builds, volumes, secrets and configs take from the host, other than by a path."""
    for name, service in model["services"].items():
        build = nested(service, "build")
        keys = _set_keys(build, network="default") - _BUILD_KEYS
        if build.get("network") == "none":
            keys.remove("network")
        yield from (_sets("service", name, f"build.{key}") for key in keys)
    harmless = {"name", "labels"}
    for name, volume in nested(model, "volumes").items():
        for key in _set_keys(volume, driver="local") - harmless:
            yield _sets("volume", name, key)
    for kind in ("secret", "config"):
        for name, entry in nested(model, f"{kind}s").items():
            for key in _set_keys(entry) - harmless - {"file", "environment", "content"}:
                yield _sets(kind, name, key)


def _ways_round_a_firewall(model: Model) -> Iterator[_Use]:
    for name, service in model["services"].items():
        for added in _capabilities(service.get("cap_add", ())) & {"NET_ADMIN", "NET_RAW"}:
            yield _sets("service", name, "cap_add", f" ({added})")
        for source in (mount["source"] for mount in binds(service)):
            holds_socket = any(Path(each).is_relative_to(source) for each in _ENGINE_SOCKETS)
            if holds_socket or Path(source).is_socket():
                text = f"service {name} mounts a socket of the host ({source})"
                yield _Use(("services", name, "volumes"), text)


def binds(service: Model) -> list[Model]:
    return [mount for mount in service.get("volumes", ()) if mount["type"] == "bind"]


def is_plain_bridge(network: Model) -> bool:
    return not _set_keys(network, driver="bridge") & {"driver", "external"}


def _paths(model: Model) -> Iterator[tuple[Keys, str, str]]:
    """Yield each path of the host that the model names, after its keys and a label for it."""
    for name, service in model["services"].items():
        named = [("volumes", mount["source"]) for mount in binds(service)]
        if build := service.get("build"):
            dockerfile = os.path.join(build["context"], build.get("dockerfile", "Dockerfile"))
            named += [("build.context", build["context"]), ("build.dockerfile", dockerfile)]
            named += (
                ("build.additional_contexts", context)
                for context in nested(build, "additional_contexts").values()
                if not context.startswith(("docker-image://", "service:"))
            )
        for key, path in named:
            yield ("services", name, *key.split(".")), f"service {name}: {key}", path
    for kind in ("secrets", "configs"):
        for name, entry in nested(model, kind).items():
            if "file" in entry:
                yield (kind, name, "file"), f"{kind}: {name}: file", entry["file"]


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
