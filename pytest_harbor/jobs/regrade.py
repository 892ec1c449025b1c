"""Runs today's separate verifiers on the artifacts of a past job, with no agent."""

from collections.abc import Iterable
from pathlib import Path

from pytest_harbor import paths
from pytest_harbor.errors import ConfigError, Effect, Phase, RegradeError
from pytest_harbor.jobs import plan
from pytest_harbor.jobs.job import Job, Message
from pytest_harbor.jobs.plan import Slot
from pytest_harbor.jobs.reuse import PastJob
from pytest_harbor.results.folder import StoredTrial
from pytest_harbor.results.summary import Summary
from pytest_harbor.results.trial import Graded
from pytest_harbor.settings import Settings
from pytest_harbor.tasks.step import Step
from pytest_harbor.tasks.task import Task
from pytest_harbor.trials.artifacts import Artifacts
from pytest_harbor.trials.attempt import Attempt
from pytest_harbor.trials.trial import Hooks, Trial


class RegradeJob(Job):
    """A job whose trials are those of a past job, verified again."""

    _lacks_agents = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        assert settings.regrade is not None
        self._past = PastJob(settings.regrade, "--harbor-regrade")

    @property
    def headline(self) -> str:
        return f"regrading {self.settings.regrade}, on {self.settings.env}"

    def agent(self, name: str) -> None:
        return None

    def slots(self, task: Task, file: str) -> list[Slot]:
        slots = [Slot(*each) for each in self._past.of_task(task.name, file)]
        if task.load_error and not slots:  # Its name is unknown, so it may be any of them.
            slots = plan.slots(self._past.agents, 1)
        named = self.settings.agents
        return [slot for slot in slots if slot.agent in named or not named]

    def test_slots(self, agents: Iterable[str], trials: int | None) -> list[Slot]:
        return []

    def _check_plan(self, made: Summary) -> None:
        """Name the past job's tasks that are gone, and let no gate pass over them."""
        from pytest_harbor.scoring.baseline import matching_tasks

        super()._check_plan(made)
        past = self._past.summary
        known = {
            old.task for t in made.trials for old in self._past.of_task(t.task, t.task_id).values()
        }
        known |= {*made.dropped_tasks, *matching_tasks(past, self.settings.allow_missing)}
        if missing := sorted({trial.task for trial in past.task_trials} - known):
            lack = f"{self._past.folder.path} has tasks that this run lacks: {', '.join(missing)}"
            if self.settings.gates:
                raise ConfigError(
                    f"{lack}. To gate the rest, select with -k, or name these with"
                    " --harbor-allow-missing=GLOB."
                )
            self.send(Message.NOTE, lack)

    def _new_attempt(self, trial: Trial, hooks: Hooks) -> Attempt:
        source = self._past.counterpart(trial.planned)
        kept = {key: getattr(source, key) for key in ("run_id", "replayed")} if source else {}
        return Regrade(trial.amended(**kept), hooks, self._past)


class Regrade(Attempt):
    """An attempt whose work is a past trial's artifacts, for today's separate verifiers."""

    _stored: StoredTrial

    def __init__(self, trial: Trial, hooks: Hooks, past: PastJob) -> None:
        super().__init__(trial, hooks)
        self._past = past

    def check(self) -> None:
        super().check()
        record = self._past.counterpart(self.trial.planned)
        if record is None:
            raise RegradeError(f"{self._past.folder.path} never ran this trial")
        if not all(step.verifier.separate for step in self.trial.steps):
            raise RegradeError(
                "only a separate verifier can grade recorded artifacts; set"
                f' environment_mode = "separate" under [verifier] in {self.trial.task.config_file}'
            )
        self._stored = stored = StoredTrial(self._past.folder.files_of(record))
        if stored.result is None:
            cause = next(iter(stored.damage), f"{record.folder} has no result")
            raise RegradeError(f"in {self._past.folder.path}, {cause}")
        self.result.agent_info = stored.result.agent_info
        error = stored.result.error
        if error and error.effect is not Effect.SCORED and error.phase is not Phase.VERIFIER:
            raise RegradeError(f"no verifier can mend the past trial's {error}")

    def _work(self, step: Step, graded: Graded, artifacts: Artifacts) -> None:
        self.phase = Phase.ARTIFACTS
        old = next((each for each in self._stored.steps if each.name == step.name), None)
        if old is None or old.folder.path is None:
            raise RegradeError(f"the past trial has no record of the step {step.name!r}")
        graded.agent_result = old.result.agent_result
        graded.agent_execution = old.result.agent_execution
        if (error := old.result.exception_info) and error.phase is not Phase.VERIFIER:
            graded.exception_info = error
        if logs := old.folder.child("agent").path:
            paths.copy_tree(Path(logs), self.trial.step_folder(step) / "agent")
        artifacts.load_recorded(Path(old.folder.path))
        self._trajectories.append(old.trajectory)
