"""Puts the gateway between a trial's agent and its model.

The gateway's own modules are imported only by a trial that needs them, since they take a second.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

from pytest_harbor.agents.base import Agent
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.environments.container import Container
from pytest_harbor.gateway.faults import ReplayError
from pytest_harbor.gateway.terms import RECORDING_FILE, Terms
from pytest_harbor.gateway.upstreams import Upstream, upstreams_for_keys, vendors_with_keys
from pytest_harbor.results.trajectory import STEPS_ARE_MISSING, Trajectory, TrajectoryAgent
from pytest_harbor.trials.trial import Trial

if TYPE_CHECKING:
    from pytest_harbor.gateway.dialects import Turn


@cache
def import_early() -> None:
    """Import the gateway beside the start of the first container, which mostly waits."""
    threading.Thread(target=import_module, args=["pytest_harbor.gateway.access"]).start()


def check_recording(trial: Trial, agent: Agent) -> None:
    """Raise before a container starts if a replay has nothing to answer the agent with."""
    if trial.settings.replay and not agent.is_free:
        path = trial.models.recording(trial.steps[0].name, "agent")
        if not (path and path.is_file()):
            raise ReplayError(
                f"{trial.settings.replay} holds no model calls of this task, agent and trial"
                " number. Record them with a run that goes through the gateway."
            )


def exposed_keys(agent: Agent) -> list[str]:
    """Say, for the header, which of an agent's keys the gateway does not keep on the host."""
    if not agent.may_use_gateway:
        return []  # The header already says so of all its keys.
    served = [each.vendor for each in (agent.model_upstream, *_further_upstreams(agent)) if each]
    return [
        f"{agent.name} has no gateway for {vendor.name}, so that key is in the container"
        for vendor in vendors_with_keys(agent.config.env)
        if vendor not in served
    ]


def _further_upstreams(agent: Agent) -> list[Upstream]:
    """Return the upstreams for the keys that a variant's `env` takes beside its model's."""
    main = agent.model_upstream
    others = upstreams_for_keys(agent.config.env) if main and agent.calls_from_container else []
    return [each for each in others if main and each.vendor is not main.vendor]


class AgentModel:
    """Holds an agent's gateway through all steps of one attempt."""

    def __init__(self, trial: Trial, agent: Agent, upstream: Upstream) -> None:
        from pytest_harbor.gateway import access, recording

        if path := trial.models.recording(trial.steps[0].name, "agent"):
            # An agent may act on where its model is, and a replay's host need not know that.
            upstream = replace(upstream, url=recording.upstream_in(path))
        self.upstream = upstream
        self.gateway = access.Gateway([upstream, *_further_upstreams(agent)])
        self._trial, self._agent = trial, agent
        self._spent = 0.0
        self._logs = trial.folder

    @contextmanager
    def step(self, context: AgentContext, container: Container) -> Iterator[None]:
        """Let the agent call its model during the block."""
        trial, agent, step = self._trial, self._agent, context.step
        terms = Terms(
            job_folder=trial.models.job_folder,
            instruction=context.instruction,
            model=agent.model and agent.model.removeprefix(f"{self.upstream.vendor.name}/"),
            prices=agent.config.prices,
            allows_web=step.agent_network.mode == "public",
            job_budget=trial.models.agent_budget,
            budget=trial.settings.trial_budget,
            spent_before=self._spent,
            recording=trial.models.recording(step.name, "agent"),
            show=_shower(context) if context.stream and not agent.shows_its_steps else None,
        )
        self._logs = context.logs_dir
        with self.gateway.phase(terms):
            if agent.calls_from_container is not False:
                self.gateway.connect(container, is_needed=bool(agent.calls_from_container))
            yield

    def close(self) -> None:
        """End the gateway. A step whose logs could not be taken still keeps its calls."""
        self.gateway.close()
        if self.gateway.calls:
            with suppress(OSError):  # The first error is the one that explains.
                self.gateway.calls.recorder.publish(self._logs)

    def complete(self, own: Trajectory | None, context: AgentContext) -> Trajectory | None:
        """Store the step's calls. Return its trajectory, with the usage that the wire showed."""
        from pytest_harbor.gateway import recording, transcript

        calls, agent, self.gateway.calls = self.gateway.calls, self._agent, None
        if calls is None:
            return own
        calls.recorder.publish(context.logs_dir)
        self._spent += sum(each.cost_usd or 0 for each in calls.usage)
        if not calls.usage:
            return own
        if own is None:
            steps = transcript.steps_of(recording.read(context.logs_dir / RECORDING_FILE))
            who = TrajectoryAgent(name=agent.name, version=agent.version, model_name=agent.model)
            extra = STEPS_ARE_MISSING if calls.recorder.is_cut else None
            own = Trajectory(agent=who, steps=steps, extra=extra) if steps else None
        return own and transcript.with_usage(own, calls.usage)


def _shower(context: AgentContext) -> Callable[["Turn"], None]:
    def show(turn: "Turn") -> None:
        if context.recorded:  # The agent shows its turns itself.
            return
        if turn.role == "tool":
            context.show_result(turn.text)
        elif turn.role == "assistant":
            context.show(turn.text)
            for use in turn.uses:
                context.show_call(use.name, use.arguments)

    return show
