"""Decides whose fault it was when a program did not finish.

The model's words never become a `Failed` event, but its tools can write into the program's
output. So an event is believed only if it came before the model's first reply, or if it is the
last word of a program that then exited with its own code for failure.
"""

from collections.abc import Collection, Sequence

from pytest_harbor.agents import faults
from pytest_harbor.agents.logs import events
from pytest_harbor.agents.logs.events import Event
from pytest_harbor.errors import NonZeroAgentExitCodeError
from pytest_harbor.text import tail

_GAVE_UP = 1


def is_from_model(event: Event) -> bool:
    return isinstance(event, events.Replied | events.Said | events.Called)


def before_reply(event: Event, servers: Collection[str]) -> Exception | None:
    """A fault that is not worth waiting out, in an event before the model's first reply."""
    if isinstance(event, events.Started):
        if absent := set(servers) & set(event.unconnected_servers):
            return faults.McpServerError(
                f"the MCP server {min(absent)!r} did not connect; check its url or command"
            )
    elif isinstance(event, events.Failed) and event.will_retry:
        fault = _fault(event)
        if isinstance(fault, faults.AgentUnusableError):
            return fault
    return None


def at_timeout(log: Sequence[Event]) -> Exception | None:
    """The fault that kept the model from ever replying."""
    failures = [event for event in log if isinstance(event, events.Failed)]
    return _fault(failures[-1]) if failures and not any(map(is_from_model, log)) else None


def at_exit(log: Sequence[Event], code: int, name: str, stderr: str) -> Exception | None:
    stderr = tail(stderr.encode(), lines=10)
    if not any(isinstance(event, events.Started) for event in log):
        return faults.AgentCommandError(f"{name} did not start (exit code {code}):\n{stderr}")
    if code == 0:
        return None
    last = next(event for event in reversed(log) if not isinstance(event, events.Spent))
    gave_up = code == _GAVE_UP and not (isinstance(last, events.Failed) and last.will_retry)
    # A first request that is refused for its content cannot be the model's doing.
    is_first = not any(map(is_from_model, log))
    if gave_up and isinstance(last, events.Failed) and (last.kind or is_first):
        return _fault(last)
    why = last.message if isinstance(last, events.Failed | events.Ended) else ""
    headline = ": ".join(filter(None, [f"{name} exited with code {code}", why]))
    return NonZeroAgentExitCodeError(f"{headline}\n{stderr}")


def _fault(event: events.Failed) -> Exception:
    return (event.kind or faults.ApiError)(event.message)
