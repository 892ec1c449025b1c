"""Runs OpenAI's Codex."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import tomli_w

from pytest_harbor.agents import npm
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.agents.faults import McpServerError
from pytest_harbor.agents.logs import codex
from pytest_harbor.agents.logs.events import Event
from pytest_harbor.agents.program import Launch, ProgramAgent
from pytest_harbor.agents.program_run import ProgramRun
from pytest_harbor.environments.base import AGENT_LOGS
from pytest_harbor.errors import CannotRunError
from pytest_harbor.gateway.upstreams import OPENAI
from pytest_harbor.tasks.config import McpServer

_HEADLESS = ["--json", "--dangerously-bypass-approvals-and-sandbox", "--skip-git-repo-check"]
_SETTINGS = {
    "analytics": {"enabled": False},
    "feedback": {"enabled": False},
    "otel": {"metrics_exporter": "none"},
    "check_for_update_on_startup": False,
    # With the last, an outage would be retried until it looked like the agent's timeout.
    "features": {"plugins": False, "apps": False, "unbounded_connection_retries": False},
}
_RELAY = Path(__file__).with_name("sse_relay.sh")
_NEEDS_OPENSSL = (
    "type openssl >/dev/null 2>&1 ||"
    " { echo 'An SSE server on https needs openssl: add it to the image.' >&2; exit 1; }"
)
_SESSIONS = "sessions"
_SERVER_FAILED = re.compile(r"required MCP servers failed to initialize: (.{,300})")


class Codex(ProgramAgent):
    program = "codex"
    package = "@openai/codex"
    vendor = OPENAI

    def build_for(self, processor: str, libc: str) -> str:
        return f"linux-{processor}"  # It is linked statically.

    def fetch(self, build: str, scratch: Path) -> Path:
        package = npm.unpack(f"{self.package}@{self.version}-{build}", scratch, self.host)
        # All of it: without its sibling programs, Codex runs no command and still exits with 0.
        program = next(package.glob("vendor/*/bin/codex"), None)
        if program is None:
            raise CannotRunError(f"Codex {self.version} is packed in an older way; use a newer one")
        return program.parent.parent

    def read(self, line: bytes) -> Iterator[Event]:
        return codex.read(line)

    def launch(self, home: str, context: AgentContext) -> Launch:
        own = self._own_settings()
        # Without it, Codex ignores a misspelt key. With it, also a key of ours that it has retired
        # stops it, so it is given only where there can be a misspelling.
        strict = ["--strict-config"] if own else []
        config = tomli_w.dumps(_merged(self._settings(home, context), own))
        sessions = f"{AGENT_LOGS}/{_SESSIONS}"
        preparation = [f"mkdir -p {sessions}", f"ln -s {sessions} {home}/{_SESSIONS}"]
        relayed = (server.url for server in context.mcp_servers if server.transport == "sse")
        if any(urlsplit(url).scheme == "https" for url in relayed):
            preparation.append(_NEEDS_OPENSSL)
        return Launch(
            ["bin/codex", "exec", *_HEADLESS, *strict, "-"],
            {"CODEX_HOME": home} | self.connection(context),
            {"config.toml": config, _RELAY.name: _RELAY.read_text()},
            tuple(preparation),
        )

    def error_at_exit(self, run: ProgramRun, code: int, stderr: str) -> Exception | None:
        # With no event yet, no tool has run, so these are Codex's own words.
        if not run.events and (failed := _SERVER_FAILED.search(stderr)):
            return McpServerError(f"an MCP server did not connect: {failed[1]}")
        return super().error_at_exit(run, code, stderr)

    def _settings(self, home: str, context: AgentContext) -> dict[str, Any]:
        # A provider of our own, since the built-in one tries WebSockets, which gateways lack.
        url = self.connection(context)[OPENAI.url_variable]
        provider = {"name": "endpoint", "base_url": url, "env_key": "OPENAI_API_KEY"}
        settings: dict[str, Any] = _SETTINGS | {
            "model_provider": "endpoint",
            "model_providers": {"endpoint": provider},
            "mcp_servers": {each.name: _server(each, home) for each in context.mcp_servers},
        }
        if self.bare_model:
            settings["model"] = self.bare_model
        if effort := self.config.kwargs.get("reasoning_effort"):
            settings["model_reasoning_effort"] = effort
        if context.step.agent_network.mode != "public":  # It searches through the model's API.
            settings["web_search"] = "disabled"
        return settings

    def _own_settings(self) -> dict[str, Any]:
        """Return the variant's `kwargs` that go to Codex as they are."""
        return {k: v for k, v in self.config.kwargs.items() if k != "reasoning_effort"}


def _server(server: McpServer, home: str) -> dict[str, Any]:
    # Unless it is required, a server that fails is left out in silence.
    common = {"required": True, "startup_timeout_sec": 30}
    if server.transport == "stdio":
        return common | {"command": server.command, "args": server.args}
    if server.transport == "streamable-http":
        return common | {"url": server.url, "http_headers": server.headers}
    url = urlsplit(server.url or "")
    port = url.port or (443 if url.scheme == "https" else 80)
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    headers = "".join(f"{name}: {value}\r\n" for name, value in server.headers.items())
    return common | {
        "command": "bash",
        "args": [f"{home}/{_RELAY.name}", url.scheme, url.hostname or "", str(port), path],
        "env": {"HEADERS": headers},
        "env_vars": ["SSL_CERT_FILE", "SSL_CERT_DIR"],
    }


def _merged(table: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = table | changes
    for key in table.keys() & changes.keys():
        if isinstance(table[key], dict) and isinstance(changes[key], dict):
            merged[key] = _merged(table[key], changes[key])
    return merged
