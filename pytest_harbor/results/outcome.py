"""Decides what a trial's result counts as: scored, error or skipped."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from decimal import Decimal
from math import fsum
from typing import Literal

from pytest_harbor.errors import RewardTamperedError
from pytest_harbor.results.summary import PassRule, TrialRecord
from pytest_harbor.results.trial import ExceptionInfo, TrialResult

Strategy = Literal["mean", "final"]

# By name, so that Harbor's results are judged alike. Any other error leaves a trial unscored.
_STILL_SCORED = frozenset(
    {
        "AgentError",
        "AgentSafetyRefusalError",
        "AgentTimeoutError",
        "ContentPolicyViolationError",
        "ContextLengthExceededError",
        "ContextWindowExceededError",
        "NonZeroAgentExitCodeError",
        "OutputLengthExceededError",
        "OutputTokenExceededError",
        "RewardTamperedError",
    }
)
_SKIPPED = frozenset({"CannotRunError"})


def combine(steps: Sequence[dict[str, float]], strategy: Strategy) -> dict[str, float]:
    """One set of rewards from those of several steps. A key that a step lacks is 0 there."""
    # As decimals, since in floats the mean of three times 0.7 would miss a threshold of 0.7.
    sums: dict[str, Decimal] = defaultdict(Decimal)
    for rewards in steps:
        for key, value in rewards.items():
            sums[key] += Decimal(repr(value))
    if strategy == "final":
        return steps[-1] or dict.fromkeys(sums, 0.0)
    return {key: float(value / len(steps)) for key, value in sums.items()}


def deciding_error(result: TrialResult) -> ExceptionInfo | None:
    """The error that matters most: one that voids the score, then tampering, then any other."""
    errors = [part.exception_info for part in (result, *result.steps) if part.exception_info]
    return min(
        errors,
        key=lambda error: (
            error.exception_type in _STILL_SCORED,
            error.exception_type != RewardTamperedError.__name__,
        ),
        default=None,
    )


def is_voided(result: TrialResult) -> bool:
    """Whether something other than the agent's own failure went wrong."""
    error = deciding_error(result)
    return error is not None and error.exception_type not in _STILL_SCORED


def record_of(
    result: TrialResult,
    planned: TrialRecord,
    rule: PassRule,
    *,
    planned_steps: int = 1,
    strategy: Strategy = "mean",
) -> TrialRecord:
    """Fill in a planned trial's record from its result."""
    record = planned.model_copy(
        update={"status": "error", "duration": result.seconds, "numbers": _usage(result)}
    )
    record.run_id = planned.run_id or _run_id(result)
    if error := deciding_error(result):
        record.error = error.exception_type
        record.reason = error.exception_message.partition("\n")[0][:300]
    if record.error in _SKIPPED:
        record.status = "skipped"
    elif not is_voided(result):
        unreached = planned_steps - len(result.steps)
        record.all_steps_ran = unreached <= 0
        record.rewards = result.rewards
        if unreached > 0:  # Harbor leaves these out, so that stopping early can score higher.
            reached = [step.rewards for step in result.steps]
            record.rewards = combine(reached + [{}] * unreached, strategy)
        if not record.rewards:
            record.reason = record.reason or "the trial was not verified"
    return record.judged(rule)


def total(values: Iterable[float | None]) -> float | None:
    """A sum that is unknown if any part is."""
    parts = list(values)
    known = [part for part in parts if part is not None]
    return fsum(known) if known and len(known) == len(parts) else None


def _run_id(result: TrialResult) -> str:
    """A trial that Harbor regraded names its source in its config."""
    match result.config:
        case {"source_trial": {"trial_id": str(source)}}:
            return source
    return str(result.id)


def _usage(result: TrialResult) -> dict[str, float]:
    spent = [step.agent_result for step in result.steps]
    times = [step.agent_execution for step in result.steps]
    numbers = {
        "cost": total(each.cost_usd if each else None for each in spent),
        "tokens": total(
            total([each.n_input_tokens, each.n_output_tokens]) if each else None for each in spent
        ),
        "seconds": total(each.seconds if each else None for each in times),
    }
    return {key: value for key, value in numbers.items() if value is not None}
