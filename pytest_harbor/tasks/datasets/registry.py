"""Reads Harbor's `registry.json`: a list of named, versioned datasets."""

import re
from pathlib import Path
from typing import Annotated

from packaging.version import InvalidVersion, Version
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from pytest_harbor import limits
from pytest_harbor.errors import ConfigError
from pytest_harbor.tasks.datasets.checkouts import without_credentials

_MOST_BYTES = 256 * limits.MIB
_TIMEOUT_SEC = 60

_Word = Annotated[str, Field(pattern=r"^[^\x00]*$")]


class ListedTask(BaseModel):
    path: _Word
    git_url: _Word | None = None
    git_commit_id: _Word | None = None


class Listing(BaseModel):
    name: str
    version: str
    tasks: list[ListedTask]


def look_up(registry: str, name: str, version: str | None, base: Path) -> Listing:
    """Find a dataset in a URL or a path from `base`. By default take `head`, else the highest."""
    is_remote = bool(re.match(r"https?://", registry))
    shown = _without_secrets(registry)
    try:
        content = _download(registry) if is_remote else _read(base / registry)
        if len(content) > _MOST_BYTES:
            raise ConfigError(f"{shown} is larger than the limit of {_MOST_BYTES >> 20} MiB")
        listings = TypeAdapter(list[Listing]).validate_json(content.decode("utf-8-sig"))
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the file"
        raise ConfigError(f"{shown} is not a registry.json: {where}: {first['msg']}") from None
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"{shown} cannot be read: {_without_secrets(str(error))}") from None
    versions = {each.version: each for each in listings if each.name == name}
    if not versions:
        known = ", ".join(sorted({each.name for each in listings})[:50])
        raise ConfigError(f"{shown} has no dataset {name!r}. It has: {known}")
    version = version or max(versions, key=_rank)
    if version not in versions:
        raise ConfigError(f"{shown} has no {name}@{version}. It has: {', '.join(versions)}")
    if is_remote and not all(task.git_url for task in versions[version].tasks):
        raise ConfigError(f"{shown} is remote, but {name}@{version} names folders of this machine")
    return versions[version]


def _without_secrets(text: str) -> str:
    """Hide a URL's query, which often holds a token or a signature."""
    return re.sub(r"\?\S+", "", without_credentials(text))


def _rank(version: str) -> tuple[int, Version, str]:
    try:
        return 1, Version(version), version
    except InvalidVersion:
        return 2 if version == "head" else 0, Version("0"), version


def _read(path: Path) -> bytes:
    with path.expanduser().open("rb") as file:
        return file.read(_MOST_BYTES + 1)


def _download(url: str) -> bytes:
    import requests

    with requests.get(url, timeout=_TIMEOUT_SEC, stream=True) as response:
        response.raise_for_status()
        return response.raw.read(_MOST_BYTES + 1, decode_content=True)
