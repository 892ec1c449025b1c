"""Runs Anthropic's Claude Code."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_harbor.agents import npm
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.agents.logs import claude_code
from pytest_harbor.agents.logs.events import Event
from pytest_harbor.agents.program import Launch, ProgramAgent
from pytest_harbor.errors import ConfigError
from pytest_harbor.gateway.upstreams import ANTHROPIC
from pytest_harbor.tasks.config import McpServer

_HEADLESS = [
    "--print",
    "--verbose",
    "--output-format=stream-json",
    "--permission-mode=bypassPermissions",
]
_ENV = {
    "IS_SANDBOX": "1",  # Or it refuses to run as root.
    # Or it waits ten minutes for a server that it has started, and then kills it.
    "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    "DISABLE_AUTOUPDATER": "1",
    "DISABLE_ERROR_REPORTING": "1",
    "DISABLE_TELEMETRY": "1",
}
_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_OTHER_MODELS = (
    "ANTHROPIC_DEFAULT_HAIKU_MODEL",
    "ANTHROPIC_DEFAULT_SONNET_MODEL",
    "ANTHROPIC_DEFAULT_OPUS_MODEL",
    "ANTHROPIC_DEFAULT_FABLE_MODEL",
    "CLAUDE_CODE_SUBAGENT_MODEL",
)
#: The clouds that sign requests in their own way: a model's prefix, and Claude Code's switch.
_CLOUDS = {
    "bedrock/": "CLAUDE_CODE_USE_BEDROCK",
    "vertex_ai/": "CLAUDE_CODE_USE_VERTEX",
    "azure_ai/": "CLAUDE_CODE_USE_FOUNDRY",
}


class ClaudeCode(ProgramAgent):
    program = "claude-code"
    package = "@anthropic-ai/claude-code"
    vendor = ANTHROPIC

    def check(self) -> None:
        effort = self.config.kwargs.get("reasoning_effort")
        if effort not in (None, *_EFFORTS):  # Claude Code would go on with its default.
            raise ConfigError(
                f"{self.name} has reasoning_effort = {effort!r}; use one of {', '.join(_EFFORTS)}"
            )
        super().check()

    def check_model(self) -> None:
        if not self._cloud:
            super().check_model()
        elif self.may_use_gateway:
            raise ConfigError(
                f"{self.name} would run with {_CLOUDS[self._cloud]}, where the gateway cannot stand"
                " between. Give a variant `gateway = false`, and the cloud's credentials in `env`."
            )

    @property
    def _cloud(self) -> str | None:
        """Return the prefix of the cloud that the model, the variant or the host asks for."""
        for prefix, switch in _CLOUDS.items():
            stated = self.config.env.get(switch, os.environ.get(switch, ""))
            is_named = (self.model or "").startswith(prefix) and self.upstream.is_default
            if is_named or stated.lower() in ("1", "true", "yes", "on"):
                return prefix
        return None

    @property
    def inputs(self) -> dict[str, object]:
        return {"the model endpoint": self._cloud} if self._cloud else super().inputs

    @property
    def bare_model(self) -> str | None:
        model = super().bare_model
        return model and model.removeprefix(self._cloud or "")

    def connection(self, context: AgentContext) -> dict[str, str]:
        return {_CLOUDS[self._cloud]: "1"} if self._cloud else super().connection(context)

    def build_for(self, processor: str, libc: str) -> str:
        return f"linux-{processor}-musl" if libc == "musl" else f"linux-{processor}"

    def fetch(self, build: str, scratch: Path) -> Path:
        return npm.unpack(f"{self.package}-{build}@{self.version}", scratch, self.host)

    def read(self, line: bytes) -> Iterator[Event]:
        return claude_code.read(line)

    def launch(self, home: str, context: AgentContext) -> Launch:
        servers = {server.name: _server(server) for server in context.mcp_servers}
        arguments = ["claude", *_HEADLESS, f"--mcp-config={home}/mcp.json"]
        if self.bare_model:
            arguments.append(f"--model={self.bare_model}")
        if context.step.agent_network.mode != "public":  # It searches through the model's API.
            arguments.append("--disallowed-tools=WebSearch")
        for key, value in self.config.kwargs.items():
            arguments += _options(key, value)
        env = _ENV | {"CLAUDE_CONFIG_DIR": home} | self.connection(context)
        # A proxy may serve no other model.
        if self.bare_model and not (context.upstream or self.upstream).is_default:
            env |= dict.fromkeys(_OTHER_MODELS, self.bare_model)
        return Launch(
            arguments,
            env,
            {"mcp.json": json.dumps({"mcpServers": servers})},
            # A home of our own would hide the skills that the image has for it.
            preparation=(f"cp -RL ~/.claude/skills/* {home}/skills 2>/dev/null",),
        )


def _options(key: str, value: object) -> list[str]:
    flag = "--effort" if key == "reasoning_effort" else f"--{key.replace('_', '-')}"
    if isinstance(value, bool):
        return [flag] if value else []
    values = value if isinstance(value, list) else [value]
    return [f"{flag}={each if isinstance(each, str) else json.dumps(each)}" for each in values]


def _server(server: McpServer) -> dict[str, Any]:
    if server.transport == "stdio":
        return {"type": "stdio", "command": server.command, "args": server.args}
    kind = "sse" if server.transport == "sse" else "http"
    return {"type": kind, "url": server.url, "headers": server.headers}
