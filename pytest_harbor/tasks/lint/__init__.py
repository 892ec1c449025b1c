"""Finds what is wrong with a task from its files alone. docs/authoring.md lists the rules."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

from pytest_harbor import limits
from pytest_harbor.errors import TaskError
from pytest_harbor.tasks import files
from pytest_harbor.tasks.lint import compose, configuration, images, scripts
from pytest_harbor.tasks.lint.selection import DEFAULT_RULES, selected_rules
from pytest_harbor.tasks.problems import Problem, problem_of
from pytest_harbor.tasks.task import Task


def lint(task: Task, *, allow_host_access: bool = False) -> list[Problem]:
    """List the problems that the task's rules select, each with its line, in the files' order."""
    found = list(_problems(task, allow_host_access))
    try:
        rules = selected_rules(task)
    except TaskError as error:
        rules = DEFAULT_RULES
        found.append(problem_of(error, task.path))
    located = {replace(each, line=each.line or _line(task, each), keys=()) for each in found}
    return sorted(
        (each for each in located if each.rule in rules),
        key=lambda each: (each.path, each.line, each.rule, each.message),
    )


def _problems(task: Task, allow_host_access: bool) -> Iterator[Problem]:
    yield from task.problems()
    yield from task.solution_problems()
    if task.load_problem:
        return
    judge_compose = partial(compose.check, allow_host_access=allow_host_access)
    for check in (configuration.check, scripts.check, images.check, judge_compose):
        try:
            yield from check(task)
        except (TaskError, OSError) as error:
            yield problem_of(error, task.path)


def _line(task: Task, problem: Problem) -> int:
    """Find the line on which a TOML file has the problem's keys, or as many as it has."""
    text, place = "", 0
    with suppress(TaskError):
        if problem.keys:
            text = files.read_text(task.links.follow(problem.path), limits.TASK_TOML_BYTES)
    text = re.sub(r"(?m)^[ \t]*#.*", "", text)
    for key in problem.keys:
        pattern = re.compile(rf"""(?<![\w-]){re.escape(str(key))}["']?[ \t]*[.=\]]""")
        if match := pattern.search(text, place):
            place = match.start()
    return 1 + text.count("\n", 0, place)
