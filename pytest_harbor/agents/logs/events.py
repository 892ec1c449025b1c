"""Describes what an agent's program reports, in terms that all programs share."""

import json
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict


@dataclass(frozen=True)
class Started:
    session: str
    unconnected_servers: tuple[str, ...] = ()


@dataclass(frozen=True)
class Replied:
    """What follows belongs to this reply of the model."""

    reply_id: str
    model: str | None
    timestamp: str | None


@dataclass(frozen=True)
class Said:
    text: str
    is_reasoning: bool = False


@dataclass(frozen=True)
class Called:
    call_id: str
    tool: str
    arguments: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Returned:
    call_id: str
    content: str


@dataclass(frozen=True)
class Failed:
    """The program gave up on a request to the model. Only the gateway can tell why."""

    message: str


@dataclass(frozen=True)
class Ended:
    """The program stopped for a reason of its own, such as having finished."""

    message: str = ""


Event = Started | Replied | Said | Called | Returned | Failed | Ended


class Shape(BaseModel):
    """Declares the fields of a line that we read."""

    model_config = ConfigDict(defer_build=True, allow_inf_nan=False, protected_namespaces=())


S = TypeVar("S", bound=Shape)


def shaped(line: bytes, shape: type[S]) -> S | None:
    """Parse a line. Return None if it is cut off, or is not the program's."""
    try:
        # Output that was cut inside a character has half a surrogate pair, which is no text.
        text = json.dumps(json.loads(line), ensure_ascii=False)
        return shape.model_validate_json(text.encode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def text_of(content: Any) -> str:
    """Return the text of a tool's result, which may be a list of parts."""
    if not isinstance(content, list):
        return str(content or "")
    parts = (part for part in content if isinstance(part, dict))
    return "\n".join(str(part.get("text", f"[{part.get('type')}]")) for part in parts)
