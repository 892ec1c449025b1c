"""Rules about whether `test.sh` leaves a reward, for a wrong answer as for a right one."""

import posixpath
import re
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from pathlib import Path
from typing import NamedTuple

from pytest_harbor import limits
from pytest_harbor.tasks import files
from pytest_harbor.tasks.lint.findings import Finding, source
from pytest_harbor.tasks.lint.shell import Command, parse
from pytest_harbor.tasks.step import Step
from pytest_harbor.tasks.task import Task

_FOLDER = "/logs/verifier"
_REWARD_FILE = re.compile(r"\breward\.(?:txt|json)")
_PATH = rf"[^\s>]{{0,200}}{_REWARD_FILE.pattern}"
_VARIABLE = re.compile(rf"""\b(\w+)=["']?({_PATH})""")
#: Unlike an exported variable, no other program sees it.
_PRIVATE_VARIABLE = re.compile(rf"""(?m)^[ \t]*(readonly )?\w+={_PATH}["']?[ \t]*$""")
_REDIRECT = re.compile(rf"(?:>|tee (?:-a )?) ?({_PATH})")
_CHECK = re.compile(
    r"(python[\d.]* (.* )?-m |(uvx?|poetry) (.* )?)?(pytest|unittest)( |$)"
    r"|python[\d.]* (-\w+ )*/tests/\S*test\S*\.py"
    r"|(\[\[?|test|grep|diff|cmp) |(npm|go|cargo|make) (run )?test\b"
)
#: These look at the tools, the tests or the system, and not at the agent's work.
_PRELIMINARY = re.compile(r"\binstall\b| add |--version|-[defx] /tests/|/etc/os-release")
#: What is known not to write a reward unless a file of the task tells it to.
_ORDINARY = re.compile(
    r"|\[\[?|:|apt(-get)?|bash|cat|cd|cmp|curl|diff|echo|exit|export|false|grep|ls|mkdir|pip3?|printf"
    r"|pytest|python[\d.]*|set|sh|sleep|source|tee|test|true|uvx?"
)


class _Write(NamedTuple):
    """A redirection into a reward file."""

    #: Of the command, in its script.
    position: int
    command: Command
    target: str

    @property
    def value(self) -> str | None:
        """None unless it is a plain number."""
        echo = re.match(r"(?:echo|printf) (\d[\d.]*)(?:\\n)? ?>", " ".join(self.command.call))
        return echo[1] if echo else None


def check(task: Task, step: Step, path: Path) -> Iterator[Finding]:
    text = _with_reward_paths(source(task, path))
    script = parse(text)
    writes = [
        _Write(position, command, target)
        for position, command in enumerate(script)
        for target in _REDIRECT.findall(" ".join(command.words))
    ]
    others = _other_sources(task, step, path)
    if writes and (fatal := _stopped_by_errexit(text, script[: writes[0].position + 1])):
        message = (
            f"with `set -e`, a failing `{fatal.call[0]}` ends the script before it writes a reward,"
            " so a wrong answer is unscored; run the command in an `if`, or write a 0 first"
        )
        yield Finding(path, fatal.line, "errexit-skips-reward", message, True)
    elif not writes:
        if not _may_write_reward(chain([text], others)):
            message = f"nothing here writes a reward; write 1 or 0 to {_FOLDER}/reward.txt"
            line = script[-1].line if script else 1
            yield Finding(path, line, "missing-reward", message, all(map(_is_known, script)))
    elif (gap := _gap(path, script, writes)) and _are_all(writes, text, others):
        yield gap


def _with_reward_paths(text: str) -> str:
    """The script with each variable that holds a reward file's path replaced by that path."""
    paths = dict(_VARIABLE.findall(text))
    text = _PRIVATE_VARIABLE.sub("", text)
    return re.sub(r"\$\{(\w+)\}|\$(\w+)", lambda use: paths.get(use[1] or use[2], use[0]), text)


