"""Says what a failed model call means, and what a phase's failed calls mean for its trial."""

import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pytest_harbor.errors import (
    AgentTimeoutError,
    Effect,
    OutsideError,
    SuspectError,
    TaskError,
    TrialError,
)
from pytest_harbor.gateway.upstreams import Upstream
from pytest_harbor.text import printable

#: A timeout is no score if failed calls took more than this share of the time.
_LOST_SHARE = 0.25
#: A call counts as failed if the upstream was silent for more than this share, up to the timeout.
_SILENT_SHARE = 0.5


class AgentUnusableError(TrialError):
    """No trial of this agent can work, so its remaining ones do not start."""

    effect = Effect.STOPS_AGENT


class AgentAuthenticationError(AgentUnusableError):
    """The model's API rejected the key."""


class ModelNotFoundError(AgentUnusableError):
    """The model's API knows no such model."""


class ApiUsageLimitError(AgentUnusableError):
    """The account has no credit left."""


class ApiError(OutsideError):
    """The model's API failed, or could not be reached."""


class ApiRateLimitError(OutsideError):
    """The model's API went on limiting the rate."""


class ModelCallLimitError(TrialError):
    """A model call was larger than `limits` allows."""


class NoRelayError(TaskError):
    """The image has nothing that can run the relay."""

    #: The container's own list of the hosts that bypass a proxy.
    no_proxy = ""


class RelayError(SuspectError):
    """The relay was ended inside the container."""


class ReplayError(TrialError):
    """The recording has no answer to a model call."""


class TrialBudgetError(AgentTimeoutError):
    """The agent was stopped at `--harbor-trial-budget`, as it is at a timeout."""


_BY_STATUS: dict[int, type[TrialError]] = {
    401: AgentAuthenticationError,
    402: ApiUsageLimitError,
    403: AgentAuthenticationError,
    404: ModelNotFoundError,
    **dict.fromkeys((407, 408, 409, 421, 423, 424, 425, 499), ApiError),
    429: ApiRateLimitError,
}
# These come with the status of a bad request or of a rate limit, so only their words tell.
_NO_CREDIT = re.compile(
    r"insufficient_quota|budget_exceeded|Your credit balance|You have reached your specified"
)
_BAD_KEY = re.compile(r"API key (not valid|expired)")
_NO_MODEL = re.compile(r"model_not_found")
_RATE_LIMIT = re.compile(r"rate_limit|429")
_BAD_REQUEST = re.compile(r"invalid_|context_length|\w+_(policy|filter)|400")

_HINTS: dict[type[TrialError], str] = {
    AgentAuthenticationError: "{url} rejected the key; check {key}",
    ModelNotFoundError: "{url} does not know the model; check its name and {url_variable}",
    ApiUsageLimitError: "the account of {key} at {url} has no credit left",
    ApiRateLimitError: "{url} limits the rate; lower -n or raise --harbor-retries",
    ApiError: "{url} failed",
}


def of_status(status: int) -> type[TrialError] | None:
    """Return the fault that an HTTP status stands for, or None if it blames the request."""
    return _BY_STATUS.get(status, None if 400 <= status < 500 else ApiError)


def of_response(status: int, error: Mapping[str, object]) -> type[TrialError] | None:
    """Return the fault that an upstream's error stands for, or None if it blames the request."""

    def says(pattern: re.Pattern[str]) -> bool:
        # Only at the start, since further on a message may quote the request.
        return any(pattern.match(str(error.get(key))) for key in ("type", "code", "message"))

    if says(_NO_CREDIT):
        return ApiUsageLimitError
    if says(_BAD_KEY):
        return AgentAuthenticationError
    if says(_NO_MODEL):
        return ModelNotFoundError
    if status >= 300:
        return of_status(status)
    return ApiRateLimitError if says(_RATE_LIMIT) else None if says(_BAD_REQUEST) else ApiError


def explained(kind: type[TrialError], upstream: Upstream, detail: str) -> TrialError:
    """Return a fault whose message says which setting to check."""
    hint = _HINTS[kind].format(
        url=upstream.address, key=upstream.key_variable, url_variable=upstream.vendor.url_variable
    )
    return kind(f"{hint}: {printable(detail)[:500]}")


@dataclass
class Outcome:
    """Notes how one call has gone so far. Times are from `time.monotonic`."""

    started: float
    #: When the upstream last sent something, or else when the call started.
    heard: float
    ended: float | None = None
    #: Set if the upstream failed.
    fault: TrialError | None = None
    #: Set if the call was refused for its content, which may be the agent's doing.
    refusal: str | None = None
    #: For a judge's call, a hash of the request, by which a repetition is known.
    request: str = ""

    @classmethod
    def starting_now(cls, request: str = "") -> "Outcome":
        now = time.monotonic()
        return cls(started=now, heard=now, request=request)


def verdict(
    outcomes: Sequence[Outcome], span: tuple[float, float], has_failed: bool, is_late: bool
) -> TrialError | None:
    """Return the fault that leaves a phase unscored, given how the phase itself ended."""
    start, end = span
    ended = sorted((each for each in outcomes if each.ended), key=lambda each: each.ended or 0)
    streaming = [each for each in outcomes if not each.ended and each.heard > each.started]
    answered = [each for each in ended if not each.refusal] + streaming
    if answered and answered[-1].fault:
        return answered[-1].fault
    if has_failed and ended and not answered:  # With no reply yet, the model cannot be the cause.
        return ApiError(f"every model call was refused: {ended[-1].refusal}")
    if not is_late:
        return None
    silence = end - max((each.heard for each in outcomes), default=end)
    if len(ended) < len(outcomes) and silence > _SILENT_SHARE * (end - start):
        return ApiError(f"the model's API had been silent for {silence:.0f} s at the timeout")
    faults = [each.fault for each in answered if each.fault]
    if faults and (lost := _time_lost(answered)) > _LOST_SHARE * (end - start):
        share = f"{lost:.0f} s of {end - start:.0f} s went to failed model calls"
        return type(faults[-1])(f"{share}; {faults[-1]}")
    return None


def unanswered(outcomes: Sequence[Outcome]) -> TrialError | None:
    """Return the fault of a judge's call that never got its reply, so that a miss may be wrong."""
    if outcomes and all(each.refusal for each in outcomes):
        return ApiError(f"every call of the verifier's judge was refused: {outcomes[-1].refusal}")
    failed: dict[str, TrialError] = {}
    for each in outcomes:
        if each.fault:
            failed[each.request] = each.fault
        elif not each.refusal:
            failed.pop(each.request, None)
    for fault in failed.values():
        return ApiError(f"a call of the verifier's judge got no reply: {fault}")
    return None


def _time_lost(outcomes: Sequence[Outcome]) -> float:
    """Add up the time from each first failure to the start of the next call that succeeded."""
    lost, since = 0.0, None
    for outcome in sorted(outcomes, key=lambda each: each.started):
        if outcome.fault:
            since = outcome.started if since is None else since
        elif since is not None:
            lost, since = lost + outcome.started - since, None
    return lost
