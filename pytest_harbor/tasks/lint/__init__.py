"""Finds what is wrong with a task from its files alone. docs/authoring.md lists the rules."""

from collections.abc import Iterator
from dataclasses import replace

from pytest_harbor.errors import TaskError
from pytest_harbor.tasks.lint import compose, configuration, images, verifiers
from pytest_harbor.tasks.lint.findings import Finding, from_message
from pytest_harbor.tasks.lint.selection import DEFAULT_RULES, selected_rules
from pytest_harbor.tasks.task import Task

_CHECKS = (configuration.check, verifiers.check, images.check, compose.check)


def lint(task: Task, *, allow_host_access: bool = False) -> list[Finding]:
    found = set(_findings(task))
    try:
        rules = selected_rules(task)
    except TaskError as error:
        rules = DEFAULT_RULES
        found.add(from_message(task, "invalid-task-config", str(error)))
    return sorted(
        replace(each, breaks_run=False)
        if allow_host_access and each.rule.startswith("compose-")
        else each
        for each in found
        if each.rule in rules
    )


def _findings(task: Task) -> Iterator[Finding]:
    for check in (_problems,) if task.load_error else (_problems, *_CHECKS):
        try:
            yield from check(task)
        except TaskError as error:
            yield from_message(task, "invalid-task-files", str(error))
        except OSError as error:
            message = f"{error.filename} cannot be read: {error.strerror}"
            yield from_message(task, "invalid-task-files", message)


def _problems(task: Task) -> Iterator[Finding]:
    for problem in task.problems():
        in_config = problem.startswith(str(task.config_file))
        yield from_message(task, f"invalid-task-{'config' if in_config else 'files'}", problem)
