"""Reads a copy of a model call, in each of the four APIs. Nothing here changes what is sent."""

import hashlib
import json
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal

from pytest_harbor.gateway.upstreams import ANTHROPIC, GEMINI, OPENAI, Vendor

Json = dict[str, Any]
Role = Literal["system", "user", "assistant", "tool"]
#: A piece of streamed text: what it continues, and the table and key that hold it.
_Delta = tuple[object, Json, str]

_ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
}
_WEB_TOOL = re.compile(r"(openrouter:)?(web_?(search|fetch)|google_?search|url_?context|mcp)", re.I)
_WEB_MODEL = re.compile(r":online$|-search-(preview|api)|deep-research")


@dataclass(frozen=True)
class ToolUse:
    id: str
    name: str
    arguments: Json


@dataclass(frozen=True)
class Turn:
    """Holds one message of a conversation, in terms that all APIs share."""

    role: Role
    text: str = ""
    reasoning: str = ""
    uses: list[ToolUse] = field(default_factory=list)
    #: The tool call that a turn of the role `tool` answers.
    use_id: str = ""


class Dialect(ABC):
    """Knows the shapes of one API. A value of another shape than expected is read as empty."""

    #: The keys of a request that hold its conversation and its system prompt.
    history_key: str
    system_keys: tuple[str, ...] = ()

    @abstractmethod
    def turns_of(self, item: Json) -> Iterator[Turn]:
        """Read one item of a conversation."""

    @abstractmethod
    def output(self, reply: Json) -> list[Json]:
        """Return the items that a whole reply adds to the conversation."""

    @abstractmethod
    def delta(self, event: Json) -> _Delta | None:
        """Find the text of an event that only continues earlier text."""

    @abstractmethod
    def assemble(self, events: list[Json]) -> Json | None:
        """Return the reply that a stream adds up to, or None if the stream has no proper end."""

    def turns(self, request: Json) -> list[Turn]:
        system = [Turn("system", _text(request[key])) for key in self.system_keys if key in request]
        history = request.get(self.history_key)
        items = [{"role": "user", "content": history}] if isinstance(history, str) else history
        return system + [turn for item in tables(items) for turn in self.turns_of(item)]

    def answer(self, reply: Json) -> Turn:
        turns = [turn for item in self.output(reply) for turn in self.turns_of(item)]
        text = "".join(turn.text for turn in turns)
        reasoning = "".join(turn.reasoning for turn in turns)
        return Turn("assistant", text, reasoning, [use for turn in turns for use in turn.uses])

    def tools(self, request: Json) -> list[Json]:
        """Return the tools on offer. Codex declares some inside the conversation."""
        holders = [request, *tables(request.get(self.history_key))]
        return [tool for holder in holders for tool in tables(holder.get("tools"))]

    def web_access(self, request: Json, model: str) -> str | None:
        """Name the part of a request that has the provider reach the web for the model."""
        asked = [str(tool.get("type", key)) for tool in self.tools(request) for key in tool]
        asked += [key for key, value in request.items() if value not in (None, [])]
        asked += [f"{plugin.get('id')}_search" for plugin in tables(request.get("plugins"))]
        return next(filter(_WEB_TOOL.match, asked), model if _WEB_MODEL.search(model) else None)

    def merged(self, events: Iterable[Any]) -> list[Any]:
        """Join the pieces of streamed text, so that a record is small and can be masked."""
        kept = []
        pairs = ((each, self.delta(table(each))) for each in events if each != {"type": "ping"})
        for _, group in groupby(pairs, lambda pair: pair[1][0] if pair[1] else object()):
            first, delta = next(group)
            if delta:
                _, holder, key = delta
                holder[key] += "".join(more[1][more[2]] for _, more in group if more)
            kept.append(first)
        return kept


class _Messages(Dialect):
    history_key = "messages"
    system_keys = ("system",)

    def turns_of(self, item: Json) -> Iterator[Turn]:
        content = item.get("content")
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        for block in tables(blocks):
            match block.get("type"):
                case "tool_result":
                    answered = str(block.get("tool_use_id"))
                    yield Turn("tool", _text(block.get("content")), use_id=answered)
                case "tool_use" | "server_tool_use":
                    yield _using(block.get("id"), block.get("name"), block.get("input"))
                case "thinking" | "redacted_thinking":
                    yield Turn("assistant", reasoning=_text(block.get("thinking")))
                case _:
                    yield Turn(_role(item), _text(block))

    def output(self, reply: Json) -> list[Json]:
        return [reply | {"role": "assistant"}]

    def delta(self, event: Json) -> _Delta | None:
        return _piece(event.get("index"), table(event.get("delta")), "text thinking partial_json")

    def assemble(self, events: list[Json]) -> Json | None:
        reply: Json = {}
        blocks: dict[str, Json] = {}
        for event in events:
            index = str(event.get("index"))
            reply |= table(event.get("message"))
            counts = {k: v for k, v in table(event.get("usage")).items() if v is not None}
            reply["usage"] = table(reply.get("usage")) | counts
            if "content_block" in event:
                blocks[index] = dict(table(event["content_block"]))
            if (piece := self.delta(event)) and index in blocks:
                key = "input" if piece[2] == "partial_json" else piece[2]
                _append(blocks[index], key, piece[1][piece[2]])
        has_ended = any(event.get("type") == "message_stop" for event in events)
        return reply | {"content": list(blocks.values())} if has_ended else None


