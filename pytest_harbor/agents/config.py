"""Describes how one agent of a run is set up."""

# pydantic copies the defaults.
# ruff: noqa: RUF012

from pathlib import Path
from typing import Any

from pydantic import Field

from pytest_harbor.gateway.terms import Prices
from pytest_harbor.tasks.config import AllowedHost, McpServer, Table


class AgentConfig(Table):  # type: ignore[no-redef]
    """Holds a `[tool.pytest-harbor.agents.NAME]` table, or the defaults where there is none."""

    #: As the run names it: `codex@openai/gpt-5`, `with-skill`.
    name: str
    #: The entry point or `module:Class` that does the work.
    agent: str
    model: str | None = None
    version: str | None = None
    command: str | None = None
    #: Without the gateway, the agent gets the real key and calls the model itself.
    gateway: bool = True
    prices: Prices | None = None
    #: Host path, from the rootdir, to container path.
    upload: dict[Path, str] = {}
    env: dict[str, str] = {}
    kwargs: dict[str, Any] = {}
    mcp_servers: list[McpServer] = []
    skills: list[Path] = []
    allowed_hosts: list[AllowedHost] = []
    extra_instruction: str | None = None
    #: Globs of further files that decide whether a trial can be reused.
    fingerprint: list[str] = []
    #: A project's folder or a requirement, which is built and mounted for `command`.
    python: str | None = None
    #: The same for Node: a package's folder, or its name in the registry.
    npm: str | None = None
    #: The version of Python or Node that runs the package.
    runtime: str | None = Field(None, pattern=r"^\d+(\.\d+){0,2}$")
    #: A shell command that root runs once on each image.
    setup: str | None = None
