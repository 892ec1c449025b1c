"""Writes bash for what Docker's engine does by itself: users, variables and copying."""

import posixpath
import re
from collections.abc import Sequence
from dataclasses import dataclass
from shlex import join, quote

from pytest_harbor.environments.container import ROOT, Command
from pytest_harbor.errors import TaskError

#: Says that the command was never started, and why, at the start of stderr.
UNUSABLE = "pytest-harbor cannot start the command: "
NO_USER = "the image has no such user or group"
MISSING = 44

# Kubernetes runs every command as the container's one user. So that is root, who steps down.
_BECOME = f"""
unusable() {{ echo "{UNUSABLE}$1" >&2; exit 126; }}
become() {{
    local user=${{1%%:*}} group= found= home=/ groups= name x uid gid place members
    [[ $1 == *:* ]] && group=${{1#*:}}
    while IFS=: read -r name x uid gid x place x || [[ $name ]]; do
        [[ $user == "$name" || $user == "$uid" ]] && {{ found=$name home=$place; break; }}
    done 2>/dev/null </etc/passwd
    [[ $found ]] || uid=$user gid=0
    groups=$gid
    while IFS=: read -r name x x members; do
        [[ $group == "$name" ]] && group=$x
        [[ $found && ,$members, == *,"$found",* ]] && groups+=,$x
    done 2>/dev/null </etc/group
    [[ $group ]] && gid=$group groups=$group
    [[ $uid:$gid =~ ^[0-9]+:[0-9]+$ ]] || unusable "{NO_USER}: $1"
    [[ $2 ]] || export HOME=$home
    _step_down=()
    [[ $uid:$gid == 0:0 ]] && return
    _step_down=("$(type -P setpriv)" --reuid="$uid" --regid="$gid" --groups="$groups" --)
    [[ $_step_down ]] || unusable "to run as $1 in a pod, the image needs setpriv, from util-linux"
}}
"""


@dataclass(frozen=True)
class Defaults:
    """Says how a container's commands run, unless they say otherwise."""

    user: str = ROOT
    workdir: str = "/"
    #: The image or the task sets HOME, so it does not follow the user.
    keep_home: bool = False


def _as_user(user: str, keep_home: bool, steps: Sequence[str], program: str) -> str:
    become = f"become {quote(user)} {'keep' if keep_home else ''}"
    return "\n".join([_BECOME, become, *steps, f'exec "${{_step_down[@]}}" {program}'])


def run(command: Command, defaults: Defaults) -> str:
    user, workdir = command.user or defaults.user, command.cwd or defaults.workdir
    for name in command.env:
        # Any other could be set only on a command line.
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise TaskError(f"a command in a pod cannot be given a variable named {name!r}")
    steps = [
        f"cd {quote(workdir)} 2>/dev/null || unusable {quote(f'there is no folder {workdir}')}",
        "unset OLDPWD",
        *(f"export {name}={quote(value)}" for name, value in command.env.items()),
    ]
    program = f'"$BASH" -c {quote(command.script)} </dev/null'
    return _as_user(user, defaults.keep_home, steps, program)


def first_process(program: Sequence[str], defaults: Defaults) -> list[str]:
    if defaults.user in (ROOT, "root"):
        return list(program)
    return ["bash", "--norc", "-pc", _as_user(defaults.user, defaults.keep_home, [], join(program))]


def unpack(size: int) -> str:
    """Unpack input that has no end: count it, and read it in full even if tar stops early."""
    return f"head -c {size} | {{ tar -xpf - -C /; code=$?; cat >/dev/null; exit $code; }}"


def pack(path: str) -> str:
    folder, name = posixpath.split(path)
    return (
        f"[[ -e {quote(path)} || -L {quote(path)} ]] || exit {MISSING}\n"
        f"tar -cf - -C {quote(folder)} -- {quote(name or '.')} </dev/null"
    )
