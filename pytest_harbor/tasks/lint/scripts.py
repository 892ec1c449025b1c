"""Holds the rules about `test.sh` and `solve.sh`.

They report only what is certain from the text. Whether a verifier scores wrong answers well is for
the audit, which runs it.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path

from pytest_harbor import limits
from pytest_harbor.tasks import files
from pytest_harbor.tasks.checks import SOLVE_SCRIPT, TEST_SCRIPT
from pytest_harbor.tasks.problems import Problem
from pytest_harbor.tasks.shell import Command, install_commands, parse
from pytest_harbor.tasks.step import DOCKERFILE, Step
from pytest_harbor.tasks.task import Task

_PINNED = re.compile(r"==[^*]+$|@\d[\w.]*$|@[0-9a-f]{40}|#sha256=|\$|\.(whl|gz|zip)$")
_NAMES_REWARD = re.compile(r"(?im)^(?![ \t]*#).*(?<![a-z])reward(kit)?(?![a-z])")
_RUNS_PYTEST = re.compile(r"(python[\d.]* -m |uvx? (.* )?)?pytest( |$)(?!.*--version)")
#: For each command that installs a project: its manifest, and what shows that it has dependencies.
_MANIFESTS = {
    "uv run": ("pyproject.toml", r"(?m)^dependencies\s*=\s*\[\s*[\"']"),
    "npm ci": ("package-lock.json", r'"resolved":\s*"http'),
}
#: These programs write no reward unless a file of the task tells them to.
_ORDINARY = re.compile(
    r"|\[\[?|:|apt(-get)?|cat|cd|cmp|curl|diff|echo|exit|export|false|grep|ls|mkdir|pip3?|printf"
    r"|set|sleep|tee|test|true"
)


def check(task: Task) -> Iterator[Problem]:
    for step in task.steps:
        solve = step.solution / SOLVE_SCRIPT
        yield from unpinned(solve, parse(_read(task, solve)))
        if not (path := _test_script(step)):
            continue
        text = _read(task, path)
        yield from unpinned(path, parse(text))
        network = step.verifier.network
        is_offline = network.mode != "public" and not network.allowed_hosts
        yield from installs_offline(task, step) if is_offline else _installs(path, text)
        problem = _unwritten_reward(path, text) or _stopped_by_errexit(path, text)
        if problem and not any(map(_NAMES_REWARD.search, _other_sources(task, step, path))):
            yield problem


def unpinned(path: Path, commands: Iterable[Command]) -> Iterator[Problem]:
    for command in commands:
        loose = [
            name
            for name in command.python_packages
            if not _PINNED.search(name) and name not in ("pip", "setuptools", "wheel")
        ]
        if loose and not any(re.match(r"-c$|--constraint", word) for word in command.words):
            message = f"a new release of {', '.join(loose)} can change the task; pin it with =="
            yield Problem(path, message, "unpinned-python-dependency", command.line, fatal=False)


def installs_offline(task: Task, step: Step) -> Iterator[Problem]:
    """Report each install in the `test.sh` of a step whose verifier has no network."""
    if path := _test_script(step):
        text = _read(task, path)
        for command in (*install_commands(text), *_own_project_installs(task, step, text)):
            message = (
                f"the verifier has no network, so `{command.call[0]}` can fetch nothing here;"
                " install it in the image, or give [verifier] a network_mode of its own"
            )
            yield Problem(path, message, "verifier-install-without-network", command.line)


def _own_project_installs(task: Task, step: Step, text: str) -> Iterator[Command]:
    """Yield each `uv run` or `npm ci` that needs packages which the image cannot have cached."""
    folder = task.environment.folder
    image = files.read_script(folder / DOCKERFILE)
    if step.verifier.separate or task.config.environment.docker_image or "cache" in text.lower():
        return
    for command in parse(text) if re.search(r"(?m)^cd /tests/?\s*($|;|&&)", text) else ():
        manifest, needs = _MANIFESTS.get(" ".join(command.call[:2]), ("", ""))
        tool_is_unused = not re.search(rf"\b{command.call[0]} +[a-z]", image) if manifest else False
        has_options = any(word.startswith("-") for word in command.call[2:3])
        if tool_is_unused and not (has_options or command.is_nested or command.after == "||"):
            texts = (_read(task, tests / manifest) for tests in step.verifier.tests)
            if any(re.search(needs, each) for each in texts):
                yield command


def _test_script(step: Step) -> Path | None:
    found = (folder / TEST_SCRIPT for folder in reversed(step.verifier.tests))
    return next(filter(Path.is_file, found), None)


def _read(task: Task, path: Path) -> str:
    return files.read_script(task.links.follow(path))


def _installs(path: Path, text: str) -> Iterator[Problem]:
    for command in install_commands(text):
        rule, does = ("verifier-network-download", "downloads this")
        if command.installs:
            rule, does = ("verifier-runtime-install", "installs packages")
        message = f"every trial {does}, which is slow and can fail; do it in the image"
        yield Problem(path, message, rule, command.line, fatal=False)


def _unwritten_reward(path: Path, text: str) -> Problem | None:
    """Report a script that never names a reward, and runs no program that might write one."""
    script = parse(text)
    if _NAMES_REWARD.search(text) or not all(map(_is_ordinary, script)):
        return None
    message = "nothing here writes a reward; write 1 or 0 to /logs/verifier/reward.txt"
    return Problem(path, message, "missing-reward", script[-1].line if script else 1)


def _stopped_by_errexit(path: Path, text: str) -> Problem | None:
    """Report a check that `set -e` makes fatal before anything could have written a reward."""
    script = parse(text)
    errexit = bool(re.match(r"#!.*sh -[a-z]*e", text))
    for command, following in pairwise(script):
        call = " ".join(command.call)
        if _NAMES_REWARD.search(" ".join(command.words)):
            return None
        stands_alone = not command.is_nested and {command.after, command.then} <= {"\n", ";"}
        is_check = _RUNS_PYTEST.match(call) or (call and "$?" in " ".join(following.words))
        if command.call[0] == "set":
            for sign in re.findall(r" ([+-])(?:[a-z]*e|o errexit)", call):
                errexit = sign == "-" and stands_alone
        elif errexit and stands_alone and is_check and _NAMES_REWARD.search(text):
            message = (
                f"with `set -e`, a failing `{command.call[0]}` ends the script before it writes a"
                " reward, so a wrong answer is unscored; run the command in an `if`, or write a 0"
                " first"
            )
            is_sure = _is_ordinary(command) or "/tests/" in call
            return Problem(path, message, "errexit-skips-reward", command.line) if is_sure else None
        elif not _is_ordinary(command):
            return None  # It may be a trap, or write the reward, or change the shell's options.
    return None


def _is_ordinary(command: Command) -> bool:
    call = " ".join(command.call)
    runs_own_file = re.match(r"python[\d.]* /tests/", call)
    return bool(_ORDINARY.fullmatch(command.call[0]) or _RUNS_PYTEST.match(call) or runs_own_file)


def _other_sources(task: Task, step: Step, script: Path) -> Iterator[str]:
    for folder in (*step.verifier.tests, task.environment.folder):
        for path in files.walk_linked(folder, task.links):
            is_source = path.is_file() and path != script and path.suffix != ".md"
            if is_source and task.links.allows(path) and path.stat().st_size < limits.MIB:
                yield files.read_script(path)
