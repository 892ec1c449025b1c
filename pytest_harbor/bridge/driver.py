"""Drives one of Harbor's agents through the steps of one attempt."""

import uuid
from functools import partial

from harbor.agents.base import BaseAgent
from harbor.models.agent.context import AgentContext as Spending

from pytest_harbor.agents.base import TRAJECTORY_FILE
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.bridge.adapter import EnvironmentAdapter
from pytest_harbor.bridge.logs import HostLogs
from pytest_harbor.bridge.loop import Loop
from pytest_harbor.bridge.translation import with_token
from pytest_harbor.environments.base import Environment
from pytest_harbor.results.trajectory import FinalMetrics, Trajectory


class Driver:
    def __init__(self, agent: BaseAgent, logs: HostLogs, environment: Environment) -> None:
        agent.context_id = uuid.uuid4()
        agent.session_id = str(agent.context_id)
        self.agent = agent
        self.loop = Loop()
        self.spending = Spending()
        self._logs = logs
        self._adapter = EnvironmentAdapter(environment, logs.paths, agent.session_id)

    async def setup(self, context: AgentContext) -> None:
        self._adapter.default_user = context.step.agent_user
        if context.upstream and context.api_key:
            hide = partial(with_token, upstream=context.upstream, token=context.api_key)
            self._adapter.hide_key = hide
        with self._adapter.scoped_exec_env(self.agent.extra_env):
            await self.agent.setup(environment=self._adapter)

    async def run(self, instruction: str, environment: Environment, context: AgentContext) -> None:
        adapter, step = self._adapter, context.step
        if step is not context.task.steps[0]:
            self._logs.clear()
        adapter.inner, adapter.default_user, self.spending = (
            environment,
            step.agent_user,
            Spending(),
        )
        with adapter.scoped_exec_env(self.agent.extra_env):
            # A search that the model's vendor runs would get around the task's network policy.
            await self.agent.set_web_tools_disabled(step.agent_network.mode != "public", adapter)
            await self.agent.run(
                instruction=instruction, environment=adapter, context=self.spending
            )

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


def with_usage(trajectory: Trajectory, spending: Spending) -> Trajectory:
    """Fill in the totals. The agent's own come first, since they include its subagents."""
    stated = {
        "total_prompt_tokens": spending.n_input_tokens,
        "total_cached_tokens": spending.n_cache_tokens,
        "total_completion_tokens": spending.n_output_tokens,
        "total_cost_usd": spending.cost_usd,
    }
    totals = trajectory.final_metrics.model_dump() if trajectory.final_metrics else {}
    totals |= {key: value for key, value in stated.items() if value is not None}
    trajectory.final_metrics = FinalMetrics.model_validate(totals)
    if trajectory.usage.cost_usd == 0:  # What several agents report for a model without a price.
        trajectory.final_metrics.total_cost_usd = None
        for step in trajectory.steps:
            if step.metrics:
                step.metrics.cost_usd = None
    return trajectory


def has_reply(trajectory: Trajectory | None) -> bool:
    """Tell whether the model is on record as having answered at least once."""
    return bool(trajectory and (trajectory.usage.n_output_tokens or trajectory.tool_calls))