class _Chat(Dialect):
    history_key = "messages"

    def turns_of(self, item: Json) -> Iterator[Turn]:
        reasoning = _text(item.get("reasoning_content") or item.get("reasoning"))
        answered = str(item.get("tool_call_id", ""))
        yield Turn(_role(item), _text(item.get("content")), reasoning, use_id=answered)
        for call in tables(item.get("tool_calls")):
            function = table(call.get("function"))
            yield _using(call.get("id"), function.get("name"), function.get("arguments"))

    def output(self, reply: Json) -> list[Json]:
        return [table(_first(reply.get("choices")).get("message")) | {"role": "assistant"}]

    def delta(self, event: Json) -> _Delta | None:
        choices = tables(event.get("choices"))
        if len(choices) != 1 or choices[0].get("finish_reason") or event.get("usage"):
            return None
        delta, index = table(choices[0].get("delta")), choices[0].get("index")
        if sum(bool(value) for key, value in delta.items() if key != "role") != 1:
            return None
        if len(calls := tables(delta.get("tool_calls"))) == 1:
            function = table(calls[0].get("function"))
            is_start = calls[0].get("id") or function.get("name")
            return (
                None if is_start else _piece((index, calls[0].get("index")), function, "arguments")
            )
        return _piece(index, delta, "content reasoning_content reasoning")

    def assemble(self, events: list[Json]) -> Json | None:
        reply: Json = {}
        message: Json = {}
        calls: dict[str, Json] = {}
        has_ended = False
        for event in events:
            reply |= {key: value for key, value in event.items() if value}
            choice = _first(event.get("choices"))
            has_ended |= bool(choice.get("finish_reason") or event.get("data") == "[DONE]")
            delta = {} if choice.get("index") else table(choice.get("delta"))
            for key in ("content", "reasoning_content", "reasoning"):
                _append(message, key, delta.get(key))
            for piece in tables(delta.get("tool_calls")):
                call = calls.setdefault(str(piece.get("index")), {"function": {}})
                call["id"] = piece.get("id") or call.get("id")
                for key in ("name", "arguments"):
                    _append(call["function"], key, table(piece.get("function")).get(key))
        message["tool_calls"] = list(calls.values())
        return reply | {"choices": [{"message": message}]} if has_ended else None


class _Responses(Dialect):
    history_key = "input"
    system_keys = ("instructions",)

    def turns_of(self, item: Json) -> Iterator[Turn]:
        kind, call_id = str(item.get("type", "message")), item.get("call_id") or item.get("id")
        if kind == "message":
            yield Turn(_role(item), _text(item.get("content")))
        elif kind == "reasoning":
            yield Turn("assistant", reasoning=_text(item.get("summary")))
        elif kind.endswith("_output"):
            yield Turn("tool", _text(item.get("output")), use_id=str(call_id))
        elif kind.endswith("_call"):
            given = item.get("arguments") or item.get("input") or item.get("action")
            yield _using(call_id, item.get("name", kind), given)

    def output(self, reply: Json) -> list[Json]:
        return tables(reply.get("output"))

    def delta(self, event: Json) -> _Delta | None:
        place = [event.get(key) for key in ("type", "item_id", "content_index", "summary_index")]
        return _piece(place, event, "delta")

    def assemble(self, events: list[Json]) -> Json | None:
        def of(key: str, *kinds: str) -> list[Json]:
            return [table(event.get(key)) for event in events if event.get("type") in kinds]

        ends = of("response", "response.completed", "response.incomplete", "response.failed")
        items = of("item", "response.output_item.done")
        return ends[-1] | {"output": ends[-1].get("output") or items} if ends else None


