"""Says whose fault it was when one of Harbor's installed agents does not finish.

Harbor names the cause by searching all of the program's output, where a model can put any text.
So once a model has replied, only the program's last words count.
"""

import re

from harbor.agents.base import BaseAgent
from harbor.agents.installed import base as installed
from harbor.environments.base import ExecResult

from pytest_harbor.agents import faults
from pytest_harbor.agents.logs import claude_code, codex, events, verdict
from pytest_harbor.agents.output import end_of
from pytest_harbor.environments.base import AGENT_LOGS, Environment
from pytest_harbor.errors import HarborError, NonZeroAgentExitCodeError

_OURS: dict[type[Exception], type[HarborError]] = {
    installed.AgentAuthenticationError: faults.AgentAuthenticationError,
    installed.ModelNotFoundError: faults.ModelNotFoundError,
    installed.ApiUsageLimitError: faults.ApiUsageLimitError,
    installed.ApiRateLimitError: faults.ApiRateLimitError,
    installed.ApiError: faults.ApiError,
    installed.NetworkConnectionError: faults.ApiError,
}
_OWN_DOING = (
    installed.ContextWindowExceededError,
    installed.OutputTokenExceededError,
    installed.AgentSafetyRefusalError,
)
_READERS = {"claude-code": claude_code.read, "codex": codex.read}
#: What the usual model clients raise in an outage, and Harbor's patterns miss.
_CLIENT_ERROR = re.compile(
    r"\b(APIConnectionError|APITimeoutError|BadGatewayError|InternalServerError|OverloadedError"
    r"|(litellm|openai|anthropic)\.(APIError|Timeout|PermissionDeniedError))\b"
)
_EVENT = '{"'
_OUTAGE = "the model's API failed, or cannot be reached"
_LAST_LINES = 5
_KILLED = 128


def keep_output(agent: installed.BaseInstalledAgent) -> None:
    """Make the agent's errors carry their command's result, of which Harbor keeps an excerpt."""
    classify = agent._classify_exec_error

    def classify_and_keep(command: str, result: ExecResult) -> Exception:
        error = classify(command, result)
        error.result = result
        return error  # type: ignore[no-any-return]

    agent._classify_exec_error = classify_and_keep


def at_exit(error: Exception, agent: BaseAgent, model_replied: bool) -> Exception:
    # An agent that finds the failure in a log raises the error itself, with the log's words.
    result = getattr(error, "result", None) or ExecResult(stdout=str(error), return_code=1)
    if log := _events(agent, result.stdout or ""):
        return verdict.at_exit(log, result.return_code, agent.name(), result.stderr or "") or error
    if not model_replied:
        for theirs, ours in _OURS.items():
            if isinstance(error, theirs):
                return ours(str(error))
    if result.return_code < _KILLED and _tells_of_outage(_last_words(result), agent):
        # Whatever they say, words alone stop no other trial.
        return faults.ApiError(f"{_OUTAGE}. {error}")
    if not model_replied and agent.capabilities.atif:
        return faults.AgentCommandError(f"the agent failed before its model replied. {error}")
    return NonZeroAgentExitCodeError(str(error))


def at_timeout(agent: BaseAgent, environment: Environment) -> Exception | None:
    """As Harbor runs it, Codex waits out an outage for ever, and Claude Code for minutes."""
    if agent.name() not in _READERS:
        return None
    match _events(agent, end_of(environment, f"{AGENT_LOGS}/{agent.name()}.txt")):
        case [*_, events.Failed(will_retry=True) as last]:
            return faults.ApiError(f"{_OUTAGE}: {last.message}")
    return None


def _events(agent: BaseAgent, output: str) -> list[events.Event]:
    """Empty for a program whose output we cannot read."""
    read = _READERS.get(agent.name())
    lines = output.encode(errors="replace").splitlines()
    return [event for line in lines for event in read(line)] if read else []


def _last_words(result: ExecResult) -> str:
    """The end of each stream: one event, or a few lines of prose, where a message can wrap."""
    words = []
    for output in (result.stdout or "", result.stderr or ""):
        *earlier, last = output.rstrip().split("\n")[-_LAST_LINES:]
        if not last.startswith(_EVENT):
            words += [line for line in earlier if not line.startswith(_EVENT)]
        words.append(last)
    return "\n".join(words)


def _tells_of_outage(words: str, agent: BaseAgent) -> bool:
    patterns = getattr(agent, "ERROR_PATTERNS", installed.BaseInstalledAgent.ERROR_PATTERNS)
    causes = [each.exception for each in patterns if re.search(each.pattern, words, re.IGNORECASE)]
    if any(issubclass(cause, _OWN_DOING) for cause in causes):
        return False
    is_named = any(issubclass(cause, tuple(_OURS)) for cause in causes)
    return is_named or bool(_CLIENT_ERROR.search(words))
