"""Starts an item's environments, and removes them when the item ends."""

import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress

import pytest

from pytest_harbor.environments.base import Environment
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.errors import TrialError
from pytest_harbor.plugin.collector import TrialItem
from pytest_harbor.plugin.item_state import state_of
from pytest_harbor.plugin.run import Run
from pytest_harbor.tasks.task import Task
from pytest_harbor.trials import startup
from pytest_harbor.trials.trial import EnvironmentFactory


class Environments:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._removal: threading.Thread | None = None

    @contextmanager
    def factory(self, item: pytest.Item) -> Iterator[EnvironmentFactory]:
        made: list[Environment] = []

        def start(task: Task, spec: EnvironmentSpec | None = None) -> Environment:
            made.append(self._run.provider.create(spec or startup.agent_spec(task, self._run.host)))
            startup.bring_up(made[-1])
            return made[-1]

        try:
            yield start
        finally:
            state = state_of(item)
            if self._run.settings.keep and state.failed:
                state.kept += filter(None, (environment.keep() for environment in made))
            self._await_removal()
            if made and isinstance(item, TrialItem) and state.scored:
                # Removal is mostly waiting, which the next trial's start can fill.
                self._removal = threading.Thread(target=remove_all, args=[made])
                self._removal.start()
            else:
                remove_all(made)

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if not isinstance(item, TrialItem):
            self._await_removal()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self._await_removal()

    def _await_removal(self) -> None:
        if self._removal:
            self._removal.join()


def remove_all(environments: list[Environment]) -> None:
    for environment in reversed(environments):
        with suppress(TrialError):  # What the engine cannot remove now is tried again at exit.
            environment.stop()
