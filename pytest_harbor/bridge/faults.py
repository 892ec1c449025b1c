"""Says whose fault an exception of Harbor's is, where the gateway has seen no fault."""

from collections.abc import Iterator
from contextlib import contextmanager

from harbor.agents.installed import base as installed
from harbor.llms.base import ContextLengthExceededError, OutputLengthExceededError

from pytest_harbor.agents.faults import AgentCommandError
from pytest_harbor.bridge.adapter import CommandTimeoutError
from pytest_harbor.errors import (
    AgentError,
    ConfigError,
    HarborError,
    NonZeroAgentExitCodeError,
    OutsideError,
)
from pytest_harbor.gateway import faults

_OWN_DOING = (ContextLengthExceededError, OutputLengthExceededError, CommandTimeoutError)
_REFUSED = (
    installed.ContextWindowExceededError,
    installed.OutputTokenExceededError,
    installed.AgentSafetyRefusalError,
)
_OUTAGES = (installed.ApiError, installed.NetworkConnectionError)
_MODEL_CLIENTS = ("litellm", "openai", "anthropic")


class AgentSetupError(OutsideError):
    """The agent could not be installed, most often because a download failed."""


@contextmanager
def as_config_error(subject: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, ImportError, RuntimeError, OSError, SystemExit) as error:
        raise ConfigError(f"{subject}: {error}") from None


def of_exit(error: Exception, calls_were_seen: bool, never_replied: bool) -> HarborError:
    """Class a failure of an installed agent's program.

    Harbor names the cause by searching all of the output, where a model can put any text. That
    counts only where the gateway saw no call, and never stops another trial.
    """
    if not calls_were_seen and isinstance(error, _OUTAGES) and not isinstance(error, _REFUSED):
        return faults.ApiError(str(error))
    if not calls_were_seen and never_replied:
        return AgentCommandError(f"the agent failed before its model replied. {error}")
    return NonZeroAgentExitCodeError(str(error))


def of_host_code(error: Exception) -> HarborError | None:
    """Class an error of an agent that runs on the host. Return None for what may be a bug."""
    name = type(error).__name__
    message = f"{name}: {error}"
    if isinstance(error, _OWN_DOING):
        return AgentError(message)
    if type(error).__module__.partition(".")[0] not in _MODEL_CLIENTS:
        return None
    if name in ("ContextWindowExceededError", "ContentPolicyViolationError"):
        return AgentError(message)
    kind = faults.of_status(getattr(error, "status_code", None) or 500) or faults.ApiError
    return kind(message)
