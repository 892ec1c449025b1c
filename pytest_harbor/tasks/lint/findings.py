"""What a rule reports, and where."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_harbor import limits
from pytest_harbor.errors import TaskError
from pytest_harbor.tasks import files
from pytest_harbor.tasks.task import Task


@dataclass(frozen=True, order=True)
class Finding:
    path: Path
    line: int
    rule: str
    #: The cause, then the fix.
    message: str
    #: Otherwise it is advice.
    breaks_run: bool = False


def source(task: Task, path: Path) -> str:
    """A script or build file of the task. Empty if there is none."""
    if not path.is_file():
        return ""
    if path.is_symlink():
        files.inside_task(path, task.path)
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            return file.read(limits.SCRIPT_BYTES)
    except OSError as error:
        raise TaskError(f"{path} cannot be read: {error.strerror}") from None


def in_config(task: Task, key: str, rule: str, message: str, breaks_run: bool = False) -> Finding:
    return Finding(task.config_file, _line_of(task, key), rule, message, breaks_run)


def from_message(task: Task, rule: str, message: str, breaks_run: bool = True) -> Finding:
    """From one of the loader's messages, which start with their file."""
    message = message.replace(f"{task.path}{os.sep}", "")
    path, line = task.path / re.split(r":? ", message)[0], 1
    if stated := re.search(r"\(at line (\d+)", message):
        line = int(stated[1])
    elif key := re.match(r"task\.toml:? (?:unknown key |\[)?([\w.-]+)", message):
        line = _line_of(task, key[1])
    return Finding(path, line, rule, message, breaks_run)


def _line_of(task: Task, key: str) -> int:
    """Where `task.toml` has a dotted key, or else as much of its start as it has."""
    text, place = "", 0
    with suppress(TaskError):
        text = re.sub(r"(?m)^[ \t]*#.*", "", source(task, task.config_file))
    for part in key.split("."):
        pattern = re.compile(rf"""(?<![\w-]){re.escape(part)}["']?[ \t]*[.=\]]""")
        if match := pattern.search(text, place):
            place = match.start()
    return 1 + text.count("\n", 0, place)
