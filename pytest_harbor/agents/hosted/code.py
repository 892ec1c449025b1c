"""Calls the methods of one trial's agent, and keeps what a user's own code does meanwhile."""

import errno
import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from pytest_harbor.agents.base import Agent
from pytest_harbor.agents.context import AgentContext, storable
from pytest_harbor.agents.hosted import commands, import_reads, model_access
from pytest_harbor.agents.hosted.commands import RecordedCommand
from pytest_harbor.agents.hosted.coroutines import METHODS, AsyncEnvironment, Loop
from pytest_harbor.agents.hosted.crashes import AgentCrashError
from pytest_harbor.agents.hosted.scope import Scope, call_in, capturing, current
from pytest_harbor.environments.base import AGENT_LOGS, Environment
from pytest_harbor.environments.container import ExecResult
from pytest_harbor.errors import HarborError, TrialError
from pytest_harbor.gateway.faults import of_status
from pytest_harbor.results.trajectory import Trajectory, TrajectoryAgent, TrajectoryStep
from pytest_harbor.results.trial import now

ANSWER_FILE = "answer.txt"
OUTPUT_FILE = "python.txt"

_FULL_DISK = (errno.ENOSPC, errno.EDQUOT)


class AgentCode:
    """Gives each call of a user's agent a scope. The methods of our own agents are just called."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._output = bytearray()
        self._commands: list[RecordedCommand] = []
        self._answer: str | None = None
        self._was_interrupted = False
        self._env = agent.config.env
        self._ports: set[int] = set()
        #: The tasks of `setup` last for the trial, and all others for one step.
        self._of_setup: list[tuple[Loop, Scope]] = []
        self._of_step: list[tuple[Loop, Scope]] = []

    def setup(self, view: Environment, context: AgentContext) -> None:
        _leave_scopes(view)
        if not _is_ours(self._agent.setup):
            self._env = model_access.variables(self._agent.config.env, context)
        self._call(self._agent.setup, self._of_setup, view, lambda it: (it, context))

    def run(self, view: Environment, context: AgentContext) -> None:
        run, self._answer = self._agent.run, None
        if not _is_ours(run):
            _leave_scopes(view)
            view.exec = partial(self._exec, view.exec, context)  # type: ignore[method-assign]
            self._env = model_access.variables(self._agent.config.env, context)
        try:
            answer = self._call(
                run, self._of_step, view, lambda it: (context.instruction, it, context)
            )
        finally:
            self.check_client(context)
        if answer is not None:
            if isinstance(answer, dict | list):
                answer = json.dumps(storable(answer), ensure_ascii=False)
            content = str(answer).encode(errors="replace")
            with suppress(TrialError):  # If the container is gone, the verifier will say so.
                view.replace_file(f"{AGENT_LOGS}/{ANSWER_FILE}", content)
            self._answer = content.decode()

    def check_client(self, context: AgentContext) -> None:
        """Raise if the agent's calls went to another trial's gateway, whatever it made of that."""
        if self._ports:
            model_access.refuse_stale_client(self._ports, context)

    def at_timeout(self, view: Environment) -> None:
        self._call(self._agent.at_timeout, self._of_step, view, lambda it: (it,))

    def interrupt(self) -> None:
        """Cancel the step's coroutines, without waiting for them."""
        self._was_interrupted = True
        for loop, scope in self._of_step:
            loop.interrupt(scope)

    @contextmanager
    def phase(self) -> Iterator[None]:
        """Show a crash that ends the block, and leave no coroutine of a step running."""
        self._was_interrupted = False
        try:
            yield
        except AgentCrashError as error:
            error.show_once(self._agent.name, self._agent.host)
            raise
        finally:
            _finish(self._of_step, was_interrupted=self._was_interrupted)

    def close(self) -> None:
        _finish(self._of_setup, was_interrupted=False)

    def with_commands(self, own: Trajectory | None, context: AgentContext) -> Trajectory | None:
        """Return the trajectory with the step's commands, or None if it has tool calls already."""
        ran, self._commands, agent = self._commands, [], self._agent
        if not ran or (own and own.tool_calls):
            return None
        who = TrajectoryAgent(name=agent.name, version=agent.version, model_name=agent.model)
        prompt = TrajectoryStep(step_id=1, source="user", message=context.instruction)
        whole = own.model_copy(deep=True) if own else Trajectory(agent=who, steps=[prompt])
        commands.add_commands(whole, ran)
        if self._answer and not own:
            commands.add_step(whole, self._answer, now())
        return whole

    def take_files(self) -> dict[str, str]:
        """Return the step's output and answer, under the names of their files."""
        found = {OUTPUT_FILE: self._output.decode(errors="replace"), ANSWER_FILE: self._answer}
        self._output.clear()
        return {name: text for name, text in found.items() if text}

    def _call(
        self,
        method: Callable[..., Any],
        loops: list[tuple[Loop, Scope]],
        view: Environment,
        arguments: Callable[[Any], tuple[object, ...]],
    ) -> object:
        if _is_ours(method):
            return method(*arguments(view))
        agent = self._agent
        scope = Scope(self._env, self._output)
        scope.stated, scope.ports = agent.config.env, self._ports
        is_async = inspect.iscoroutinefunction(inspect.unwrap(method))
        given = arguments(AsyncEnvironment(view) if is_async else view)
        try:
            with capturing():
                result = call_in(scope, method, *given)
                if inspect.isawaitable(result):
                    loops.append((loop := Loop.shared(), scope))
                    result = call_in(scope, loop.run, result)
        except (HarborError, ConnectionError, KeyboardInterrupt):
            raise
        except BaseException as error:  # Such as SystemExit, which would break pytest's fixtures.
            if getattr(error, "errno", None) in _FULL_DISK:
                raise
            status = getattr(error, "status_code", None)  # As the vendors' SDKs name it.
            if isinstance(status, int) and (status == 429 or status >= 500):
                fault = of_status(status)
                assert fault
                raise fault(f"{type(error).__name__}: {error}") from None
            raise AgentCrashError(error) from None
        import_reads.check(agent.name, agent.config.env)  # It may have imported more.
        return result

    def _exec(
        self, exec: Callable[..., ExecResult], context: AgentContext, command: str, **options: Any
    ) -> ExecResult:
        if current() is None or not isinstance(command, str):  # Not the agent's, or no command.
            return exec(command, **options)
        self._commands.append(recorded := RecordedCommand(storable(command)))
        if is_shown := not (context.recorded or context.has_called_model):
            context.shown_command = command
            context.show_call(commands.TOOL, {"command": command})
        result = exec(command, **options)
        recorded.end(result)
        if is_shown:
            context.show_result(recorded.output)
        return result


def _is_ours(method: Callable[..., object]) -> bool:
    return getattr(method, "__module__", "").startswith("pytest_harbor.")


def _leave_scopes(view: Environment) -> None:
    """Keep a variant's variables, such as a proxy, away from our own client of the engine."""
    for name in METHODS:
        setattr(view, name, partial(call_in, None, getattr(view, name)))


def _finish(loops: list[tuple[Loop, Scope]], *, was_interrupted: bool) -> None:
    while loops:
        loop, scope = loops.pop()
        loop.finish(scope, was_interrupted=was_interrupted)