class _Gemini(Dialect):
    history_key = "contents"
    system_keys = ("systemInstruction", "system_instruction")

    def turns_of(self, item: Json) -> Iterator[Turn]:
        for part in tables(item.get("parts")):
            if call := table(part.get("functionCall") or part.get("function_call")):
                yield _using(call.get("id") or call.get("name"), call.get("name"), call.get("args"))
            elif done := table(part.get("functionResponse") or part.get("function_response")):
                answered = str(done.get("id") or done.get("name"))
                yield Turn("tool", json.dumps(done.get("response")), use_id=answered)
            elif part.get("thought"):
                yield Turn("assistant", reasoning=_text(part))
            else:
                yield Turn(_role(item), _text(part))

    def output(self, reply: Json) -> list[Json]:
        return [table(_first(reply.get("candidates")).get("content")) | {"role": "model"}]

    def delta(self, event: Json) -> _Delta | None:
        candidates = tables(event.get("candidates"))
        parts = tables(self.output(event)[0].get("parts"))
        if len(candidates) != 1 or "finishReason" in candidates[0] or len(parts) != 1:
            return None
        is_plain = parts[0].keys() <= {"text", "thought"}
        return _piece(parts[0].get("thought"), parts[0], "text") if is_plain else None

    def assemble(self, events: list[Json]) -> Json | None:
        reply = {key: value for event in events for key, value in event.items()}
        parts = [part for each in events for part in tables(self.output(each)[0].get("parts"))]
        has_ended = any("finishReason" in _first(event.get("candidates")) for event in events)
        whole = reply | {"candidates": [{"content": {"parts": parts}}]}
        return whole if has_ended or "promptFeedback" in reply else None


@dataclass(frozen=True)
class Endpoint:
    """Describes one kind of model call. The gateway lets no other request through."""

    vendor: Vendor
    #: The path, without the vendor's `base_path`.
    pattern: str
    dialect: Dialect
    #: How genai-prices reads a reply's usage: its provider and API flavor. None for a free call.
    billing: tuple[str, str] | None


_GEMINI_MODEL = r"/v1(beta|alpha)?/models/(?P<model>[\w.-]+):"
_ENDPOINTS = (
    Endpoint(ANTHROPIC, "/v1/messages", _Messages(), ("anthropic", "default")),
    Endpoint(ANTHROPIC, "/v1/messages/count_tokens", _Messages(), None),
    Endpoint(OPENAI, "/chat/completions", _Chat(), ("openai", "chat")),
    Endpoint(OPENAI, "/responses(/compact)?", _Responses(), ("openai", "responses")),
    Endpoint(OPENAI, "/responses/input_tokens", _Responses(), None),
    Endpoint(OPENAI, "/embeddings", _Responses(), ("openai", "embeddings")),
    Endpoint(GEMINI, _GEMINI_MODEL + "(streamG|g)enerateContent", _Gemini(), ("google", "default")),
    Endpoint(GEMINI, _GEMINI_MODEL + "countTokens", _Gemini(), None),
)


@dataclass(frozen=True)
class Request:
    """Holds a model call's request, parsed."""

    endpoint: Endpoint
    path: str
    body: Json

    @property
    def dialect(self) -> Dialect:
        return self.endpoint.dialect

    @property
    def model(self) -> str:
        named = re.match(_GEMINI_MODEL, self.path)
        return named["model"] if named else str(self.body.get("model", ""))

    @property
    def turns(self) -> list[Turn]:
        return self.dialect.turns(self.body)

    @property
    def new_turns(self) -> list[Turn]:
        """Return what the model has not answered yet."""
        turns = self.turns
        answers = (number for number, turn in enumerate(turns, 1) if turn.role == "assistant")
        return turns[max(answers, default=0) :]


def endpoint_at(path: str) -> Endpoint | None:
    return next((each for each in _ENDPOINTS if re.fullmatch(each.pattern, path, re.ASCII)), None)


def table(value: object) -> Json:
    return value if isinstance(value, dict) else {}


def tables(value: object) -> list[Json]:
    """Return the tables in a list. Gemini also takes a single one in the list's place."""
    items = value if isinstance(value, list) else [value]
    return [item for item in items if isinstance(item, dict)]


def _first(value: object) -> Json:
    return next(iter(tables(value)), {})


def _role(item: Json) -> Role:
    return _ROLES.get(str(item.get("role")), "user")


def _text(content: object) -> str:
    """Return the text of a message's content. An image or a file stands there as its hash."""
    if isinstance(content, list):
        return "\n".join(map(_text, content))
    if not isinstance(content, dict):
        return "" if content is None else str(content)
    if "text" in content or "parts" in content:
        return _text(content.get("text", content.get("parts")))
    stable = {key: value for key, value in content.items() if key != "cache_control"}
    digest = hashlib.sha256(json.dumps(stable, sort_keys=True).encode()).hexdigest()
    return f"[{content.get('type', 'file')} #{digest[:6]}]"


def _using(use_id: object, name: object, arguments: object) -> Turn:
    parsed = arguments
    if isinstance(arguments, str):
        try:
            parsed = json.loads(arguments or "{}")
        except (ValueError, RecursionError):
            parsed = arguments
    given = parsed if isinstance(parsed, dict) else {"input": arguments} if arguments else {}
    return Turn("assistant", uses=[ToolUse(str(use_id), str(name), given)])


def _piece(place: object, holder: Json, keys: str) -> _Delta | None:
    found = (key for key in keys.split() if holder.get(key) and isinstance(holder[key], str))
    return next((((place, key), holder, key) for key in found), None)


def _append(holder: Json, key: str, more: object) -> None:
    if isinstance(more, str):
        holder[key] = (holder[key] if isinstance(holder.get(key), str) else "") + more
