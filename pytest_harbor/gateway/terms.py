"""States what holds for the model calls of a trial."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from pydantic import BaseModel, ConfigDict, NonNegativeFloat

from pytest_harbor.errors import TrialError
from pytest_harbor.results.folder import Folder

if TYPE_CHECKING:
    from pytest_harbor.gateway.dialects import Turn

RECORDING_FILE = "model-calls.jsonl"


class Prices(BaseModel):
    """Holds a variant's own prices for its model, in US dollars for a million tokens."""

    model_config = ConfigDict(extra="forbid", defer_build=True, allow_inf_nan=False)

    input: NonNegativeFloat
    output: NonNegativeFloat
    #: For input that is read from the cache, and written to it. Both default to `input`.
    cached: NonNegativeFloat | None = None
    cache_write: NonNegativeFloat | None = None

    def cost(self, fresh: int, read: int, written: int, output: int) -> float:
        rates = (self.input, self.cached, self.cache_write, self.output)
        pairs = zip((fresh, read, written, output), rates, strict=True)
        return sum(count * (self.input if rate is None else rate) for count, rate in pairs) / 1e6


class JobBudget(Protocol):
    """Is shared by all trials of a job, on all workers."""

    has_counted: bool

    def check(self) -> None:
        """Raise if the budget is spent."""

    def charge(self, cost_usd: float) -> None:
        """Count one call."""


@dataclass(frozen=True)
class ModelUse:
    """Holds what the job has to say of one attempt's model calls, and what its judges cost."""

    job_folder: Path = Path()
    has_gateway: bool = True
    agent_budget: JobBudget | None = None
    judge_budget: JobBudget | None = None
    #: In a replay, the folder of the recorded trial.
    replayed: Folder | None = None
    #: Empty if no verifier had a judge.
    judge_costs: list[float | None] = field(default_factory=list)
    #: The faults for which a verifier's miss cannot be trusted.
    judge_faults: list[TrialError] = field(default_factory=list)

    def recording(self, step: str | None, role: str) -> Path | None:
        """Return the file to replay, which need not exist, or None if this is no replay."""
        if self.replayed is None:
            return None
        folder = self.replayed.child(f"steps/{step}/{role}" if step else role)
        entry = folder.file(RECORDING_FILE)
        return Path(entry.path) if entry else Path(os.devnull)


@dataclass(frozen=True)
class Terms:
    """Holds for one phase: an agent's step, or a verifier's run."""

    #: Where workers leave each other word of a rate limit.
    job_folder: Path
    instruction: str = ""
    is_judge: bool = False
    #: The agent's model, without its vendor. `prices` are for this one.
    model: str | None = None
    prices: Prices | None = None
    #: Whether the provider may search and fetch the web for the model.
    allows_web: bool = True
    job_budget: JobBudget | None = None
    #: The trial's budget in US dollars, and what its earlier steps have spent of it.
    budget: float | None = None
    spent_before: float = 0
    #: Set to answer from this file, and to call no upstream.
    recording: Path | None = None
    #: Is given each turn as it passes.
    show: Callable[["Turn"], None] | None = None
