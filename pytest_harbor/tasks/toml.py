"""Turns TOML files into tables, and says clearly what is wrong with them."""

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

T = TypeVar("T", bound=Table)

_NETWORK_KEYS = ("network_mode", "allowed_hosts", "allow_internet")
_NETWORK_WORDS = ("network", "networking", "no_network", "internet", "allow_network")


@dataclass(frozen=True)
class UnknownKey:
    path: str
    nearest: str | None
    #: It looks like a network setting, so ignoring it could leave the network open.
    drops_safeguard: bool

    def __str__(self) -> str:
        hint = f"; did you mean {self.nearest}?" if self.nearest else ""
        return f"unknown key {self.path}{hint}"


def read_toml(path: Path, limit: int = limits.TASK_TOML_BYTES) -> dict[str, Any]:
    try:
        return tomli.loads(read_text(path, limit))
    except (tomli.TOMLDecodeError, RecursionError) as error:
        raise TaskError(f"{path} is not valid TOML: {error}") from None


def validate(model: type[T], data: object, source: object) -> T:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        problems = (
            f"{'.'.join(map(str, each['loc'])) or 'top level'}:"
            f" {each['msg'].removeprefix('Value error, ')}"
            for each in error.errors()
        )
        raise TaskError(f"{source}: {'; '.join(problems)}") from None


def unknown_keys(table: Table, prefix: str = "") -> Iterator[UnknownKey]:
    known = type(table).model_fields
    for key, value in (table.model_extra or {}).items():
        nearest = get_close_matches(key.lower(), known, n=1)
        yield UnknownKey(prefix + key, next(iter(nearest), None), _about_network(key, value))
    for key in sorted(table.model_fields_set & known.keys()):
        value = getattr(table, key)
        for child in value if isinstance(value, list) else [value]:
            if isinstance(child, Table):
                yield from unknown_keys(child, f"{prefix}{key}.")


def _about_network(key: str, value: object) -> bool:
    name = key.lower().replace("-", "_")
    if name in _NETWORK_WORDS or get_close_matches(name, _NETWORK_KEYS, cutoff=0.8):
        return True
    tables = value if isinstance(value, list) else [value]
    return any(
        _about_network(*pair) for each in tables if isinstance(each, dict) for pair in each.items()
    )
