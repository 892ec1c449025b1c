"""What one of Harbor's agents spent."""

from harbor.models.agent.context import AgentContext as Spending

from pytest_harbor.results.trajectory import FinalMetrics, Trajectory


def with_usage(trajectory: Trajectory, spending: Spending) -> Trajectory:
    """The agent's own totals come first: they include its subagents."""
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
    """Whether the model is on record as having answered at least once."""
    return bool(trajectory and (trajectory.usage.n_output_tokens or trajectory.tool_calls))
