"""What each process of a run holds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, cached_property
from pathlib import Path

import pytest

from pytest_harbor.agents.base import Agent
from pytest_harbor.agents.config import AgentConfig
from pytest_harbor.agents.nop import Nop
from pytest_harbor.agents.registry import Agents
from pytest_harbor.context import HostVariables, RunContext
from pytest_harbor.environments.base import Provider, load_provider
from pytest_harbor.errors import ConfigError
from pytest_harbor.masking import SECRETS
from pytest_harbor.results.job import JobFolder
from pytest_harbor.settings import Settings
from pytest_harbor.tasks.task import Task
from pytest_harbor.trials.earlier import EarlierJob
from pytest_harbor.trials.regrade import RecordedAgent


class Run:
    #: Made by the controller, and never under --collect-only.
    job: JobFolder

    def __init__(self, settings: Settings, job_id: str, announce: Callable[[str], None]) -> None:
        self.settings = settings
        self.secrets = SECRETS
        self.host = RunContext(settings, HostVariables(settings.pass_env), job_id, announce)
        #: For the tasks of datasets: from where they appear to where they are.
        self.fetched: dict[Path, Path] = {}
        self._load_task = cache(Task.load)
        self.agents = Agents(self.host)
        reuse, regrade = settings.reuse, settings.regrade
        self.reusable = EarlierJob(reuse, "--harbor-reuse") if reuse else None
        self.regraded = EarlierJob(regrade, "--harbor-regrade") if regrade else None

    @cached_property
    def provider(self) -> Provider:
        return load_provider(self.host)

    def task(self, folder: Path) -> Task:
        return self._load_task(self.fetched.get(folder, folder))

    def agent(self, name: str) -> Agent:
        if self.regraded:
            model = name.partition("@")[2] or None
            return RecordedAgent(AgentConfig(name=name, agent=name, model=model), self.host)
        if self.settings.audit:  # Its checks make their agents; the plan needs only the name.
            return Nop(AgentConfig(name=name, agent=name), self.host)
        try:
            return self.agents.create(name)
        except TypeError as error:
            raise ConfigError(
                f"the agent {name} cannot be made as (config, host): {error}"
            ) from None


@contextmanager
def usage_errors() -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise pytest.UsageError(str(error)) from None
