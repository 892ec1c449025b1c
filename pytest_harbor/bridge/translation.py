"""Hands our settings to Harbor's code: tables as its models, and a token for the key."""

from collections.abc import Mapping
from typing import Any

from harbor.models.task import config as harbor

from pytest_harbor.errors import TaskError
from pytest_harbor.gateway.upstreams import Upstream
from pytest_harbor.tasks.config import EnvironmentTable, McpServer
from pytest_harbor.tasks.network import NetworkPolicy

_HARDWARE = {"build_timeout_sec", "docker_image", "cpus", "memory_mb", "storage_mb"}
_ACCELERATORS = {"gpus", "gpu_types", "tpu"}


def with_token(value: Any, upstream: Upstream, token: str) -> Any:
    """Return a string, or tables of them, with `token` in the place of the upstream's key."""
    if isinstance(value, Mapping):
        return {key: with_token(each, upstream, token) for key, each in value.items()}
    return upstream.hide(value, token) if isinstance(value, str) else value


def environment_config(table: EnvironmentTable, workdir: str | None) -> harbor.EnvironmentConfig:
    """Translate all but `env`, whose templates Harbor would fill with any host variable."""
    stated = table.model_dump(include=_HARDWARE | _ACCELERATORS)
    given = {key: value for key, value in stated.items() if value}
    return harbor.EnvironmentConfig(**given, workdir=workdir)


def network_policy(policy: NetworkPolicy) -> harbor.NetworkPolicy:
    mode = harbor.NetworkMode(policy.mode)
    return harbor.NetworkPolicy(network_mode=mode, allowed_hosts=list(policy.allowed_hosts))


def mcp_server(server: McpServer) -> harbor.MCPServerConfig:
    if any("${" in value for value in server.headers.values()):  # Harbor would fill it in.
        raise TaskError(f"a header of the MCP server {server.name} has a template in a template")
    # Not validated, since Harbor refuses a credential that has been filled in already.
    fields = server.model_dump(include=set(McpServer.model_fields))
    return harbor.MCPServerConfig.model_construct(**fields)
