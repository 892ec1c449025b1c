"""Tells an agent about its step, and takes its notes of what it did."""

import json
from collections.abc import Callable, Mapping
from contextvars import Context
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic_core import to_jsonable_python

from pytest_harbor.context import HostVariables
from pytest_harbor.gateway.upstreams import Upstream
from pytest_harbor.results.trajectory import (
    Observation,
    StepMetrics,
    ToolCall,
    ToolResult,
    TrajectoryStep,
)
from pytest_harbor.results.trial import now
from pytest_harbor.tasks.config import McpServer
from pytest_harbor.tasks.step import Step
from pytest_harbor.tasks.task import Task
from pytest_harbor.text import printable

if TYPE_CHECKING:
    from pytest_harbor.gateway.access import Gateway

_WIDTH = 200


def storable(value: object) -> Any:
    """Return `value` as JSON can hold it, since no odd byte or object may cost a trial."""
    if isinstance(value, Mapping):
        return {storable(str(key)): storable(each) for key, each in value.items()}
    if isinstance(value, list | tuple | set):
        return [storable(each) for each in value]
    if isinstance(value, str):
        value = value.encode(errors="replace")
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="replace")
    return to_jsonable_python(value, serialize_unknown=True, bytes_mode="base64")


@dataclass
class AgentContext:
    task: Task
    step: Step
    instruction: str
    #: The trial's `agent/` folder on the host. /logs/agent is copied into it after the run.
    logs_dir: Path
    #: The container's folder of skills, if there are any.
    skills_dir: str | None
    variant_servers: list[McpServer]
    variables: HostVariables
    recorded: list[TrajectoryStep] = field(default_factory=list)
    #: Where `show` sends its lines. None without --harbor-stream.
    stream: Callable[[str], None] | None = None
    #: Both are None for an agent that has no gateway.
    gateway: "Gateway | None" = None
    upstream: Upstream | None = None
    #: `exec` has shown this command, so `record` need not.
    shown_command: str | None = None

    @property
    def base_url(self) -> str | None:
        """Return the URL for a model's client on the host. With None, it takes its default."""
        if not (self.gateway and self.upstream):
            return None
        # The gateway must not inherit the variables that the caller has from its variant.
        return Context().run(self.gateway.url_on_host, self.upstream)

    @property
    def api_key(self) -> str | None:
        """Return the token that goes with `base_url`. It works only while `run` runs."""
        return self.gateway.token(self.upstream) if self.gateway and self.upstream else None

    @property
    def has_called_model(self) -> bool:
        """Tell whether the gateway has seen a call in this step."""
        return bool(self.gateway and self.gateway.calls and self.gateway.calls.outcomes)

    @property
    def mcp_servers(self) -> list[McpServer]:
        """Return the task's servers and the variant's, which replace those of the same name."""
        replaced = {server.name for server in self.variant_servers}
        return [
            server.expanded(self.variables, self.task.config_file)
            for server in self.task.config.environment.mcp_servers
            if server.name not in replaced
        ] + self.variant_servers

    def show(self, text: str) -> None:
        """Under --harbor-stream, show the start of `text` on one line, without secrets."""
        if self.stream and (line := " ".join(printable(text).split())):
            self.stream(line if len(line) <= _WIDTH else f"{line[:_WIDTH]}...")

    def show_call(self, tool: str, arguments: Mapping[str, Any]) -> None:
        if self.stream:
            self.show(f"> {tool} {json.dumps(dict(arguments), ensure_ascii=False, default=str)}")

    def show_result(self, result: str | None) -> None:
        if result:
            self.show(f"< {result}")

    def record(
        self,
        message: str = "",
        *,
        tool: str | None = None,
        arguments: Mapping[str, Any] | None = None,
        result: str | None = None,
        input_tokens: int | None = None,
        output_tokens: int | None = None,
        cost_usd: float | None = None,
        same_turn: bool = False,
    ) -> None:
        """Add a turn to the trajectory, or with `same_turn` a further call to the last turn."""
        if not isinstance(arguments, Mapping | None):
            raise TypeError(
                'record takes `arguments` as a mapping, such as {"command": "ls"},'
                f" not {type(arguments).__name__}"
            )
        message, result = storable(message), storable(result)
        if not self.recorded:
            self.recorded.append(TrajectoryStep(step_id=1, source="user", message=self.instruction))
        if not same_turn or len(self.recorded) == 1:
            number, at = len(self.recorded) + 1, now().isoformat()
            self.recorded.append(TrajectoryStep(step_id=number, source="agent", timestamp=at))
        step = self.recorded[-1]
        step.message = "\n".join(filter(None, [str(step.message), message]))
        self.show(message)
        if tool is not None:
            self._add_call(step, tool, storable(arguments or {}), result)
        used = {
            "prompt_tokens": input_tokens,
            "completion_tokens": output_tokens,
            "cost_usd": cost_usd,
        }
        if known := {name: amount for name, amount in used.items() if amount is not None}:
            before = step.metrics.model_dump(exclude_none=True) if step.metrics else {}
            sums = {name: before.get(name, 0) + amount for name, amount in known.items()}
            step.metrics = StepMetrics.model_validate(before | sums)

    def _add_call(
        self, step: TrajectoryStep, tool: str, arguments: dict[str, Any], result: str | None
    ) -> None:
        if not (self.shown_command and self.shown_command in arguments.values()):
            self.show_call(tool, arguments)
            self.show_result(result)
        self.shown_command = None
        before = step.tool_calls or []
        call_id = f"call-{step.step_id}" + (f"-{len(before) + 1}" if before else "")
        call = ToolCall(tool_call_id=call_id, function_name=tool, arguments=arguments)
        step.tool_calls = [*before, call]
        step.observation = step.observation or Observation(results=[])
        step.observation.results.append(ToolResult(source_call_id=call_id, content=result))
