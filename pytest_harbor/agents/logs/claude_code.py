"""Reads `claude --print --output-format=stream-json`."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from pydantic import NonNegativeFloat, NonNegativeInt

from pytest_harbor.agents import faults
from pytest_harbor.agents.logs import events
from pytest_harbor.agents.logs.events import Event, Shape, shaped, text_of
from pytest_harbor.results.trajectory import FinalMetrics, StepMetrics

_CAUSES = {
    "authentication_failed": faults.AgentAuthenticationError,
    "billing_error": faults.ApiUsageLimitError,
    "model_not_found": faults.ModelNotFoundError,
    "rate_limit": faults.ApiRateLimitError,
    "server_error": faults.ApiError,
}


class _Block(Shape):
    type: str
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: dict[str, Any] = {}  # noqa: RUF012
    tool_use_id: str = ""
    content: Any = None


class _Usage(Shape):
    input_tokens: NonNegativeInt | None = None
    cache_read_input_tokens: NonNegativeInt | None = None
    cache_creation_input_tokens: NonNegativeInt | None = None


class _Message(Shape):
    id: str = ""
    model: str | None = None
    content: list[_Block]
    usage: _Usage = _Usage.model_construct()


class _ModelUsage(Shape):
    inputTokens: NonNegativeInt
    outputTokens: NonNegativeInt
    cacheReadInputTokens: NonNegativeInt = 0
    cacheCreationInputTokens: NonNegativeInt = 0
    costBasis: str | None = None


class _Server(Shape):
    name: str
    status: str


class _Line(Shape):
    type: str
    subtype: str = ""
    session_id: str = ""
    timestamp: datetime | None = None
    parent_tool_use_id: str | None = None
    mcp_servers: tuple[_Server, ...] = ()
    message: _Message | None = None
    error: str | None = None
    error_status: int | None = None
    api_error_status: int | None = None
    is_error: bool = False
    result: str = ""
    total_cost_usd: NonNegativeFloat | None = None
    modelUsage: dict[str, _ModelUsage] | None = None


def read(text: bytes) -> Iterator[Event]:
    line = shaped(text, _Line)
    if line is None:
        return
    if (line.type, line.subtype) == ("system", "init"):
        absent = (server.name for server in line.mcp_servers if server.status != "connected")
        yield events.Started(line.session_id, tuple(absent))
    elif (line.type, line.subtype) == ("system", "api_retry"):
        kind = _CAUSES.get(line.error or "", faults.ApiError)
        answer = f"status {line.error_status}, {line.error}" if line.error_status else "no answer"
        yield events.Failed(kind, answer, will_retry=True)
    elif line.type == "result":
        if line.modelUsage is not None:
            yield events.Spent(_totals(list(line.modelUsage.values()), line.total_cost_usd))
        # After a failed request the subtype is "success", and the line before has the cause.
        if not (line.is_error and line.subtype == "success"):
            yield events.Ended(line.subtype if line.is_error else "")
    elif line.type == "assistant" and line.message:
        yield from _reply(line, line.message)
    elif line.type == "user" and line.message:
        results = (block for block in line.message.content if block.type == "tool_result")
        yield from (events.Returned(each.tool_use_id, text_of(each.content)) for each in results)


def _reply(line: _Line, message: _Message) -> Iterator[Event]:
    if line.error:  # Written by Claude Code, in the model's place.
        if not line.parent_tool_use_id:
            kind = _CAUSES.get(line.error) or faults.of_status(line.api_error_status)
            if line.error == "unknown" and line.api_error_status is None:
                kind = faults.ApiError
            yield events.Failed(kind, " ".join(block.text for block in message.content))
        return
    usage, metrics = message.usage, None
    if usage.input_tokens is not None:  # Its count of output tokens is only the opening one.
        cached = usage.cache_read_input_tokens or 0
        prompt = usage.input_tokens + cached + (usage.cache_creation_input_tokens or 0)
        metrics = StepMetrics(prompt_tokens=prompt, cached_tokens=cached)
    time = line.timestamp.isoformat() if line.timestamp else None
    yield events.Replied(message.id, message.model, metrics, time)
    for block in message.content:
        if block.type == "tool_use":
            yield events.Called(block.id, block.name, block.input)
        elif block.text or block.thinking:
            yield events.Said(block.text or block.thinking, is_reasoning=not block.text)


def _totals(models: list[_ModelUsage], cost: float | None) -> FinalMetrics:
    """Over all models, since subagents and summaries are paid for too."""
    cached = sum(each.cacheReadInputTokens for each in models)
    fresh = sum(each.inputTokens + each.cacheCreationInputTokens for each in models)
    is_guessed = any(each.costBasis == "unknown" for each in models)
    return FinalMetrics(
        total_prompt_tokens=fresh + cached,
        total_cached_tokens=cached,
        total_completion_tokens=sum(each.outputTokens for each in models),
        total_cost_usd=None if is_guessed else cost,
    )
