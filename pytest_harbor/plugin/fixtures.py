"""The public fixtures. Collected trials use them just as a user's tests do."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from pytest_harbor import Agent, Environment, EnvironmentFactory, HarborResult, Task
    from pytest_harbor.plugin.execution import Execution

#: Set when the run starts trials.
EXECUTION = pytest.StashKey["Execution"]()

_INACTIVE = "Harbor tests run only with --harbor or --harbor-agent"


def pytest_runtest_setup(item: pytest.Item) -> None:
    if EXECUTION not in item.config.stash and item.get_closest_marker("harbor"):
        pytest.skip(_INACTIVE)


def _execution(request: pytest.FixtureRequest) -> Execution:
    if EXECUTION not in request.config.stash:
        pytest.skip(_INACTIVE)
    return request.config.stash[EXECUTION]


@pytest.fixture
def _harbor_slot() -> None:
    """Stands in for the agent and trial number, by which a marked test is parametrised."""


@pytest.fixture
def harbor_task(request: pytest.FixtureRequest) -> Task:
    """The task of this trial, or the one that the test's `harbor` marker names."""
    return _execution(request).task(request.node)


@pytest.fixture
def harbor_agent(request: pytest.FixtureRequest, _harbor_slot: None) -> Agent | None:
    """The agent of this trial. A regrade has none."""
    return _execution(request).agent(request.node)


@pytest.fixture
def harbor_env_factory(request: pytest.FixtureRequest) -> Iterator[EnvironmentFactory]:
    """`factory(task)` starts a fresh environment, which is removed at teardown."""
    with _execution(request).factory(request.node) as factory:
        yield factory


@pytest.fixture
def harbor_env(
    request: pytest.FixtureRequest, harbor_task: Task, harbor_env_factory: EnvironmentFactory
) -> Environment:
    """A fresh, started container of the task, for the test's own use."""
    return _execution(request).environment(request.node, harbor_task, harbor_env_factory)


@pytest.fixture
def harbor_result(
    request: pytest.FixtureRequest,
    harbor_task: Task,
    harbor_agent: Agent | None,
    harbor_env_factory: EnvironmentFactory,
) -> HarborResult:
    """The agent has run on the task and has been verified."""
    return _execution(request).result(request.node, harbor_task, harbor_agent, harbor_env_factory)
