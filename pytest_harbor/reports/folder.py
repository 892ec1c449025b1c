"""Reads a job's files without ever following a link."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pytest_harbor import limits
from pytest_harbor.errors import ConfigError
from pytest_harbor.results.model import Stored

S = TypeVar("S", bound=Stored)


class Folder:
    """Names are looked up in the folder's listing, so no name can lead out of it."""

    def __init__(self, path: Path | str | None, prefix: str = "") -> None:
        #: None for a folder that is missing, or is a link.
        self.path = path
        #: The way here from the job's folder, with a slash at its end.
        self.prefix = prefix

    @cached_property
    def entries(self) -> dict[str, os.DirEntry[str]]:
        if self.path is None:
            return {}
        try:
            with os.scandir(self.path) as entries:
                return {entry.name: entry for entry in entries}
        except OSError:
            return {}

    def child(self, path: str) -> "Folder":
        folder = self
        for name in path.split("/"):
            entry = folder.entries.get(name)
            real = entry.path if entry and entry.is_dir(follow_symlinks=False) else None
            folder = Folder(real, f"{folder.prefix}{name}/")
        return folder

    def file(self, name: str) -> os.DirEntry[str] | None:
        entry = self.entries.get(name)
        return entry if entry and entry.is_file(follow_symlinks=False) else None

    def size(self, name: str) -> int | None:
        """None unless it is a regular file, and still there: the job may be running."""
        entry = self.file(name)
        try:
            return entry.stat().st_size if entry else None
        except OSError:
            return None

    def walk(self) -> Iterator[tuple["Folder", str]]:
        """All that is no folder, the shallowest first."""
        folders = [self]
        for folder in folders:
            for name, entry in sorted(folder.entries.items()):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(folder.child(name))
                else:
                    yield folder, name

    def load(self, name: str, model: type[S]) -> S | None:
        """None if there is no such file. Raises ConfigError if it is unusable."""
        if name not in self.entries:
            return None
        entry = self.file(name)
        if entry is None:
            raise ConfigError(
                f"{self.prefix}{name} is a link or no regular file, so it is not read"
            )
        if (self.size(name) or 0) > limits.LOG_BYTES:
            size = limits.LOG_BYTES // limits.MIB
            raise ConfigError(f"{self.prefix}{name} is larger than {size} MiB, so it is not read")
        try:
            return model.read(Path(entry.path))
        except ConfigError as error:  # A report is passed around, so it names no host path.
            raise ConfigError(str(error).replace(entry.path, self.prefix + name)) from None

    def text(self, name: str, most: int) -> str | None:
        """A file's text. Of more than `most` bytes, the start and the end."""
        entry = self.file(name)
        if entry is None:
            return None
        try:
            with open(entry, "rb") as file:
                size = entry.stat().st_size
                if size <= most:
                    return _decode(file.read(most))
                start = file.read(most // 4)
                file.seek(size - most + len(start))
                end = file.read(most - len(start))
        except OSError:
            return None
        return f"{_decode(start)}\n[… {size - most:,} bytes left out …]\n{_decode(end)}"


def _decode(content: bytes) -> str:
    return content.decode(errors="replace").removeprefix("\ufeff")
