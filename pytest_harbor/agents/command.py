"""Runs any program as an agent."""

import json
from functools import cached_property

from pytest_harbor.agents.base import Agent
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.agents.faults import AgentCommandError
from pytest_harbor.agents.output import end_of, following
from pytest_harbor.environments.base import AGENT_LOGS, Environment
from pytest_harbor.errors import NonZeroAgentExitCodeError, OutsideError
from pytest_harbor.gateway.upstreams import Upstream, upstreams_for_keys
from pytest_harbor.text import tail

INSTRUCTION_FILE = "/installed-agent/instruction.md"

_OUTPUT = f"{AGENT_LOGS}/command.txt"
_NOT_RUNNABLE = (126, 127)
#: EX_TEMPFAIL of sysexits.h.
_OUTSIDE_FAULT = 75


class CommandAgent(Agent):
    takes_kwargs = False
    calls_from_container = True

    @cached_property
    def model_upstream(self) -> Upstream | None:
        """Without a model, follow the key that the variant's `env` asks for."""
        if self.model or not self.may_use_gateway:
            return super().model_upstream
        return next(iter(upstreams_for_keys(self.config.env)), None)

    def run(self, instruction: str, environment: Environment, context: AgentContext) -> None:
        environment.replace_file(INSTRUCTION_FILE, instruction.encode())
        command = f"exec < {INSTRUCTION_FILE} > {_OUTPUT} 2>&1\n{self.script}"
        with following(environment, context, _OUTPUT):
            code = environment.exec(command, env=self._env(context)).return_code
        if not code:
            return
        output = end_of(environment, _OUTPUT)
        message = f"{self.name} exited with code {code}:\n{tail(output.encode())}"
        if code == _OUTSIDE_FAULT:
            raise OutsideError(message)
        # A program that ran may pass on 127 from one of its own commands; then it is scored.
        if code in _NOT_RUNNABLE and output.startswith("bash: ") and output.count("\n") == 1:
            raise AgentCommandError(f"{message}\nAdd it to the image or to the variant's `upload`.")
        raise NonZeroAgentExitCodeError(message)

    @property
    def script(self) -> str:
        return self.config.command or ""

    def _env(self, context: AgentContext) -> dict[str, str]:
        servers = [server.model_dump(exclude_none=True) for server in context.mcp_servers]
        optional = {
            "HARBOR_MODEL": self.model,
            "HARBOR_SKILLS_DIR": context.skills_dir,
            "HARBOR_MCP_SERVERS": json.dumps(servers) if servers else None,
        }
        return {name: value for name, value in optional.items() if value}
