"""Chooses the first process of a task's container, which keeps it running.

No signal from inside a container can end its first process. So that is one of ours, and an
agent that ends every process it finds does not take its own work down with them.
"""

import posixpath
import re
from collections.abc import Mapping, Sequence
from typing import Any

#: Harbor passes this to an image's ENTRYPOINT.
KEEP_ALIVE = ["sh", "-c", "sleep infinity"]

#: Says what to do about a container that has stopped.
HINT = (
    'An ENTRYPOINT has to keep running, or to run its arguments with `exec "$@"`;'
    " `ENTRYPOINT []` in the Dockerfile removes that of a base image."
)

#: Succeeds if the container's cgroup, v2 or v1, has counted a kill for lack of memory.
WAS_OUT_OF_MEMORY = (
    "[[ $(cat /sys/fs/cgroup/{memory.events,memory/memory.oom_control}) == *'oom_kill '[1-9]* ]]"
)

# This is one process, whose orphaned children the kernel reaps.
_IDLE = "trap '' CHLD; exec sleep infinity"
# An entrypoint may clean up when its command ends, so this one outlasts its `sleep`.
_WAIT = "trap '' HUP INT TERM; while sleep infinity; [ $? -gt 128 ]; do :; done"
# If the entrypoint is killed, the container stays. If it ends or crashes, so does the container.
# An init such as s6 or systemd fails at once unless it is the first process, and then becomes that.
_SUPERVISE = f""""$@"
code=$?
case $code in 129|130|131|137|143) {WAS_OUT_OF_MEMORY} || {{ {_IDLE}; }} ;; esac 2>/dev/null
((0 < code && code < 126 && SECONDS < 5)) && exec "$@"
exit $code"""
# With -p, bash reads no start-up file.
_SUPERVISOR = ["bash", "--norc", "-pc", _SUPERVISE, "entrypoint"]

_ENDS_IDLE = re.compile(r"\b(sleep \w+|tail -[fF] /dev/null)\s*$")
_SHELLS = ("sh", "bash", "dash", "ash", "zsh", "ksh")
_SHELL_OPTION = re.compile(r"[-+][a-zA-Z]+|--[a-z]+|pipefail|errexit|nounset|xtrace")
_TAKES_SCRIPT = re.compile(r"-[a-zA-Z]*c[a-zA-Z]*")


def first_process(entrypoint: Sequence[str] | None) -> list[str]:
    """Return the whole command line that runs `entrypoint`, and keeps the container up."""
    if not (entrypoint and entrypoint[0]):
        return ["bash", "-c", _IDLE]
    return [*_SUPERVISOR, *_with_command(list(entrypoint))]


def settings(entrypoint: Sequence[str] | None) -> tuple[list[str] | None, list[str]]:
    """Return `first_process` as a container's entrypoint, if it needs one, and its command."""
    words = first_process(entrypoint)
    return (words[:1], words[1:]) if _SUPERVISE in words else (None, words)


def for_service(service: Mapping[str, Any], of_image: Sequence[str] | None) -> dict[str, Any]:
    """Return the keys that give a compose file's `main` our first process, if it can do with it."""
    command, stated = service.get("command") or [], service.get("entrypoint")
    entrypoint = of_image if stated is None else stated
    if command == KEEP_ALIVE:
        own, command = settings(entrypoint)
    elif command and (service.get("init") or _ENDS_IDLE.search(" ".join(command))):
        own, command = _SUPERVISOR, [*filter(None, entrypoint or ()), *command]
    else:
        return {}
    # Ours reaps orphans too, and unlike an init it outlives its child.
    return {"entrypoint": own or [], "command": command, "init": False}


def is_ours(command_line: Sequence[str]) -> bool:
    """Tell whether `first_process` gave this, so that only the engine can have killed it."""
    return _IDLE in command_line or _SUPERVISE in command_line


def _with_command(words: list[str]) -> list[str]:
    """Add our command. A shell would take it for a file's name, and so is given a script."""
    # A Dockerfile's `ENTRYPOINT bash -l` is stored as `/bin/sh -c "bash -l"`.
    if words[1:-1] == ["-c"] and _shell_options(inner := words[-1].split()) == inner[1:]:
        words = inner
    options = _shell_options(words)
    if options is None:
        return [*words, "sh", "-c", _WAIT]
    return [*words, *([] if any(map(_TAKES_SCRIPT.fullmatch, options)) else ["-c"]), _WAIT]


def _shell_options(words: list[str]) -> list[str] | None:
    """Return the options of the shell that `words` end in, or None if they end otherwise."""
    for place in reversed(range(len(words))):
        if posixpath.basename(words[place]) in _SHELLS:
            return words[place + 1 :]
        if not _SHELL_OPTION.fullmatch(words[place]):
            break
    return None