def _gap(path: Path, script: list[Command], writes: list[_Write]) -> Finding | None:
    """How the script can end without a reward, if `writes` are the only ones."""
    first = writes[0]
    programs = {command.call[0] for command in script}
    if all(_is_misplaced(write.target, programs) for write in writes):
        message = f"{first.target} is never read; write to {_FOLDER}/reward.txt"
        return Finding(path, first.command.line, "missing-reward", message, True)
    if _traps_exit(script):
        return None
    before = script[: first.position]
    for command, following in pairwise(before):
        if _is_check(command) and command.then == "||" and following.call[0] == "exit":
            message = (
                f"a failing `{command.call[0]}` exits before a reward is written; if it checks the"
                " agent's work, write a 0 first, or a wrong answer is unscored"
            )
            is_bare_test = command.call[0] in ("[", "[[", "test")  # It may check the set-up.
            return Finding(path, command.line, "missing-reward", message, not is_bare_test)
    has_one_value = first.value and all(write.value == first.value for write in writes)
    may_exit = any(command.call[0] == "exit" for command in before)
    if has_one_value and (may_exit or all(write.command.is_conditional for write in writes)):
        message = (
            f"the reward is {first.value} or missing, and a trial without one is unscored;"
            " write 1 for a right answer and 0 for a wrong one"
        )
        # A lone 0 may be the fallback for a program of the image that writes the real reward.
        certain = first.value != "0" or all(map(_is_known, script))
        return Finding(path, first.command.line, "missing-reward", message, certain)
    return None


def _is_misplaced(target: str, programs: set[str]) -> bool:
    if "$" in target or programs & {"cp", "ln", "mv", "rsync"}:
        return False
    if not target.startswith("/"):
        return "cd" not in programs
    return posixpath.dirname(posixpath.normpath(target)) != _FOLDER


def _are_all(writes: list[_Write], text: str, others: Iterable[str]) -> bool:
    """Whether nothing else in the task so much as names a reward file."""
    code = _without_comments(text)
    reads = re.findall(rf"\bcat {_PATH}", code)
    if len(_REWARD_FILE.findall(code)) > len(writes) + len(reads):
        return False
    return "rewardkit" not in code and not _may_write_reward(chain([_FOLDER], others))


def _is_known(command: Command) -> bool:
    """Otherwise it is a program of the image, which may write the reward."""
    runs_from_image = re.match(r"(python[\d.]*|bash|sh|source) /(?!tests/)", " ".join(command.call))
    return bool(_ORDINARY.fullmatch(command.call[0]) and not runs_from_image)


def _may_write_reward(texts: Iterable[str]) -> bool:
    """The folder may be named in one file, and the reward's own name in another."""
    has_name = has_folder = False
    for code in map(_without_comments, texts):
        has_name |= bool(_REWARD_FILE.search(code))
        has_folder |= "verifier" in code.lower()
        if (has_name and has_folder) or "rewardkit" in code:
            return True
    return False


def _without_comments(text: str) -> str:
    return re.sub(r"(?m)^[ \t]*#.*", "", text)


def _other_sources(task: Task, step: Step, script: Path) -> Iterator[str]:
    for folder in (*step.verifier.tests, task.environment.folder):
        for path in files.walk(folder):
            is_plain = path.is_file() and not path.is_symlink() and path != script
            if is_plain and path.suffix != ".md" and path.stat().st_size < limits.MIB:
                yield source(task, path)


def _is_check(command: Command) -> bool:
    call = " ".join(command.call)
    return bool(_CHECK.match(call)) and not _PRELIMINARY.search(call)


def _traps_exit(script: list[Command]) -> bool:
    calls = (command.call for command in script)
    return any(call[0] == "trap" and {"EXIT", "ERR", "0"} & set(call[2:]) for call in calls)


def _stopped_by_errexit(text: str, script: list[Command]) -> Command | None:
    """The check that `set -e` makes fatal, in a script that ends with its first reward."""
    errexit, pipefail = bool(re.match(r"#!.*sh -[a-z]*e", text)), False
    for index, command in enumerate(script[:-1]):
        call = " ".join(command.call)
        if _traps_exit([command]):
            return None
        if command.call[0] == "set":
            for sign in re.findall(r" ([+-])(?:[a-z]*e|o errexit)", call):
                errexit = sign == "-"
            for sign in re.findall(r" ([+-])[a-z]*o pipefail", call):
                pipefail = sign == "-"
        elif errexit and not command.is_guarded and (pipefail or command.then != "|"):
            status_is_read = re.search(r"\$\?|PIPESTATUS", " ".join(script[index + 1].words))
            follows_or = index > 0 and script[index - 1].then == "||"
            if (_is_check(command) or (status_is_read and call)) and not follows_or:
                return command
    return None
