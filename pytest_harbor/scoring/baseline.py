"""Pairs a run's agents and tasks with those of its baseline."""

from collections.abc import Collection

from pytest_harbor.errors import ConfigError
from pytest_harbor.scoring.interval import Interval
from pytest_harbor.scoring.metrics import MEAN, Metric, Sample


class Comparison:
    """One agent against its baseline agent. `before` and `after` hold only the shared tasks."""

    def __init__(self, baseline: Sample, current: Sample) -> None:
        self.shared = [task for task in current.tasks if task in baseline.tasks]
        self.new = [task for task in current.tasks if task not in baseline.tasks]
        self.missing = [task for task in baseline.tasks if task not in current.tasks]
        #: Such a task may be one of the missing, whose name could not be read.
        self.new_and_unscored = [
            task for task in self.new if not any(trial.scored for trial in current.tasks[task])
        ]
        self.before = baseline.only(self.shared)
        self.after = current.only(self.shared)
        self.changed = [task for task in self.shared if self._was_edited(task)]
        self._changes: dict[Metric, dict[str, Interval]] = {}

    def per_task(self, metric: Metric) -> dict[str, Interval]:
        if metric not in self._changes:
            before, after = self.before.per_task(metric), self.after.per_task(metric)
            self._changes[metric] = {task: after[task].minus(before[task]) for task in self.shared}
        return self._changes[metric]

    def overall(self, metric: Metric) -> Interval:
        return self.after.overall(metric).minus(self.before.overall(metric))

    @property
    def worse(self) -> list[str]:
        """Tasks whose mean fell whatever their unscored trials would give, furthest first."""
        drops = {task: change.high for task, change in self.per_task(MEAN).items()}
        return sorted((task for task in drops if drops[task] < 0), key=drops.__getitem__)

    @property
    def better(self) -> list[str]:
        gains = {task: change.low for task, change in self.per_task(MEAN).items()}
        return sorted((task for task in gains if gains[task] > 0), key=lambda task: -gains[task])

    def _was_edited(self, task: str) -> bool:
        trials = (*self.before.tasks[task], *self.after.tasks[task])
        return len({trial.task_digest for trial in trials if trial.task_digest}) > 1


def pair_with_job(agents: Collection[str], baseline_agents: Collection[str]) -> dict[str, str]:
    """Each agent with the baseline's agent of the same name, else with its only agent."""
    only = next(iter(baseline_agents)) if len(baseline_agents) == 1 else None
    pairs = {}
    for agent in agents:
        partner = agent if agent in baseline_agents else only
        if partner is None:
            raise ConfigError(
                f"the baseline has no agent {agent!r}, and it is unclear which of its agents to"
                f" compare with: {', '.join(baseline_agents)}. Give a baseline with that agent or"
                " with only one, or run both agents and name one as the baseline: agent:NAME."
            )
        pairs[agent] = partner
    return pairs


def pair_with_agent(agents: Collection[str], name: str) -> dict[str, str]:
    """Every other agent of a run with the one called `name`, or `name@MODEL` if only one is."""
    matches = [name] if name in agents else [a for a in agents if a.partition("@")[0] == name]
    if len(matches) != 1:
        raise ConfigError(
            f"the baseline agent:{name} must name exactly one agent of this run."
            f" Its agents are: {', '.join(agents)}"
        )
    if len(agents) == 1:
        raise ConfigError(
            f"the baseline agent:{name} is the only agent of this run. Add one to compare with it."
        )
    return {agent: matches[0] for agent in agents if agent != matches[0]}
