"""Gives a trajectory the usage of its calls, and steps if the agent has written none."""

import json
from collections.abc import Iterable, Sequence

from pytest_harbor.gateway.dialects import Turn
from pytest_harbor.gateway.recording import RecordedCall
from pytest_harbor.results.trajectory import (
    FinalMetrics,
    Observation,
    StepMetrics,
    ToolCall,
    ToolResult,
    Trajectory,
    TrajectoryStep,
)


def with_usage(trajectory: Trajectory, calls: Sequence[StepMetrics]) -> Trajectory:
    """Replace the totals by the sums over `calls`. One unknown part makes a sum unknown."""
    totals = trajectory.final_metrics.model_dump() if trajectory.final_metrics else {}
    for name in StepMetrics.model_fields:
        amounts = [getattr(call, name) for call in calls]
        if set(amounts) == {None}:  # What the wire never says, the agent may know.
            continue
        totals[f"total_{name}"] = None if None in amounts else round(sum(amounts), 12)
        for step in trajectory.steps if None in amounts else ():
            if step.metrics:  # Or the steps would add up to less than was spent.
                setattr(step.metrics, name, None)
    trajectory.final_metrics = FinalMetrics.model_validate(totals)
    return trajectory


def steps_of(calls: Iterable[RecordedCall]) -> list[TrajectoryStep]:
    """Return a step for each prompt and reply. A tool's result goes to the step of its call."""
    steps: list[TrajectoryStep] = []
    unanswered: list[tuple[ToolCall, TrajectoryStep]] = []
    system_prompts: set[str] = set()
    for call in calls:
        dialect, response = call.request.dialect, call.response
        reply = response and not response.error and response.whole(dialect)
        if not (reply and call.request.endpoint.billing):
            continue
        for turn in call.request.new_turns if steps else call.request.turns:
            if turn.role == "tool":
                _add_result(turn, unanswered)
            elif turn.role != "assistant" and turn.text and turn.text not in system_prompts:
                system_prompts |= {turn.text} if turn.role == "system" else set()
                steps.append(TrajectoryStep(step_id=0, source=turn.role, message=turn.text))
        answer = dialect.answer(reply)
        uses = [
            ToolCall(tool_call_id=use.id, function_name=use.name, arguments=use.arguments)
            for use in answer.uses
        ]
        step = TrajectoryStep(
            step_id=0,
            source="agent",
            message=answer.text,
            reasoning_content=answer.reasoning or None,
            timestamp=call.facts["started"],
            model_name=call.request.model,
            tool_calls=uses or None,
            metrics=StepMetrics.model_validate(call.facts["usage"]),
        )
        steps.append(step)
        unanswered += [(use, step) for use in uses]
    return [_finished(step, number) for number, step in enumerate(steps, 1)]


def _finished(step: TrajectoryStep, number: int) -> TrajectoryStep:
    # Output that was cut inside a character has half a surrogate pair, which is no text.
    text = json.dumps(step.model_dump() | {"step_id": number}, ensure_ascii=False)
    return TrajectoryStep.model_validate(json.loads(text.encode(errors="replace")))


def _add_result(turn: Turn, unanswered: list[tuple[ToolCall, TrajectoryStep]]) -> None:
    for index, (use, step) in enumerate(unanswered):
        # Gemini's calls have no id, and its clients make one up that starts with the name.
        if turn.use_id == use.tool_call_id or turn.use_id.startswith(f"{use.tool_call_id}-"):
            step.observation = step.observation or Observation(results=[])
            result = ToolResult(source_call_id=use.tool_call_id, content=turn.text)
            step.observation.results.append(result)
            del unanswered[index]
            return
