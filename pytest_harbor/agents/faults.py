"""Names what can go wrong between an agent and the services that it needs."""

from pytest_harbor.errors import Effect, OutsideError, TrialError


class AgentUnusableError(TrialError):
    """No trial of this agent can work, so its remaining ones do not start."""

    effect = Effect.STOPS_AGENT


class AgentAuthenticationError(AgentUnusableError):
    """The model's API rejected the key."""


class ModelNotFoundError(AgentUnusableError):
    """The model's API knows no such model."""


class ApiUsageLimitError(AgentUnusableError):
    """The account has no credit left."""


class ApiRateLimitError(OutsideError):
    """The model's API went on limiting the rate."""


class ApiError(OutsideError):
    """The model's API failed, or could not be reached."""


class McpServerError(OutsideError):
    """An MCP server did not connect, so the agent would have lacked its tools."""


class AgentDownloadError(OutsideError):
    """The agent's program could not be fetched."""


class AgentCommandError(TrialError):
    """The agent's program did not start in the container, so there is no work to score."""


_BY_STATUS = {
    401: AgentAuthenticationError,
    402: ApiUsageLimitError,
    403: AgentAuthenticationError,
    404: ModelNotFoundError,
    408: ApiError,
    429: ApiRateLimitError,
}


def of_status(status: int | None) -> type[TrialError] | None:
    """Return the fault that an HTTP status stands for, or None if it blames the request."""
    return _BY_STATUS.get(status, ApiError if status >= 500 else None) if status else None
