"""Holds what building a Python package and an npm package have in common."""

import hashlib
import json
import os
import shlex
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from pytest_harbor.agents.faults import AgentDownloadError
from pytest_harbor.environments.tools import Tool
from pytest_harbor.errors import CannotRunError
from pytest_harbor.results.model import Stored
from pytest_harbor.text import tail

_TIMEOUT_SEC = 1800
#: This is part of every layer's name. Raise it when the same inputs would give other files.
_LAYOUT = 2


class Resolved(Stored):
    """Pins all that goes into a package's layers. It is worked out once for a job."""

    name: str
    runtime: str
    #: The package manager's settings are read from here.
    folder: Path
    #: This is a requirements file, or the folder on the host that holds npm's lock file.
    dependencies: str
    #: These are wheels, or a packed folder, on the host.
    own_code: list[Path]


@dataclass(frozen=True)
class Layers:
    """Keeps a package in three tools, so that an edit rebuilds only the smallest."""

    runtime: Tool
    dependencies: Tool
    #: Its `bin` has the package's programs, and its `interpreters` has `python` or `node`.
    own_code: Tool


def digest(*inputs: object) -> str:
    return hashlib.sha256(json.dumps([_LAYOUT, *inputs]).encode()).hexdigest()[:20]


def layer(name: str, fill: Callable[[str, Path], object]) -> Tool:
    """Return a tool whose build for a processor is what `fill` puts into an empty folder."""

    def build_for(processor: str, libc: str) -> str:
        if libc != "glibc":
            raise CannotRunError(
                f"a variant's `python` or `npm` needs an image with glibc, and this one has {libc};"
                " install the agent with the variant's `setup` instead"
            )
        return processor

    def fetch(build: str, scratch: Path) -> Path:
        (folder := scratch / "build").mkdir()
        fill(build, folder)
        return folder

    return Tool(name, build_for, fetch)


def cached(name: str, fill: Callable[[Path], object]) -> Path:
    """Return a folder on the host that is filled only once, and that `prune` removes when stale."""
    return layer(name, lambda _, folder: fill(folder)).on_host("host")


def run(
    action: str, command: Sequence[str | Path], cwd: Path, env: Mapping[str, str] | None = None
) -> str:
    """Return what a program on the host prints."""
    try:
        done = subprocess.run(
            command,
            cwd=cwd,
            env={**(env or {}), **os.environ},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_TIMEOUT_SEC,
        )
    except subprocess.TimeoutExpired:
        raise AgentDownloadError(f"{action} took more than {_TIMEOUT_SEC} s") from None
    if done.returncode:
        raise AgentDownloadError(f"{action} failed:\n{tail(done.stdout + done.stderr, lines=25)}")
    return done.stdout.decode()


def write_launcher(path: Path, *command: str, first: str = "") -> None:
    path.parent.mkdir(exist_ok=True)
    path.write_text(f'#!/bin/sh\n{first}exec {shlex.join(command)} "$@"\n', encoding="utf-8")
    path.chmod(0o755)


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(1024)
