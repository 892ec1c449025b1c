"""Turns TOML files into tables and back, and says clearly what is wrong with them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import tomli
from pydantic import ValidationError

from pytest_harbor import limits
from pytest_harbor.errors import TaskError
from pytest_harbor.tasks.config import Table
from pytest_harbor.tasks.files import read_text
from pytest_harbor.tasks.problems import INVALID_CONFIG, Keys, Problem, file_problem

T = TypeVar("T", bound=Table)


@dataclass(frozen=True)
class UnknownKey:
    keys: Keys
    value: object
    #: The known key of the same table that is most like it.
    nearest: str | None

    @property
    def path(self) -> str:
        return ".".join(map(str, self.keys))

    def __str__(self) -> str:
        hint = f"; did you mean {self.nearest}?" if self.nearest else ""
        return f"unknown key {self.path}{hint}"


def read_toml(path: Path, limit: int = limits.TASK_TOML_BYTES) -> dict[str, Any]:
    try:
        return tomli.loads(read_text(path, limit))
    except (tomli.TOMLDecodeError, RecursionError) as error:
        line = getattr(error, "lineno", None)
        problem = file_problem(path, f"is not valid TOML: {error}", INVALID_CONFIG, line)
        raise TaskError(problem) from None


def write_toml(table: dict[str, Any], within: str = "") -> str:
    """Spell a table that `read_toml` gave. Digests depend on this exact spelling."""
    inner = {key: value for key, value in table.items() if isinstance(value, dict)}
    text = "".join(f"{_pair(key, value)}\n" for key, value in table.items() if key not in inner)
    for key, value in inner.items():
        name = within + _key(key)
        text += f"\n[{name}]\n{write_toml(value, f'{name}.')}"
    return text


def _pair(key: str, value: object) -> str:
    return f"{_key(key)} = {_spelt(value)}"


def _key(key: str) -> str:
    return key if re.fullmatch(r"[A-Za-z0-9_-]+", key) else _spelt(key)


def _spelt(value: object) -> str:
    if isinstance(value, dict):
        return f"{{{', '.join(_pair(*each) for each in value.items())}}}"
    if isinstance(value, list):
        return f"[{', '.join(map(_spelt, value))}]"
    if isinstance(value, str | bool):
        return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
    return str(value)  # Python spells numbers, dates and times as TOML does.


def validate(model: type[T], data: object, source: object, within: Keys = ()) -> T:
    """Check `data`, which is the table `within` of a file, or has `source` for its label."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        places = [(*within, *each["loc"]) for each in error.errors()]
        message = "; ".join(
            f"{'.'.join(map(str, keys)) or 'top level'}:"
            f" {each['msg'].removeprefix('Value error, ')}"
            for keys, each in zip(places, error.errors(), strict=True)
        )
        if isinstance(source, Path):
            raise TaskError(Problem(source, message, INVALID_CONFIG, keys=places[0])) from None
        raise TaskError(f"{source}: {message}") from None


def unknown_keys(table: Table, within: Keys = ()) -> Iterator[UnknownKey]:
    fields = type(table).model_fields
    known = [key for key, field in fields.items() if not field.exclude]
    for key, value in (table.model_extra or {}).items():
        nearest = get_close_matches(key.lower(), known, n=1)
        yield UnknownKey((*within, key), value, next(iter(nearest), None))
    for key in sorted(table.model_fields_set.intersection(known)):
        value = getattr(table, key)
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, Table):
                yield from unknown_keys(child, (*within, key))
