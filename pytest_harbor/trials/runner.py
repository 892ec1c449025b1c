"""Takes a trial to its result: reused, or attempted until no outside fault spoils it."""

import math
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from pytest_harbor.environments.base import Environment, Provider
from pytest_harbor.errors import HarborError, OutsideError, StorageError
from pytest_harbor.results.summary import TrialRecord
from pytest_harbor.results.trajectory import Trajectory
from pytest_harbor.results.trial import TrialResult
from pytest_harbor.trials import recording, reuse
from pytest_harbor.trials.earlier import EarlierJob
from pytest_harbor.trials.faults import OUT_OF_MEMORY, classify, describe
from pytest_harbor.trials.lifecycle import Attempt
from pytest_harbor.trials.recording import ATTEMPTS
from pytest_harbor.trials.regrade import Regrade
from pytest_harbor.trials.trial import EnvironmentFactory, HarborResult, Trial

_LONGEST_WAIT_SEC = 60


@dataclass
class Runner:
    trial: Trial
    provider: Provider
    new_environment: EnvironmentFactory
    on_started: Callable[[Environment], object]
    extra_metrics: Callable[[HarborResult], Mapping[str, float]]
    #: Gets the record as soon as there is one, even if the trial then raises.
    on_record: Callable[[TrialRecord], object]
    reusable: EarlierJob | None = None
    regraded: EarlierJob | None = None

    def run(self) -> HarborResult:
        trial = self.trial
        number = recording.attempts_made(trial)
        while True:
            number += 1
            _set_aside_attempt(trial, number - 1)
            trial.job.log(f"start {trial.planned.folder} {trial.planned.node_id} attempt {number}")
            outcome, fault = self._attempt(number)
            if not (isinstance(fault, OutsideError) and number <= trial.host.settings.retries):
                return outcome
            wait = min(2 ** (number - 1), _LONGEST_WAIT_SEC)
            trial.job.log(f"retry {trial.planned.folder} in {wait} s after {outcome.record.error}")
            time.sleep(wait)

    def _attempt(self, number: int) -> tuple[HarborResult, BaseException | None]:
        trial = self.trial
        result = recording.new_result(trial)
        parts = (trial, result, self.new_environment, self.on_started)
        attempt = Regrade(*parts, earlier=self.regraded) if self.regraded else Attempt(*parts)
        fingerprint = kept = raised = fault = None
        try:
            recording.open_folder(trial, result)
            trial.check()
            fingerprint = None if self.regraded else reuse.fingerprint(trial, self.provider)
            if fingerprint and self.reusable and number == 1:
                kept = reuse.reuse(trial, self.reusable, fingerprint, result)
            if kept is None:
                self._check_verifiers()
                trial.log(f"attempt {number} started")
                attempt.run()
        except BaseException as error:
            raised, fault = error, classify(error)
            result.exception_info = describe(fault, trial.host.variables.secrets)
        outcome = kept or self._outcome(attempt, number)
        if isinstance(fault, OutsideError):
            self._clear_away(attempt, fault)
        self._conclude(outcome, fingerprint)
        if raised and (isinstance(raised, KeyboardInterrupt) or not isinstance(fault, HarborError)):
            raise raised
        return outcome, fault

    def _check_verifiers(self) -> None:
        """One that the provider refuses should not be found out after the agent was paid for."""
        for spec in self.trial.verifier_specs if self.trial.verify else ():
            self.provider.create(spec).stop()

    def _outcome(self, attempt: Attempt, number: int) -> HarborResult:
        trial, result = self.trial, attempt.result
        record = recording.judge(trial, result)
        record.attempts = number
        trajectory = Trajectory.joined(attempt.trajectories)
        if trajectory and len(attempt.trajectories) == len(result.steps):
            record.numbers |= trajectory.numbers
        if "cost" in record.numbers or not record.scored:
            _add_earlier_cost(trial, record)
        if not record.passed and attempt.ran_out_of_memory():
            record.reason = "; ".join(filter(None, [record.reason, OUT_OF_MEMORY]))
        return HarborResult(record, result, trial.folder, trajectory, attempt.environment)

    def _clear_away(self, attempt: Attempt, fault: OutsideError) -> None:
        if isinstance(fault, StorageError):  # Make room for the result and for other trials.
            for name in ("agent", "artifacts", "verifier", "steps"):
                shutil.rmtree(self.trial.folder / name, ignore_errors=True)
        attempt.release_all()

    def _conclude(self, outcome: HarborResult, fingerprint: str | None) -> None:
        try:
            if outcome.record.scored:
                outcome.record.numbers |= _checked(self.extra_metrics(outcome))
        finally:  # A broken hook must not cost a trial that has been paid for.
            recording.close(self.trial, outcome.details, outcome.record, fingerprint)
            self.on_record(outcome.record)


def _set_aside_attempt(trial: Trial, number: int) -> None:
    if number:
        with suppress(OSError):  # On a full disk, the next attempt will say so.
            left = [path for path in trial.folder.iterdir() if path.name != ATTEMPTS]
            target = trial.folder / ATTEMPTS / str(number)
            target.mkdir(parents=True)
            for path in left:
                path.rename(target / path.name)


def _add_earlier_cost(trial: Trial, record: TrialRecord) -> None:
    """Failed attempts were paid for too. Each holds the sum of those before it."""
    path = trial.folder / ATTEMPTS / str(record.attempts - 1) / "result.json"
    if path.exists() and (earlier := TrialResult.read(path).pytest_harbor):
        for key in ("cost", "tokens"):
            if key in earlier.record.numbers:
                record.numbers[key] = record.numbers.get(key, 0) + earlier.record.numbers[key]


def _checked(metrics: Mapping[str, float]) -> dict[str, float]:
    for key, value in metrics.items():
        if not (isinstance(key, str) and isinstance(value, int | float) and math.isfinite(value)):
            raise TypeError(
                f"pytest_harbor_metrics must return finite numbers, not {key}={value!r}"
            )
    return {key: float(value) for key, value in metrics.items()}
