"""Turns tasks, and tests with the `harbor` marker, into one item for each agent and trial."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pytest

from pytest_harbor.errors import ConfigError, TaskWarning
from pytest_harbor.plugin.marker import Marker
from pytest_harbor.plugin.outcomes import require_pass
from pytest_harbor.plugin.run import Run
from pytest_harbor.plugin.shield import SealedFolder
from pytest_harbor.tasks.task import Task
from pytest_harbor.trials.trial import HarborResult

_SLOT = "_harbor_slot"


class Slot(NamedTuple):
    agent: str
    number: int

    def __str__(self) -> str:
        # Brackets would break --lf, and "::" would end the item's name.
        return f"{self.agent}-{self.number}".replace("[", "(").replace("]", ")")


class TrialItem(pytest.Function):
    """A collected trial. A `Function`, since only those are given fixtures."""

    file: "TaskFile"
    slot: Slot

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.file.task.name} {self.name}"


class TaskFile(pytest.File):
    def __init__(self, *, task: Task, slots: list[Slot], body: object, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._body = body
        self.task = task
        self.slots = slots
        self.extra_keyword_matches.update(task.keywords)

    def collect(self) -> Iterator[TrialItem]:
        if self.task.load_error and self.config.option.collectonly:
            self.warn(TaskWarning(self.task.load_error))
        for slot in self.slots:
            item = TrialItem.from_parent(self, name=str(slot), callobj=self._body)
            item.file, item.slot = self, slot
            item.add_marker("harbor")
            yield item


def _trial(request: pytest.FixtureRequest, harbor_result: HarborResult) -> None:
    require_pass(request.node, harbor_result)


def slot_of(item: pytest.Item) -> Slot | None:
    if isinstance(item, TrialItem):
        return item.slot
    slot: Slot | None = item.callspec.params.get(_SLOT) if hasattr(item, "callspec") else None
    return slot


class Collector:
    #: The test function of each item.
    body: object = staticmethod(_trial)

    def __init__(self, run: Run) -> None:
        self._run = run
        #: Every task that was found, selected or not, by node id.
        self.files: dict[str, TaskFile] = {}

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection(self, session: pytest.Session) -> None:
        """Given a folder and a path in it, pytest 8 loses the rest of the folder."""
        args, here = session.config.args, session.config.invocation_params.dir
        paths = {arg: Path(os.path.normpath(here / arg)) for arg in args}
        folders = set(paths.values())
        if pytest.version_tuple < (9,):
            args[:] = [arg for arg in args if folders.isdisjoint(paths[arg].parents)]

    def collect_task(self, folder: SealedFolder) -> Iterable[TaskFile]:
        task = self._run.task(folder.path)
        node_id = folder.task_id
        slots = self._slots(task, node_id)
        self.files[node_id] = TaskFile.from_parent(
            folder,
            path=folder.path / task.config_file.name,
            nodeid=node_id,
            task=task,
            slots=slots,
            body=self.body,
        )
        return [self.files[node_id]]

    def _slots(self, task: Task, node_id: str) -> list[Slot]:
        settings = self._run.settings
        if earlier := self._run.regraded:
            slots = [Slot(*each) for each in earlier.of_task(task.name, node_id)]
            if task.load_error and not slots:  # Its name is unknown, so it may be any of them.
                slots = _product(earlier.agents, 1)
            return [slot for slot in slots if slot.agent in settings.agents or not settings.agents]
        return _product(settings.agents, settings.trials)

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if _SLOT not in metafunc.fixturenames:
            return
        settings, marker = self._run.settings, Marker.of(metafunc.definition)
        try:  # Or a test with a misspelt agent would be skipped for good.
            for name in marker.agents or ():
                self._run.agents.check_name(name)
        except ConfigError as error:
            pytest.fail(f"{metafunc.definition.nodeid}: {error}", pytrace=False)
        named = bool(metafunc.config.getoption("harbor_agents"))
        agents = marker.chosen_agents(settings.agents, named_in_option=named)
        runs_no_agent = settings.regrade or settings.audit
        slots = [] if runs_no_agent else _product(agents, marker.trials or settings.trials)
        skip = pytest.mark.skip(reason="none of this test's agents is part of the run")
        cases = [pytest.param(slot, id=str(slot)) for slot in slots]
        metafunc.parametrize(_SLOT, cases or [pytest.param(None, id="no-agent", marks=skip)])

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        """Trials have their own timeouts and retries, which other plugins must not cut across."""
        if not item.get_closest_marker("harbor"):
            return
        has_plugin = item.config.pluginmanager.has_plugin
        if has_plugin("timeout") and not item.get_closest_marker("timeout"):
            item.add_marker(pytest.mark.timeout(0))
        if has_plugin("rerunfailures") and isinstance(item, TrialItem):
            item.add_marker(pytest.mark.flaky(reruns=0))


def _product(agents: Iterable[str], trials: int) -> list[Slot]:
    return [Slot(agent, number) for agent in agents for number in range(1, trials + 1)]
