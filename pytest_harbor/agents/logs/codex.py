"""Reads `codex exec --json`, and the token counts in Codex's session files."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from pydantic import ConfigDict, NonNegativeInt

from pytest_harbor.agents import faults
from pytest_harbor.agents.logs import events
from pytest_harbor.agents.logs.events import Event, Shape, shaped, text_of
from pytest_harbor.results.trajectory import FinalMetrics

# Codex gives the cause only in words. Each pattern is matched at the start, where the words are
# its own: further on it may quote the API, and the API the model.
_RETRY = re.compile(r"Reconnecting\.\.\. [^(]*\((.*)\)", re.DOTALL)
_STATUS = re.compile(r"(?:unexpected status|exceeded retry limit, last status:) (\d{3})")
_NO_CREDIT = re.compile(r"Quota exceeded|You.ve hit your usage limit")
_NO_MODEL = re.compile(r"The (requested )?model \S+ does not exist")
_REFUSED = re.compile(r"\{|Codex ran out of room|Invalid prompt|This \w+ (was|has been) flagged")


class _Item(Shape):
    model_config = ConfigDict(extra="allow")

    id: str
    type: str
    text: str = ""
    status: Any = None
    command: str = ""
    aggregated_output: str = ""
    server: str = ""
    tool: str = ""
    arguments: Any = None
    result: dict[str, Any] | None = None
    error: dict[str, Any] | None = None


class _Usage(Shape):
    input_tokens: NonNegativeInt
    cached_input_tokens: NonNegativeInt = 0
    output_tokens: NonNegativeInt


class _Error(Shape):
    message: str


class _Line(Shape):
    type: str
    thread_id: str = ""
    item: _Item | None = None
    usage: _Usage | None = None
    message: str = ""
    error: _Error | None = None


class _Counts(Shape):
    total_token_usage: _Usage


class _Payload(Shape):
    info: _Counts | None = None
    #: Written as soon as the reply ends, whereas `info` waits for its tool call.
    thread_token_usage: _Usage | None = None
    #: Of one reply. In a subagent's, the thread is not the session.
    usage: _Usage | None = None
    response_id: str = ""
    thread_id: str = ""
    session_id: str = ""


class _SessionLine(Shape):
    payload: _Payload


def read(text: bytes) -> Iterator[Event]:
    line = shaped(text, _Line)
    if line is None:
        return
    if line.type == "thread.started":
        yield events.Started(line.thread_id)
    elif line.type in ("item.started", "item.completed") and line.item:
        yield from _item(line.item, is_complete=line.type == "item.completed")
    elif line.type == "error" and (retry := _RETRY.match(line.message)):
        # Whatever it says, it must not end the run: Codex reports a command only after it has
        # begun, so even a line before the first one may be a command's.
        yield events.Failed(faults.ApiError, retry[1], will_retry=True)
    elif line.type == "turn.failed" and line.error:
        yield _failure(line.error.message)
    elif line.type == "turn.completed":
        if line.usage:
            yield _spent(line.usage)
        yield events.Ended()


def read_session(lines: Iterable[bytes]) -> Iterator[Event]:
    """What was spent after each reply. The output states it only once all has gone well."""
    for payload in _with_counts(lines):
        if usage := payload.info.total_token_usage if payload.info else payload.thread_token_usage:
            yield _spent(usage)


def add_subagents(totals: FinalMetrics, lines: Iterable[bytes]) -> FinalMetrics:
    """With the tokens in subagents' session files, which Codex's own totals leave out."""
    # By id, since a subagent's file may start with a copy of its parent's.
    replies = {
        payload.response_id: payload.usage
        for payload in _with_counts(lines)
        if payload.usage and payload.thread_id != payload.session_id
    }
    prompt = totals.total_prompt_tokens or 0
    cached = totals.total_cached_tokens or 0
    output = totals.total_completion_tokens or 0
    for usage in replies.values():
        prompt += usage.input_tokens
        cached += usage.cached_input_tokens
        output += usage.output_tokens
    return FinalMetrics(
        total_prompt_tokens=prompt, total_cached_tokens=cached, total_completion_tokens=output
    )


def _with_counts(lines: Iterable[bytes]) -> Iterator[_Payload]:
    for text in lines:
        if b'_token_usage"' in text and (line := shaped(text, _SessionLine)):
            yield line.payload


def _item(item: _Item, *, is_complete: bool) -> Iterator[Event]:
    if item.type in ("agent_message", "reasoning"):
        if is_complete:
            yield events.Said(item.text, is_reasoning=item.type == "reasoning")
        return
    if item.type == "error":  # A mere warning.
        return
    if item.type == "command_execution":
        yield events.Called(item.id, "shell", {"command": item.command})
        result = item.aggregated_output
    elif item.type == "mcp_tool_call":
        arguments = item.arguments if isinstance(item.arguments, dict) else {}
        yield events.Called(item.id, f"mcp__{item.server}__{item.tool}", arguments)
        result = text_of((item.result or {}).get("content") or (item.error or {}).get("message"))
    else:  # Such as file_change and web_search.
        yield events.Called(item.id, item.tool or item.type, item.model_extra or {})
        result = text_of(item.status)
    if is_complete:
        yield events.Returned(item.id, result)


def _failure(message: str) -> events.Failed:
    kind: type[Exception] | None = faults.ApiError
    if status := _STATUS.match(message):
        kind = faults.of_status(int(status[1]))
    elif _NO_CREDIT.match(message):
        kind = faults.ApiUsageLimitError
    elif _NO_MODEL.match(message):
        kind = faults.ModelNotFoundError
    elif _REFUSED.match(message):
        kind = None
    return events.Failed(kind, message)


def _spent(usage: _Usage) -> events.Spent:
    return events.Spent(
        FinalMetrics(
            total_prompt_tokens=usage.input_tokens,
            total_cached_tokens=usage.cached_input_tokens,
            total_completion_tokens=usage.output_tokens,
        )
    )
