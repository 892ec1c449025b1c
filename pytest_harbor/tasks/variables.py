"""Lists the host variables that a task cannot do without, which are mostly secrets."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from pytest_harbor.context import required_names
from pytest_harbor.errors import TaskError
from pytest_harbor.tasks.step import COMPOSE_FILE, Definition
from pytest_harbor.tasks.task import Task

Consumer = Literal["environment", "verifier", "solution", "mcp"]


class RequiredVariable(NamedTuple):
    name: str
    #: The part of a trial that takes it, which not every trial has.
    consumer: Consumer
    #: The MCP server in whose header it is.
    server: str | None = None


def required_variables(task: Task) -> set[RequiredVariable]:
    """Return each variable that the task names with no default."""
    names: dict[Consumer, list[str]] = {
        "environment": [*_of_container(task, task.environment)],
        "verifier": [name for each in task.definitions[1:] for name in _of_container(task, each)],
        "solution": required_names(task.config.solution.env),
    }
    for step in task.steps:
        names["verifier"] += required_names(step.verifier.env)
    found = {RequiredVariable(name, consumer) for consumer in names for name in names[consumer]}
    return found | {
        RequiredVariable(name, "mcp", server.name)
        for server in task.config.environment.mcp_servers
        for name in required_names(server.headers, in_headers=True)
    }


def _of_container(task: Task, definition: Definition) -> Iterator[str]:
    yield from required_names(definition.table.env)
    if not (file := definition.folder / COMPOSE_FILE).is_file():
        return
    from pytest_harbor.tasks.compose.resolving import unsettled_names  # YAML is slow to import.

    with suppress(TaskError):  # The trial will report a broken task.
        for path in (definition.folder, file, definition.folder / ".env"):
            task.links.follow(path)
        yield from unsettled_names(file) - definition.table.env.keys()
