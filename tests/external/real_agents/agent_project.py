"""A project whose tasks the real agents work on, told what to do by the scripted model."""

import json
from dataclasses import dataclass

import pytest

KEY = "made-up-key-7c41f09be2d35a68"


@dataclass(frozen=True)
class Program:
    name: str
    model: str
    #: Pinned, so that a new release changes no test until we choose.
    version: str
    variables: str
    path: str = ""

    def __str__(self):
        return self.name

    def mcp_call(self, server, tool, **arguments):
        return call(f"mcp__{server}{'/' if self.name == 'codex' else '__'}{tool}", **arguments)


CLAUDE = Program("claude-code", "anthropic/claude-haiku-4-5", "2.1.358", "ANTHROPIC")
CODEX = Program("codex", "openai/gpt-5", "0.177.4", "OPENAI", "/v1")

both = pytest.mark.parametrize("program", [CLAUDE, CODEX], ids=str)


def call(tool, **arguments):
    return f"CALL[{tool} {json.dumps(arguments)}]\n"


def shell(command):
    return call("shell", command=command)


class AgentProject:
    def __init__(self, project, monkeypatch, url):
        self.project, self.monkeypatch, self.url = project, monkeypatch, url

    def connect(self, program, key=KEY):
        self.monkeypatch.setenv(f"{program.variables}_API_KEY", key)
        self.monkeypatch.setenv(f"{program.variables}_BASE_URL", self.url + program.path)

    def run(self, program, *args, key=KEY, variant="", model=None):
        """Run `program` as the variant `it`, with `variant` as further lines of its table."""
        self.connect(program, key)
        table = f'agent = "{program}"\nversion = "{program.version}"\n{variant}\n'
        self.project.write("pyproject.toml", f"[tool.pytest-harbor.agents.it]\n{table}")
        return self.project.run(*args, agent=f"it@{model or program.model}")

    @property
    def trajectory(self):
        return json.loads((self.project.trial / "agent/trajectory.json").read_text("utf-8"))

    @property
    def calls(self):
        """Each tool call's name, with its result."""
        return [
            (made["function_name"], result["content"])
            for step in self.trajectory["steps"]
            for made in step.get("tool_calls", ())
            for result in step.get("observation", {}).get("results", ())
            if result["source_call_id"] == made["tool_call_id"]
        ]

    @property
    def requests(self):
        return (self.project.path / "requests.jsonl").read_text("utf-8")
