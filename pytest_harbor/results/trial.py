"""A trial's `result.json`: Harbor's fields, plus our own under one key that Harbor ignores."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timezone
from typing import Any

from pydantic import Field

from pytest_harbor.results.model import Stored
from pytest_harbor.results.summary import TrialRecord


def now() -> datetime:
    return datetime.now(timezone.utc)


class Timing(Stored):
    started_at: datetime | None = None
    finished_at: datetime | None = None

    @property
    def seconds(self) -> float | None:
        if self.started_at is None or self.finished_at is None:
            return None
        return (self.finished_at - self.started_at).total_seconds()

    @contextmanager
    def measure(self) -> Iterator[None]:
        self.started_at = now()
        try:
            yield
        finally:
            self.finished_at = now()


class ExceptionInfo(Stored):
    exception_type: str
    exception_message: str
    exception_traceback: str = ""
    occurred_at: datetime = Field(default_factory=now)


class Usage(Stored):
    """What an agent spent. None is unknown. Input tokens include the cached ones."""

    n_input_tokens: int | None = None
    n_cache_tokens: int | None = None
    n_output_tokens: int | None = None
    cost_usd: float | None = None


class VerifierResult(Stored):
    rewards: dict[str, float] | None = None


class ModelInfo(Stored):
    name: str
    provider: str | None = None


class AgentInfo(Stored):
    name: str
    version: str = "unknown"
    model_info: ModelInfo | None = None


class Graded(Stored):
    """What one run of agent and verifier leaves: a step, or a whole single-step trial."""

    agent_result: Usage | None = None
    verifier_result: VerifierResult | None = None
    exception_info: ExceptionInfo | None = None
    agent_execution: Timing | None = None
    verifier: Timing | None = None

    @property
    def rewards(self) -> dict[str, float]:
        return (self.verifier_result and self.verifier_result.rewards) or {}


class StepResult(Graded):
    step_name: str


class Extension(Stored):
    record: TrialRecord
    #: A hash of all inputs. Equal fingerprints allow reuse.
    fingerprint: str | None = None


class TrialResult(Graded, Timing):
    id: uuid.UUID = Field(default_factory=uuid.uuid4)
    task_name: str
    trial_name: str
    trial_uri: str
    task_id: dict[str, Any]
    task_checksum: str
    source: str | None = None
    config: dict[str, Any]
    agent_info: AgentInfo
    verifier_environment_mode: str | None = None
    environment_setup: Timing | None = None
    agent_setup: Timing | None = None
    step_results: list[StepResult] | None = None
    #: None in a trial that Harbor ran.
    pytest_harbor: Extension | None = None

    @property
    def steps(self) -> list[Graded]:
        return [*self.step_results] if self.step_results else [self]
