"""What the job has spent and which agents cannot go on, as all workers see it.

Both are lines of one file in the job folder. One write a line keeps them whole without a lock.
"""

import json
from math import fsum
from pathlib import Path
from typing import Any

from pytest_harbor.agents import faults
from pytest_harbor.agents.base import Agent
from pytest_harbor.errors import CannotRunError, ConfigError
from pytest_harbor.trials.trial import Trial

_FILE = "spending.jsonl"


def check_budget(agent: Agent) -> None:
    if agent.host.settings.budget is not None and agent.why_cost_is_unknown:
        raise ConfigError(
            f"--harbor-budget cannot limit {agent.name}, whose cost is unknown:"
            f" {agent.why_cost_is_unknown}"
        )


def admit(trial: Trial) -> None:
    """Raise unless the trial may start."""
    entries, budget = _entries(trial), trial.host.settings.budget
    own = [entry for entry in entries if entry["agent"] == trial.agent.name]
    for entry in own:
        if "fault" in entry:
            message = f"not started, since {entry['trial']} failed: {entry['message']}"
            raise getattr(faults, entry["fault"], faults.AgentUnusableError)(message)
    if budget is None:
        return
    if own and not any(entry["cost"] is not None for entry in own):
        raise CannotRunError(
            f"--harbor-budget cannot be kept: {trial.agent.name} reported no cost"
            f" in {own[0]['trial']}"
        )
    spent = _spent([entry for entry in entries if "cost" in entry])
    if spent >= budget:
        raise CannotRunError(f"the budget of ${budget:g} is spent (${spent:g})")


def note_cost(trial: Trial, cost: float | None) -> None:
    """Count one step of one attempt."""
    if trial.host.settings.budget is not None and not trial.agent.is_free:
        _add(trial, cost=cost)


def stop_agent(trial: Trial, fault: faults.AgentUnusableError) -> None:
    _add(trial, fault=type(fault).__name__, message=trial.host.variables.secrets.mask(str(fault)))


def _spent(steps: list[dict[str, Any]]) -> float:
    """A step of unknown cost counts as much as its agent's dearest."""
    dearest: dict[str, float] = {}
    for step in steps:
        dearest[step["agent"]] = max(dearest.get(step["agent"], 0), step["cost"] or 0)
    costs = (dearest[step["agent"]] if step["cost"] is None else step["cost"] for step in steps)
    return round(fsum(costs), 9)  # In floats, three times 0.3 is less than 0.9.


def _path(trial: Trial) -> Path:
    return trial.job.path / _FILE


def _add(trial: Trial, **facts: object) -> None:
    line = json.dumps({"agent": trial.agent.name, "trial": trial.folder.name, **facts})
    with open(_path(trial), "ab", buffering=0) as file:
        file.write(f"{line}\n".encode())


def _entries(trial: Trial) -> list[dict[str, Any]]:
    path = _path(trial)
    return list(map(json.loads, path.read_bytes().split(b"\n")[:-1])) if path.exists() else []
