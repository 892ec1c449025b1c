"""Turns the outcome of a user's test into a record that tables, gates and baselines count."""

from typing import NamedTuple

from pytest_harbor.errors import Effect
from pytest_harbor.results.summary import Status, TrialRecord

_SCORES = {"passed": 1.0, "failed": 0.0}
#: The test takes these from its trial, however it ends.
_SHARED = ("numbers", "duration", "task_digest", "run_id", "verification", "attempts")
#: It takes these too from a trial that is unscored.
_CAUSE = ("status", "error", "reason", "effect", "phase", "has_unusable_score")


class CountedOutcome(NamedTuple):
    """Says how a test that counts as a trial ended."""

    status: Status
    error: str | None = None
    reason: str | None = None

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.error, self.reason])) or self.status

    def record(self, planned: TrialRecord, trial: TrialRecord) -> TrialRecord:
        """Fill in the test's planned record, given that of the trial which ran for it."""
        facts = self._asdict() | {"score": _SCORES.get(self.status)}
        facts |= {name: getattr(trial, name) for name in _SHARED}
        if trial.status == "error" or trial.effect is Effect.SKIPPED:
            facts |= {"score": None} | {name: getattr(trial, name) for name in _CAUSE}
        return planned.model_copy(update=facts)
