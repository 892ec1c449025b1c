"""Reads `claude --print --output-format=stream-json`."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from pytest_harbor.agents.logs import events
from pytest_harbor.agents.logs.events import Event, Shape, shaped, text_of


class _Block(Shape):
    type: str
    text: str = ""
    thinking: str = ""
    id: str = ""
    name: str = ""
    input: dict[str, Any] = {}  # noqa: RUF012
    tool_use_id: str = ""
    content: Any = None


class _Message(Shape):
    id: str = ""
    model: str | None = None
    content: list[_Block]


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
    is_error: bool = False


def read(text: bytes) -> Iterator[Event]:
    line = shaped(text, _Line)
    if line is None:
        return
    if (line.type, line.subtype) == ("system", "init"):
        absent = (server.name for server in line.mcp_servers if server.status != "connected")
        yield events.Started(line.session_id, tuple(absent))
    elif line.type == "result":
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
            yield events.Failed(" ".join(block.text for block in message.content))
        return
    time = line.timestamp.isoformat() if line.timestamp else None
    yield events.Replied(message.id, message.model, time)
    for block in message.content:
        if block.type == "tool_use":
            yield events.Called(block.id, block.name, block.input)
        elif block.text or block.thinking:
            yield events.Said(block.text or block.thinking, is_reasoning=not block.text)
