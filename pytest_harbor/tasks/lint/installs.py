"""Tells which commands install packages or download files."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from pytest_harbor.tasks.lint.findings import Finding
from pytest_harbor.tasks.lint.shell import Command

_PIP = re.compile(r"(pip[\d.]*|pipx|python[\d.]* -m pip|uv pip|uv tool) install |uv add ")
_UV_RUN = re.compile(r"uvx |uv (tool )?run ")
_OTHER_INSTALLER = re.compile(
    r"(apt|apt-get|dnf|yum|gem|conda|cargo) (-\S+ )*install |apk (-\S+ )*add "
    r"|(npm|pnpm|yarn) (install|i|add) (-\S+ )*[a-z@]"
)
_TAKES_VALUE = re.compile(
    r"-[rcitfpeC]|--(requirement|constraint|(extra-)?index(-url)?|default-index|target|prefix|root"
    r"|cache-dir|python|find-links|platform|editable|trusted-host|timeout|retries|(no|only)-binary)"
)
_NAME = re.compile(r"[A-Za-z][\w.-]*(\[[\w,-]+\])?([<>=!~@].*)?")
_PINNED = re.compile(r"==[^*]+$|@\d[\w.]*$|@[0-9a-f]{40}|#sha256=|\$|\.(whl|gz|zip)$")
_OUTSIDE_URL = re.compile(r"(https?://(?!127\.|[^/]*localhost)|git@)[\w-]+(\.[\w-]+)+")


def python_packages(command: Command) -> list[str]:
    """Those that the command fetches by name."""
    text = " ".join(command.call)
    if _UV_RUN.match(text):
        return re.findall(r" (?:--with|-w|--from)[ =]([A-Za-z]\S*)", text)
    if not (installer := _PIP.match(text)):
        return []
    words = text[installer.end() :].split()
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if (_NAME.fullmatch(word) or word.startswith("git+")) and not _TAKES_VALUE.fullmatch(before)
    ]


def installs(command: Command) -> bool:
    if {"--offline", "--no-index"} & set(command.words):
        return False
    named = python_packages(command) or command.call[0] == "uvx"
    return bool(named or _OTHER_INSTALLER.match(" ".join(command.call)))


def downloads(command: Command) -> bool:
    """A mere request, as to a service under test, does not count."""
    program, *arguments = command.call
    if not any(map(_OUTSIDE_URL.match, arguments)) or "/dev/null" in arguments:
        return False
    if program == "curl":
        saves = any(re.match(r"-[A-Za-z]*[oO]$|--output|>", each) for each in arguments)
        is_software = any(re.search(r"install|\.sh|\.t?gz", each) for each in arguments)
        return saves or (command.then == "|" and is_software)
    if program == "wget":
        return "--spider" not in arguments
    return command.call[:2] == ["git", "clone"]


def unpinned(path: Path, commands: Iterable[Command]) -> Iterator[Finding]:
    for command in commands:
        loose = [
            name
            for name in python_packages(command)
            if not _PINNED.search(name) and name not in ("pip", "setuptools", "wheel")
        ]
        if loose and not any(re.match(r"-c$|--constraint", word) for word in command.words):
            message = f"a new release of {', '.join(loose)} can change the task; pin it with =="
            yield Finding(path, command.line, "unpinned-python-dependency", message)
