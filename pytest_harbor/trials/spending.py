"""What the job has spent and which agents cannot go on, as all workers see it.

Both are lines of one file in the job folder. One write a line keeps them whole without a lock.
"""

import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from pytest_harbor.agents import faults
from pytest_harbor.agents.base import Agent
from pytest_harbor.errors import CannotRunError, ConfigError
from pytest_harbor.trials.trial import Trial

_FILE = "spending.jsonl"


@dataclass
class _Account:
    """What one agent's lines add up to."""

    known_cost: float = 0
    #: Of one step. None until a step has reported its cost.
    highest_cost: float | None = None
    steps_without_cost: int = 0
    trial_without_cost: str | None = None
    fault: dict[str, str] | None = None

    def add(self, entry: dict[str, Any]) -> None:
        if "fault" in entry:
            self.fault = self.fault or entry
        elif entry["cost"] is None:
            self.steps_without_cost += 1
            self.trial_without_cost = entry["trial"]
        else:
            self.known_cost += entry["cost"]
            self.highest_cost = max(self.highest_cost or 0, entry["cost"])

    @property
    def spent(self) -> float:
        """A step of unknown cost counts as much as the dearest."""
        return self.known_cost + self.steps_without_cost * (self.highest_cost or 0)


class _Ledger:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._bytes_read = 0
        self._accounts: dict[str, _Account] = defaultdict(_Account)

    def accounts(self) -> dict[str, _Account]:
        """By agent. Reads only the lines that are new since the last call."""
        with suppress(FileNotFoundError), self._path.open("rb") as file:
            file.seek(self._bytes_read)
            *whole_lines, _ = file.read().split(b"\n")
            for line in whole_lines:
                entry = json.loads(line)
                self._accounts[entry["agent"]].add(entry)
                self._bytes_read += len(line) + 1
        return self._accounts


@cache
def _ledger(job: Path, job_id: str) -> _Ledger:
    """One for each job that this process works on. A later job may take the same path."""
    return _Ledger(job / _FILE)


def check_budget(agent: Agent) -> None:
    if agent.host.settings.budget is not None and agent.why_cost_is_unknown:
        raise ConfigError(
            f"--harbor-budget cannot limit {agent.name}, whose cost is unknown:"
            f" {agent.why_cost_is_unknown}"
        )


def admit(trial: Trial) -> None:
    """Raise unless the trial may start."""
    accounts = _ledger(trial.job.path, trial.host.job_id).accounts()
    own, budget = accounts[trial.agent.name], trial.host.settings.budget
    if own.fault:
        kind = getattr(faults, own.fault["fault"], faults.AgentUnusableError)
        raise kind(f"not started, since {own.fault['trial']} failed: {own.fault['message']}")
    if budget is None:
        return
    if own.trial_without_cost and own.highest_cost is None:
        raise CannotRunError(
            f"--harbor-budget cannot be kept: {trial.agent.name} reported no cost"
            f" in {own.trial_without_cost}"
        )
    # In floats, three times 0.3 is less than 0.9.
    spent = round(sum(account.spent for account in accounts.values()), 9)
    if spent >= budget:
        raise CannotRunError(f"the budget of ${budget:g} is spent (${spent:g})")


def note_cost(trial: Trial, cost: float | None) -> None:
    """Count one step of one attempt."""
    if trial.host.settings.budget is not None and not trial.agent.is_free:
        _add(trial, cost=cost)


def stop_agent(trial: Trial, fault: faults.AgentUnusableError) -> None:
    _add(trial, fault=type(fault).__name__, message=trial.host.variables.secrets.mask(str(fault)))


def _add(trial: Trial, **facts: object) -> None:
    line = json.dumps({"agent": trial.agent.name, "trial": trial.folder.name, **facts})
    with open(trial.job.path / _FILE, "ab", buffering=0) as file:
        file.write(f"{line}\n".encode())
