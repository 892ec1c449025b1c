"""Defines the nodes under which a task's items are collected, for trials and for lint."""

from collections.abc import Callable, Iterable
from typing import Any

import pytest

from pytest_harbor.errors import TaskError
from pytest_harbor.plugin.shield import SealedFolder
from pytest_harbor.tasks.discovery import CONFIG_FILE
from pytest_harbor.tasks.family import Catalog
from pytest_harbor.tasks.task import Task
from pytest_harbor.text import printable

MakeItems = Callable[["TaskNode"], Iterable[pytest.Item]]


class TaskNode(pytest.Collector):
    """Stands for one task. On its own it is a family's row, and is named by the row's id."""

    def __init__(self, *, task: Task, items: MakeItems, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.task = task
        self._items = items
        self.extra_keyword_matches.update(task.keywords)

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        return self._items(self)


class TaskFile(TaskNode, pytest.File):
    """Stands for a `task.toml`, and holds its task's items or its family's rows."""

    _catalog: Catalog

    @classmethod
    def of(cls, folder: SealedFolder, task: Task, catalog: Catalog, items: MakeItems) -> "TaskFile":
        path = folder.path / CONFIG_FILE
        file = cls.from_parent(folder, path=path, nodeid=folder.task_id, task=task, items=items)
        file._catalog = catalog
        return file

    def collect(self) -> Iterable[pytest.Item | pytest.Collector]:
        return [
            TaskNode.from_parent(self, name=row.case.id, task=row, items=self._items)
            for row in rows_of(self.task, self._catalog)
            if row.case
        ] or super().collect()


def rows_of(task: Task, catalog: Catalog) -> list[Task]:
    """List a family's rows. A broken one fails collection: no gate could weigh its unknown size."""
    try:
        return catalog.rows(task)
    except TaskError as error:
        raise pytest.Collector.CollectError(printable(str(error))) from None
