"""Marks the items whose task needs a host variable, and refuses a run that lacks one."""

from collections.abc import Iterator
from contextlib import suppress

import pytest

from pytest_harbor.jobs.job import Job, Message
from pytest_harbor.jobs.variables import Requirements
from pytest_harbor.plugin.collection import Marker, TrialItem, slot_of
from pytest_harbor.tasks.task import Task
from pytest_harbor.text import printable


class RequiredSecrets:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._requirements = Requirements(job)

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if task := self._task_of(item):
            for name in sorted({variable.name for variable in self._requirements.of(task)}):
                item.add_marker(pytest.mark.needs_secret(name=name))

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        if session.config.option.collectonly:
            return
        if unmet := self._requirements.unmet(self._trials(session.items)):
            lines = [
                "no trial was started, since tasks need host variables that they would not get:",
                *(f"  {line}" for line in unmet),
                'To run the other tasks, add -m "not needs_secret". A task for which a variable may'
                " be empty can give it a default, as in ${NAME:-}.",
            ]
            self._job.send(Message.REFUSAL, printable("\n".join(lines)))

    def _trials(self, items: list[pytest.Item]) -> Iterator[tuple[Task, str, bool]]:
        for item in items:
            if item.get_closest_marker("skip") or item.get_closest_marker("skipif"):
                continue  # Its author may have seen to this. If not, its trial says what it lacks.
            if "harbor_result" in getattr(item, "fixturenames", ()) or isinstance(item, TrialItem):
                task, slot = self._task_of(item), slot_of(item)
                if task and slot:
                    yield task, slot.agent, Marker.of(item).verify

    def _task_of(self, item: pytest.Item) -> Task | None:
        if isinstance(item, TrialItem):
            return item.task
        if "harbor_task" not in getattr(item, "fixturenames", ()):
            return None
        # A marker without a task, or with a mistake, is reported by the test's own fixtures.
        with suppress(pytest.fail.Exception):
            return self._job.task(Marker.of(item).task_dir(item))
        return None
