"""From events to a trajectory."""

from collections.abc import Iterable

from pytest_harbor.agents.logs import events
from pytest_harbor.agents.logs.events import Event
from pytest_harbor.results.trajectory import (
    Observation,
    ToolCall,
    ToolResult,
    Trajectory,
    TrajectoryAgent,
    TrajectoryStep,
)


def trajectory(log: Iterable[Event], instruction: str, agent: TrajectoryAgent) -> Trajectory:
    """One step for each reply of the model. The log may break off anywhere."""
    whole = Trajectory(
        agent=agent, steps=[TrajectoryStep(step_id=1, source="user", message=instruction)]
    )
    replies: dict[str, TrajectoryStep] = {}
    calls: dict[str, tuple[TrajectoryStep, ToolCall]] = {}
    current: TrajectoryStep | None = None

    def new_step() -> TrajectoryStep:
        whole.steps.append(TrajectoryStep(step_id=len(whole.steps) + 1, source="agent"))
        return whole.steps[-1]

    for event in log:
        match event:
            case events.Started():
                whole.session_id = whole.session_id or event.session
            case events.Spent():
                whole.final_metrics = event.totals
            case events.Replied():
                current = replies[event.reply_id] = replies.get(event.reply_id) or new_step()
                current.model_name, current.metrics = event.model, event.metrics
                current.timestamp = current.timestamp or event.timestamp
            case events.Said(is_reasoning=True):
                current = current or new_step()
                current.reasoning_content = _joined(current.reasoning_content, event.text)
            case events.Said():
                current = current or new_step()
                current.message = _joined(current.message, event.text)
            case events.Called() if event.call_id in calls:
                calls[event.call_id][1].arguments = event.arguments
            case events.Called():
                current = current or new_step()
                call = ToolCall(
                    tool_call_id=event.call_id, function_name=event.tool, arguments=event.arguments
                )
                current.tool_calls = [*(current.tool_calls or ()), call]
                calls[event.call_id] = current, call
            case events.Returned() if event.call_id in calls:
                step = calls[event.call_id][0]
                step.observation = step.observation or Observation(results=[])
                result = ToolResult(source_call_id=event.call_id, content=event.content)
                step.observation.results.append(result)
                current = None  # Where replies are not marked, a result ends one.
    return whole


def _joined(earlier: object, text: str) -> str:
    return f"{earlier}\n\n{text}" if earlier else text
