"""One attempt of one of Harbor's agents, over all steps."""

import uuid

from harbor.agents.base import BaseAgent
from harbor.models.agent.context import AgentContext as Spending

from pytest_harbor.agents.base import TRAJECTORY_FILE
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.bridge.lent import LentEnvironment
from pytest_harbor.bridge.logs import HostLogs
from pytest_harbor.bridge.loop import Loop
from pytest_harbor.environments.base import Environment
from pytest_harbor.results.trajectory import Trajectory


class Session:
    def __init__(self, agent: BaseAgent, logs: HostLogs, environment: Environment) -> None:
        agent.context_id = uuid.uuid4()
        agent.session_id = str(agent.context_id)
        self.agent = agent
        self.loop = Loop()
        self.spending = Spending()
        self._logs = logs
        self._lent = LentEnvironment(environment, logs.paths, agent.session_id)

    async def setup(self, context: AgentContext) -> None:
        self._lent.default_user = context.step.agent_user
        with self._lent.scoped_exec_env(self.agent.extra_env):
            await self.agent.setup(environment=self._lent)

    async def run(self, instruction: str, environment: Environment, context: AgentContext) -> None:
        lent, step = self._lent, context.step
        if step is not context.task.steps[0]:
            self._logs.clear()
        lent.inner, lent.default_user, self.spending = environment, step.agent_user, Spending()
        with lent.scoped_exec_env(self.agent.extra_env):
            # A search that the model's vendor runs would get around the task's network policy.
            await self.agent.set_web_tools_disabled(step.agent_network.mode != "public", lent)
            await self.agent.run(instruction=instruction, environment=lent, context=self.spending)

    def read_logs(self, context: AgentContext) -> Trajectory | None:
        """Merge the host's logs over the container's, and let the agent make sense of them."""
        logs = self._logs
        logs.publish(context.logs_dir)
        logs.take_in(context.logs_dir)
        trajectory = None
        try:
            if self.spending.is_empty():
                self.agent.populate_context_post_run(self.spending)
            if (logs.folder / TRAJECTORY_FILE).is_file():
                trajectory = Trajectory.read(logs.folder / TRAJECTORY_FILE)
        except Exception:  # Whatever the agent did to its logs must not cost the score.
            logs.logger.exception("the agent's logs could not be read")
        logs.publish(context.logs_dir)
        return trajectory
