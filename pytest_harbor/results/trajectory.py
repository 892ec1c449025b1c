"""An agent's steps, in the Agent Trajectory Interchange Format (ATIF)."""

import re
from typing import Any, Literal

from pydantic import ConfigDict, Field

from pytest_harbor.results.model import Stored
from pytest_harbor.results.outcome import total
from pytest_harbor.results.trial import Usage

#: The `extra` of a trajectory that was cut at a size limit.
STEPS_ARE_MISSING = {"steps_are_missing": True}
#: The `extra` of a step that shows a command, where the model's replies are not known.
NOT_A_TURN = {"is_turn": False}

_SKILL_FILE = re.compile(r"([\w.-]+)/SKILL\.md")


class _Part(Stored):
    # Fields that we never read are kept as they came.
    model_config = ConfigDict(extra="allow")


class ToolCall(_Part):
    tool_call_id: str
    function_name: str
    arguments: dict[str, Any] = Field(default_factory=dict)


class ToolResult(_Part):
    source_call_id: str | None = None
    content: str | list[dict[str, Any]] | None = None


class Observation(_Part):
    results: list[ToolResult]


class StepMetrics(_Part):
    prompt_tokens: int | None = Field(None, ge=0)
    completion_tokens: int | None = Field(None, ge=0)
    cached_tokens: int | None = Field(None, ge=0)
    cost_usd: float | None = Field(None, ge=0)


class TrajectoryStep(_Part):
    step_id: int
    source: Literal["system", "user", "agent"]
    message: str | list[dict[str, Any]] = ""
    timestamp: str | None = None
    model_name: str | None = None
    reasoning_content: str | None = None
    tool_calls: list[ToolCall] | None = None
    observation: Observation | None = None
    metrics: StepMetrics | None = None
    extra: dict[str, Any] | None = None


class FinalMetrics(_Part):
    total_prompt_tokens: int | None = Field(None, ge=0)
    total_completion_tokens: int | None = Field(None, ge=0)
    total_cached_tokens: int | None = Field(None, ge=0)
    total_cost_usd: float | None = Field(None, ge=0)


class TrajectoryAgent(_Part):
    name: str
    version: str
    model_name: str | None = None


class Trajectory(_Part):
    schema_version: str = "ATIF-v1.8"
    session_id: str | None = None
    agent: TrajectoryAgent
    steps: list[TrajectoryStep]
    final_metrics: FinalMetrics | None = None
    continued_trajectory_ref: str | None = None
    extra: dict[str, Any] | None = None

    @classmethod
    def numbers_of(cls, steps: list["Trajectory | None"]) -> dict[str, float]:
        """Return the numbers of a whole trial, which are unknown if a step left no trajectory."""
        parts = [each for each in steps if each]
        whole = cls.joined(parts)
        return whole.numbers if whole and len(parts) == len(steps) else {}

    @classmethod
    def joined(cls, parts: list["Trajectory"]) -> "Trajectory | None":
        """Make one trajectory from those of a trial's steps."""
        if len(parts) <= 1:
            return next(iter(parts), None)
        steps = [step for part in parts for step in part.steps]
        renumbered = [step.model_copy(update={"step_id": n}) for n, step in enumerate(steps, 1)]
        extra = None if all(part.is_whole for part in parts) else STEPS_ARE_MISSING
        return cls(agent=parts[0].agent, steps=renumbered, extra=extra)

    @property
    def is_whole(self) -> bool:
        is_cut = STEPS_ARE_MISSING.items() <= (self.extra or {}).items()
        return not (is_cut or self.continued_trajectory_ref)

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [call for step in self.steps for call in step.tool_calls or ()]

    @property
    def turns(self) -> int:
        return sum(step.source == "agent" for step in self.steps)

    @property
    def skills_used(self) -> list[str]:
        """The skills that the agent loaded through a skill tool, or whose SKILL.md it read."""
        names: list[str] = []
        for call in self.tool_calls:
            if call.function_name.lower() == "skill":
                names.append(str(call.arguments.get("skill") or call.arguments.get("name")))
            else:
                names += _SKILL_FILE.findall(str(call.arguments))
        return list(dict.fromkeys(names))

    @property
    def usage(self) -> Usage:
        """The usage is the stated totals, else the sums over the steps."""

        def amount(name: str) -> Any:
            stated = getattr(self.final_metrics, f"total_{name}", None)
            parts = (getattr(step.metrics, name) for step in self.steps if step.metrics)
            return total(parts) if stated is None and self.is_whole else stated

        return Usage(
            n_input_tokens=amount("prompt_tokens"),
            n_cache_tokens=amount("cached_tokens"),
            n_output_tokens=amount("completion_tokens"),
            cost_usd=amount("cost_usd"),
        )

    @property
    def numbers(self) -> dict[str, float]:
        """The numbers for gates beyond cost and tokens, which need every turn to be on record."""
        if not (self.turns and self.is_whole):
            return {}
        if any(step.extra == NOT_A_TURN for step in self.steps):
            return {"tool_calls": len(self.tool_calls)}
        return {"tool_calls": len(self.tool_calls), "turns": self.turns}

    def to_json(self) -> str:
        return self.model_dump_json(indent=2, exclude_none=True)
