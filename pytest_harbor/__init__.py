"""Run Harbor's agent tasks with pytest. These names are the public Python API.

PYTEST_DONT_REWRITE
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_harbor.agents.base import Agent as Agent
    from pytest_harbor.agents.context import AgentContext as AgentContext
    from pytest_harbor.agents.hosted.coroutines import AsyncEnvironment as AsyncEnvironment
    from pytest_harbor.environments.base import Environment as Environment
    from pytest_harbor.environments.base import Provider as Provider
    from pytest_harbor.environments.container import ExecResult as ExecResult
    from pytest_harbor.environments.spec import EnvironmentSpec as EnvironmentSpec
    from pytest_harbor.errors import AgentError as AgentError
    from pytest_harbor.errors import AuditWarning as AuditWarning
    from pytest_harbor.errors import OutsideError as OutsideError
    from pytest_harbor.errors import TaskWarning as TaskWarning
    from pytest_harbor.results.summary import Summary as Summary
    from pytest_harbor.results.trajectory import Trajectory as Trajectory
    from pytest_harbor.tasks.task import Task as Task
    from pytest_harbor.trials.trial import EnvironmentFactory as EnvironmentFactory
    from pytest_harbor.trials.trial import HarborResult as HarborResult

# Each name is imported on first use, since every pytest run imports this package.
_HOMES = {
    "Agent": "agents.base",
    "AgentContext": "agents.context",
    "AgentError": "errors",
    "AsyncEnvironment": "agents.hosted.coroutines",
    "AuditWarning": "errors",
    "Environment": "environments.base",
    "EnvironmentFactory": "trials.trial",
    "EnvironmentSpec": "environments.spec",
    "ExecResult": "environments.container",
    "HarborResult": "trials.trial",
    "OutsideError": "errors",
    "Provider": "environments.base",
    "Summary": "results.summary",
    "Task": "tasks.task",
    "TaskWarning": "errors",
    "Trajectory": "results.trajectory",
}

if not TYPE_CHECKING:  # Hidden from type checkers, so that they still report a misspelt name.

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
