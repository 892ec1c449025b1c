"""Each phase of a trial against each kind of fault."""

import errno
import json
from contextlib import nullcontext

import pytest

from cases import NO_SINGLE_STEP, TEST, TOML, bash
from fake_environment import HEALTHCHECK
from pytest_harbor import AgentError, OutsideError
from pytest_harbor.errors import (
    CannotRunError,
    ConfigError,
    ContainerDiedError,
    Effect,
    ExecTimeoutError,
    HealthcheckError,
    Phase,
    TaskError,
)
from pytest_harbor.gateway.faults import AgentAuthenticationError
from pytest_harbor.results.sources import load_summary


class GaveUp(AgentError):
    pass


def with_steps(count):
    step = '[[steps]]\nname = "s{}"\nhealthcheck.command = "' + HEALTHCHECK + '"\n'
    files = {**NO_SINGLE_STEP, TOML: "".join(map(step.format, range(count))), TEST: bash(":")}
    return files | {f"steps/s{number}/instruction.md": "Go on." for number in range(count)}


PHASES = [phase for phase in Phase if phase is not Phase.ADMISSION]
SCORED, FINAL, UNSCORED, RETRIED = Effect.SCORED, Effect.FINAL, Effect.UNSCORED, Effect.RETRIED
#: The effect of each fault before the agent's turn, in it, and after it.
EFFECTS = {
    "the agent gives up": (lambda: GaveUp("no"), UNSCORED, SCORED, UNSCORED),
    "a command times out": (lambda: ExecTimeoutError("slow"), UNSCORED, SCORED, FINAL),
    "the container dies": (lambda: ContainerDiedError("dead"), UNSCORED, FINAL, FINAL),
    "a bug": (lambda: KeyError("oops"), UNSCORED, FINAL, UNSCORED),
    "the task is wrong": (lambda: TaskError("bad"), *[UNSCORED] * 3),
    "it cannot run here": (lambda: CannotRunError("no GPU"), *[Effect.SKIPPED] * 3),
    "an outage": (lambda: OutsideError("down"), *[RETRIED] * 3),
    "a dropped connection": (ConnectionResetError, *[RETRIED] * 3),
    "a full disk": (lambda: OSError(errno.ENOSPC, "No space"), *[RETRIED] * 3),
    "a rejected key": (lambda: AgentAuthenticationError("401"), *[Effect.STOPS_AGENT] * 3),
    "a missing program": (lambda: ConfigError("no docker"), *[Effect.STOPS_JOB] * 3),
    "an interrupt": (KeyboardInterrupt, *[UNSCORED] * 3),
}


@pytest.mark.parametrize("phase", PHASES, ids=lambda phase: phase.value)
@pytest.mark.parametrize("fault", EFFECTS)
def test_a_fault_in_a_phase(jobs, fault, phase):
    make, *effects = EFFECTS[fault]
    position, turn = PHASES.index(phase), PHASES.index(Phase.AGENT)
    effect = effects[(position >= turn) + (position > turn)]
    if phase is Phase.STEP_SETUP and fault == "a command times out":
        effect = None  # A probe that times out is followed by another.
    jobs.task(files=with_steps(1) | {TOML: with_steps(1)[TOML] + "healthcheck.interval_sec = 0"})
    error = make()
    # The verifier is started a second time if the agent has removed its working directory.
    twice = phase is Phase.VERIFIER and isinstance(error, ContainerDiedError)
    jobs.faults = {phase: [error] * (1 + twice)}

    is_agents_bug = fault == "a bug" and phase in (Phase.AGENT_SETUP, Phase.AGENT)
    is_raised = isinstance(error, KeyError | KeyboardInterrupt) and not is_agents_bug
    with pytest.raises(type(error)) if is_raised else nullcontext():
        jobs.run()

    (record,) = load_summary(jobs.folder).trials
    assert (record.effect, record.phase) == (effect, effect and phase)
    assert record.score == (1 if effect in (SCORED, None) else None)
    assert record.status == {SCORED: "passed", None: "passed", Effect.SKIPPED: "skipped"}.get(
        effect, "error"
    )
    assert record.scored or jobs.entered[-1] is phase
    assert not any(environment.is_up for environment in jobs.started)


@pytest.mark.parametrize(
    "fault", [name for name in EFFECTS if name not in ("a bug", "an interrupt")]
)
def test_who_gets_a_second_try(jobs, fault):
    make, _, effect, _ = EFFECTS[fault]
    jobs.task()

    jobs.faults = {Phase.AGENT: [make()]}
    assert jobs.trial(retries=1).attempts == (2 if effect is RETRIED else 1)

    jobs.faults = {Phase.AGENT: [make()]}
    first = jobs.trial()
    again = jobs.trial(reuse=jobs.folder)
    assert again.reused == (effect in (SCORED, FINAL))
    assert again.status == (first.status if again.reused else "passed")
    assert again.rerun_because == (None if again.reused else f"it ended with {first.error}")


def test_a_trial_that_the_agent_may_have_wrecked_runs_again_once_an_input_changes(jobs):
    jobs.task()
    jobs.faults = {Phase.AGENT: [ContainerDiedError("dead")]}
    jobs.run()

    assert jobs.trial(reuse=jobs.folder, memory=4096).passed


@pytest.mark.parametrize(("errors", "effect"), [([], RETRIED), ([None], FINAL)])
def test_an_unhealthy_step_may_be_the_doing_of_the_step_before(jobs, errors, effect):
    jobs.task(files=with_steps(2))
    jobs.faults = {Phase.STEP_SETUP: [*errors, HealthcheckError("down")]}

    assert jobs.trial().effect is effect


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OutsideError("down")], ids=repr)
def test_the_agents_log_and_cost_outlast_what_ends_its_turn(jobs, error):
    jobs.task()
    jobs.cost, jobs.faults = 0.5, {Phase.AGENT: [error]}

    with pytest.raises(KeyboardInterrupt) if type(error) is KeyboardInterrupt else nullcontext():
        jobs.run()

    (record,) = load_summary(jobs.folder).trials
    assert (jobs.folder / record.folder / "agent/notes.txt").read_text() == "so far"
    assert record.numbers["cost"] == 0.5


def test_a_failed_attempt_keeps_its_files_and_its_cost_counts(jobs):
    jobs.task()
    jobs.cost, jobs.faults = 0.25, {Phase.VERIFIER: [OutsideError("down")] * 2}

    record = jobs.trial(retries=5)

    assert (record.passed, record.attempts, record.numbers["cost"]) == (True, 3, 0.75)
    first = json.loads((jobs.folder / record.folder / "attempts/1/result.json").read_text())
    assert first["exception_info"]["phase"] == "verifier"


def test_a_result_that_cannot_be_stored_is_unscored(jobs, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left")

    jobs.task()
    monkeypatch.setattr("pytest_harbor.results.trial.TrialResult.write", refuse)

    record = jobs.trial()

    assert (record.status, record.score, record.error) == ("error", None, "StorageError")
