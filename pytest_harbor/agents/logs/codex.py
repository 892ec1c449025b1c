"""Reads `codex exec --json`."""

from collections.abc import Iterator
from typing import Any

from pydantic import ConfigDict

from pytest_harbor.agents.logs import events
from pytest_harbor.agents.logs.events import Event, Shape, shaped, text_of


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


class _Error(Shape):
    message: str


class _Line(Shape):
    type: str
    thread_id: str = ""
    item: _Item | None = None
    error: _Error | None = None


def read(text: bytes) -> Iterator[Event]:
    line = shaped(text, _Line)
    if line is None:
        return
    if line.type == "thread.started":
        yield events.Started(line.thread_id)
    elif line.type in ("item.started", "item.completed") and line.item:
        yield from _item(line.item, is_complete=line.type == "item.completed")
    elif line.type == "turn.failed" and line.error:
        yield events.Failed(line.error.message)
    elif line.type == "turn.completed":
        yield events.Ended()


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
