"""Defines the agent that does nothing. A sound verifier does not pass it."""

from pytest_harbor.agents.base import Agent
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.environments.base import Environment
from pytest_harbor.tasks.task import Task


class Nop(Agent):
    is_free = True
    takes_kwargs = False

    def check_task(self, task: Task) -> None:
        """Accept any task."""

    def run(self, instruction: str, environment: Environment, context: AgentContext) -> None:
        pass
