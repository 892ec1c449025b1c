"""Turns events into a trajectory."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from pytest_harbor.agents.logs import events
from pytest_harbor.agents.logs.events import Event
from pytest_harbor.results.trajectory import (
    Observation,
    StepMetrics,
    ToolCall,
    ToolResult,
    Trajectory,
    TrajectoryAgent,
    TrajectoryStep,
)


def trajectory(
    log: Iterable[Event], instruction: str, agent: TrajectoryAgent, usage: Mapping[str, StepMetrics]
) -> Trajectory:
    """Make one step of each reply of the model, whose `usage` is given by its id.

    The log may break off anywhere.
    """
    session, replies = None, _Replies(usage)
    for event in log:
        match event:
            case events.Started():
                session = session or event.session
            case _:
                replies.add(event)
    prompt = TrajectoryStep(step_id=1, source="user", message=instruction)
    steps = [reply.as_step(number) for number, reply in enumerate(replies.all, 2)]
    return Trajectory(session_id=session, agent=agent, steps=[prompt, *steps])


@dataclass
class _Reply:
    model: str | None = None
    metrics: StepMetrics | None = None
    timestamp: str | None = None
    words: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    calls: dict[str, ToolCall] = field(default_factory=dict)
    results: list[ToolResult] = field(default_factory=list)

    def as_step(self, number: int) -> TrajectoryStep:
        return TrajectoryStep(
            step_id=number,
            source="agent",
            model_name=self.model,
            metrics=self.metrics,
            timestamp=self.timestamp,
            message="\n\n".join(self.words),
            reasoning_content="\n\n".join(self.reasoning) or None,
            tool_calls=list(self.calls.values()) or None,
            observation=Observation(results=self.results) if self.results else None,
        )


class _Replies:
    """Sorts events by the reply that they belong to."""

    def __init__(self, usage: Mapping[str, StepMetrics]) -> None:
        self._usage = usage
        self.all: list[_Reply] = []
        self._by_id: dict[str, _Reply] = {}
        self._by_call: dict[str, _Reply] = {}
        self._open: _Reply | None = None

    def add(self, event: Event) -> None:
        match event:
            case events.Replied():
                self._open = self._by_id.get(event.reply_id)
                reply = self._by_id[event.reply_id] = self._current()
                reply.model, reply.metrics = event.model, self._usage.get(event.reply_id)
                reply.timestamp = reply.timestamp or event.timestamp
            case events.Said(is_reasoning=True):
                self._current().reasoning.append(event.text)
            case events.Said():
                self._current().words.append(event.text)
            case events.Called():
                # Codex states a call when it starts and again, in full, when it ends.
                reply = self._by_call.get(event.call_id) or self._current()
                self._by_call[event.call_id] = reply
                reply.calls[event.call_id] = ToolCall(
                    tool_call_id=event.call_id, function_name=event.tool, arguments=event.arguments
                )
            case events.Returned() if event.call_id in self._by_call:
                result = ToolResult(source_call_id=event.call_id, content=event.content)
                self._by_call[event.call_id].results.append(result)
                self._open = None  # Where replies are not marked, a result ends one.

    def _current(self) -> _Reply:
        if self._open is None:
            self._open = _Reply()
            self.all.append(self._open)
        return self._open
