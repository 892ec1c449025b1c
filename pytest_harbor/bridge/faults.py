"""Says whose fault an exception of Harbor's is, on the host."""

from collections.abc import Iterator
from contextlib import contextmanager

from harbor.llms.base import ContextLengthExceededError, OutputLengthExceededError

from pytest_harbor.agents import faults
from pytest_harbor.bridge.adapter import CommandTimeoutError
from pytest_harbor.errors import AgentError, ConfigError, HarborError, OutsideError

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
    kind = faults.of_status(getattr(error, "status_code", None)) or faults.ApiError
    return kind(message)
