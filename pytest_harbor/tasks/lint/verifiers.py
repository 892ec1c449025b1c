"""Rules about `test.sh` and `solve.sh`."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from pytest_harbor import limits
from pytest_harbor.tasks import files
from pytest_harbor.tasks.dockerfile import logical_lines
from pytest_harbor.tasks.lint import installs
from pytest_harbor.tasks.lint.findings import Finding, source
from pytest_harbor.tasks.lint.shell import Command, commands
from pytest_harbor.tasks.step import Step
from pytest_harbor.tasks.task import Task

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


def check(task: Task) -> Iterator[Finding]:
    for step in task.steps:
        solve = step.solution / "solve.sh"
        yield from installs.unpinned(solve, commands(logical_lines(source(task, solve))))
        scripts = (folder / "test.sh" for folder in reversed(step.verifier.tests))
        if script := next(filter(Path.is_file, scripts), None):
            yield from _test_script(task, step, script)


def _test_script(task: Task, step: Step, path: Path) -> Iterator[Finding]:
    text = source(task, path)
    script = list(commands(logical_lines(text)))
    yield from installs.unpinned(path, script)
    for command in script:
        if installs.installs(command):
            message = (
                "every trial installs packages, which is slow and can fail; do it in the image"
            )
            yield Finding(path, command.line, "verifier-runtime-install", message)
        if installs.downloads(command):
            message = "every trial downloads this, which is slow and can fail; put it in the image"
            yield Finding(path, command.line, "verifier-network-download", message)
    if fatal := _stops_before_reward(text, script):
        message = (
            f"with `set -e`, a failing `{fatal.call[0]}` ends the script before it writes a reward,"
            " so a wrong answer is unscored; run the command in an `if`, or write a 0 first"
        )
        yield Finding(path, fatal.line, "errexit-skips-reward", message, True)
    if not _may_write_reward(chain([text], _other_sources(task, step))):
        # A program of the image may write it.
        certain = all(map(_is_known, script))
        message = "nothing here writes a reward; write 1 or 0 to /logs/verifier/reward.txt"
        line = script[-1].line if script else 1
        yield Finding(path, line, "missing-reward", message, certain)


def _is_known(command: Command) -> bool:
    runs_from_image = re.match(r"(python[\d.]*|bash|sh|source) /(?!tests/)", " ".join(command.call))
    return bool(_ORDINARY.fullmatch(command.call[0]) and not runs_from_image)


def _may_write_reward(texts: Iterable[str]) -> bool:
    """The folder may be named in one file, and the reward's own name in another."""
    has_name = has_folder = False
    for text in texts:
        code = re.sub(r"(?m)^[ \t]*#.*", "", text)
        has_name |= bool(re.search(r"\breward\.(txt|json)", code))
        has_folder |= "verifier" in code.lower()
        if (has_name and has_folder) or "rewardkit" in code:
            return True
    return False


def _other_sources(task: Task, step: Step) -> Iterator[str]:
    for folder in (*step.verifier.tests, task.environment.folder):
        for path in files.walk(folder):
            is_plain = path.is_file() and not path.is_symlink()
            if is_plain and path.suffix != ".md" and path.stat().st_size < limits.MIB:
                yield source(task, path)


def _stops_before_reward(text: str, script: list[Command]) -> Command | None:
    """The check that `set -e` makes fatal, if the script means to write a reward after it."""
    errexit, pipefail = bool(re.match(r"#!.*sh -[a-z]*e", text)), False
    variables = "".join(f"|\\${{?{name}\\b" for name in re.findall(r"(\w+)=\S*reward\.", text))
    writes = re.compile(rf"(>|tee ).*(reward\.(txt|json){variables})")
    lines = [" ".join(command.words) for command in script]
    first_write = next((i for i, line in enumerate(lines) if writes.search(line)), 0)
    for index, command in enumerate(script[:first_write]):
        call = " ".join(command.call)
        if command.call[0] == "trap" and re.search(r" (EXIT|ERR|0)\b", call):
            return None
        if command.call[0] == "set":
            for sign in re.findall(r" ([+-])(?:[a-z]*e|o errexit)", call):
                errexit = sign == "-"
            for sign in re.findall(r" ([+-])[a-z]*o pipefail", call):
                pipefail = sign == "-"
        elif errexit and not command.is_guarded and (pipefail or command.then != "|"):
            status_is_read = re.search(r"\$\?|PIPESTATUS", lines[index + 1])
            follows_or = index > 0 and script[index - 1].then == "||"
            is_check = _CHECK.match(call) and not _PRELIMINARY.search(call)
            if (is_check or (status_is_read and call)) and not follows_or:
                return command
    return None
