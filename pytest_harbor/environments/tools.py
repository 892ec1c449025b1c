"""Brings an agent's programs into any container, without a package manager."""

import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pytest_harbor.environments.cache import lock, root, writing
from pytest_harbor.environments.container import Container
from pytest_harbor.errors import CannotRunError

_PROCESSORS = {"x86_64": "x64", "aarch64": "arm64"}
# Debian can have musl's loader and Alpine glibc's, so ask which one bash itself runs on.
_PROBE = "echo $HOSTTYPE; [[ $(</proc/$$/maps) == *ld-musl* ]] && echo musl || echo glibc"


def cache_folder() -> Path:
    return root() / "tools"


@dataclass(frozen=True)
class Tool:
    """Describes one version of a self-contained program, which has a build for each platform."""

    #: The name holds the version: the builds of one name never change.
    name: str
    #: Names the build that runs on `x64` or `arm64`, with `glibc` or `musl`.
    build_for: Callable[[str, str], str] = field(compare=False)
    #: Downloads a build into an empty folder, and returns its top folder there.
    fetch: Callable[[str, Path], Path] = field(compare=False)

    @property
    def folder(self) -> str:
        """Return the tool's folder in a container, which has a subfolder for each build."""
        return f"/installed-agent/{self.name}"

    @property
    def cache(self) -> Path:
        return cache_folder() / self.name

    def look_in(self, container: Container) -> tuple[str, bool]:
        """Return the build that the container needs, and whether it has it already."""
        return look_in(container, [self])[self]

    def note_use(self) -> None:
        with suppress(OSError):  # This only keeps `prune` from removing it.
            self.cache.mkdir(parents=True, exist_ok=True)
            self.cache.touch()

    def on_host(self, build: str) -> Path:
        """Return the folder of a build. One process fetches them, and the others wait."""
        folder, scratch = self.cache / build, self.cache / f"{build}.partial"
        with lock(self.cache / f"{build}.lock"), writing():
            if not folder.exists():
                shutil.rmtree(scratch, ignore_errors=True)
                scratch.mkdir()
                self.fetch(build, scratch).rename(folder)
                shutil.rmtree(scratch)
        self.note_use()
        return folder


def look_in(container: Container, tools: Sequence[Tool]) -> dict[Tool, tuple[str, bool]]:
    """Ask with one command which build of each tool is needed, and whether it is there."""
    listing = " ".join(f"{tool.folder}/*" for tool in tools)
    machine, libc, *present = container.exec_as_root(f"{_PROBE}; echo {listing}").split()
    found = {}
    for tool in tools:
        if machine not in _PROCESSORS:
            raise CannotRunError(f"{tool.name} has no build for the image's {machine} processor")
        tool.note_use()
        build = tool.build_for(_PROCESSORS[machine], libc)
        found[tool] = build, f"{tool.folder}/{build}" in present
    return found


def prune_cache(older_than_sec: float) -> set[str]:
    """Remove what no run has used for so long, and return the names of the rest."""
    for folder in cache_folder().glob("*"):
        if time.time() - folder.stat().st_mtime >= older_than_sec:
            shutil.rmtree(folder)
    return {folder.name for folder in cache_folder().glob("*")}
