"""Rules about `test.sh` and `solve.sh`."""

from collections.abc import Iterator
from pathlib import Path

from pytest_harbor.tasks.lint import installs, rewards
from pytest_harbor.tasks.lint.findings import Finding, source
from pytest_harbor.tasks.lint.shell import parse
from pytest_harbor.tasks.task import Task


def check(task: Task) -> Iterator[Finding]:
    for step in task.steps:
        solve = step.solution / "solve.sh"
        yield from installs.unpinned(solve, parse(source(task, solve)))
        scripts = (folder / "test.sh" for folder in reversed(step.verifier.tests))
        if script := next(filter(Path.is_file, scripts), None):
            yield from _fetches(task, script)
            yield from rewards.check(task, step, script)


def _fetches(task: Task, path: Path) -> Iterator[Finding]:
    script = parse(source(task, path))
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
