"""Says whose fault an exception of Harbor's is."""

from collections.abc import Iterator
from contextlib import contextmanager

from harbor.agents.installed import base as installed
from harbor.llms.base import ContextLengthExceededError, OutputLengthExceededError

from pytest_harbor.agents import faults
from pytest_harbor.bridge.lent import CommandTimeoutError
from pytest_harbor.errors import (
    AgentError,
    ConfigError,
    HarborError,
    NonZeroAgentExitCodeError,
    OutsideError,
)

_BY_EXIT: dict[type[Exception], type[HarborError]] = {
    installed.AgentAuthenticationError: faults.AgentAuthenticationError,
    installed.ModelNotFoundError: faults.ModelNotFoundError,
    installed.ApiUsageLimitError: faults.ApiUsageLimitError,
    installed.ApiRateLimitError: faults.ApiRateLimitError,
    installed.ApiError: faults.ApiError,
    installed.NetworkConnectionError: faults.ApiError,
}
_BY_STATUS: dict[int, type[HarborError]] = {
    401: faults.AgentAuthenticationError,
    402: faults.ApiUsageLimitError,
    403: faults.AgentAuthenticationError,
    404: faults.ModelNotFoundError,
    429: faults.ApiRateLimitError,
}
_OWN_DOING = (ContextLengthExceededError, OutputLengthExceededError, CommandTimeoutError)
_MODEL_CLIENTS = ("litellm", "openai", "anthropic")


class AgentSetupError(OutsideError):
    """The agent could not be installed, most often because a download failed."""


@contextmanager
def as_config_error(subject: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, ImportError, RuntimeError, OSError, SystemExit) as error:
        raise ConfigError(f"{subject}: {error}") from None


def of_exit(error: Exception, model_replied: bool, keeps_trajectory: bool) -> HarborError:
    """Harbor names the cause by searching the program's output, where a model can put any text.

    So its verdict is believed only if no model had spoken yet.
    """
    if not model_replied:
        for theirs, ours in _BY_EXIT.items():
            if isinstance(error, theirs):
                return ours(str(error))
        if keeps_trajectory:
            return faults.AgentCommandError(f"the agent failed before its model replied. {error}")
    return NonZeroAgentExitCodeError(str(error))


def of_host_code(error: Exception) -> HarborError | None:
    """For an agent that calls its model from the host. None for what may be a bug."""
    name = type(error).__name__
    message = f"{name}: {error}"
    if isinstance(error, _OWN_DOING):
        return AgentError(message)
    if type(error).__module__.partition(".")[0] not in _MODEL_CLIENTS:
        return None
    if name in ("ContextWindowExceededError", "ContentPolicyViolationError"):
        return AgentError(message)
    return _BY_STATUS.get(getattr(error, "status_code", 0), faults.ApiError)(message)
