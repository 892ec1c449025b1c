"""Puts an agent's commands into a trajectory that shows no tool calls of its own."""

from dataclasses import dataclass, field
from datetime import datetime

from pytest_harbor.environments.container import ExecResult
from pytest_harbor.masking import SECRETS
from pytest_harbor.results.trajectory import (
    NOT_A_TURN,
    Observation,
    ToolCall,
    ToolResult,
    Trajectory,
    TrajectoryStep,
)
from pytest_harbor.results.trial import now

TOOL = "shell"

_MOST_CHARACTERS = 65536


@dataclass
class RecordedCommand:
    command: str
    started: datetime = field(default_factory=now)
    #: This is None for a command that did not end.
    output: str | None = None

    def end(self, result: ExecResult) -> None:
        text = result.stdout + result.stderr
        text = text if len(text) <= _MOST_CHARACTERS else f"...{_masked_end(text)}"
        self.output = f"{text}\nexit code {result.return_code}" if result.return_code else text


def _masked_end(text: str) -> str:
    """Mask before cutting, since half a secret would not be recognised later."""
    return SECRETS.mask(text)[-_MOST_CHARACTERS:]


def add_commands(trajectory: Trajectory, commands: list[RecordedCommand]) -> None:
    """Add each command to the turn before it. With no turns, each is a step of its own."""
    turns = [step for step in trajectory.steps if step.source == "agent"]
    starts = [_start_of(turn) for turn in turns]
    for number, command in enumerate(commands, 1):
        earlier = [turn for turn, at in zip(turns, starts, strict=True) if at <= command.started]
        step = (earlier or turns[:1] or [add_step(trajectory, "", command.started)])[-1]
        call_id, arguments = f"command-{number}", {"command": command.command}
        call = ToolCall(tool_call_id=call_id, function_name=TOOL, arguments=arguments)
        step.tool_calls = [*(step.tool_calls or ()), call]
        step.observation = step.observation or Observation(results=[])
        step.observation.results.append(ToolResult(source_call_id=call_id, content=command.output))


def add_step(trajectory: Trajectory, message: str, at: datetime) -> TrajectoryStep:
    number = len(trajectory.steps) + 1
    step = TrajectoryStep(
        step_id=number, source="agent", message=message, timestamp=at.isoformat(), extra=NOT_A_TURN
    )
    trajectory.steps.append(step)
    return step


def _start_of(turn: TrajectoryStep) -> datetime:
    """Return when a turn began. An agent's own trajectory need not say."""
    try:
        return datetime.fromisoformat(str(turn.timestamp).replace("Z", "+00:00")).astimezone()
    except ValueError:
        return now()
