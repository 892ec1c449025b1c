"""The base of every record that is stored as JSON."""

import os
import uuid
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from pytest_harbor.errors import ConfigError

S = TypeVar("S", bound="Stored")


class Stored(BaseModel):
    # Schemas are built on first use: most processes need only a few of them.
    model_config = ConfigDict(defer_build=True, allow_inf_nan=False, protected_namespaces=())

    @classmethod
    def read(cls: type[S], path: Path) -> S:
        try:
            return cls.model_validate_json(path.read_text(encoding="utf-8-sig"))
        except ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"])) or "the file"
            raise ConfigError(f"{path} is damaged: {where}: {first['msg']}") from None
        except (OSError, UnicodeError) as error:
            raise ConfigError(f"{path} cannot be read: {error}") from None

    def write(self, path: Path) -> None:
        write_atomically(path, self.model_dump_json(indent=2))


def write_atomically(path: Path, text: str) -> None:
    """Write a file so that a reader, or a run after a crash, sees all of it or none."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        draft.write_text(text + "\n", encoding="utf-8")
        os.replace(draft, path)
    except BaseException:
        draft.unlink(missing_ok=True)
        raise
