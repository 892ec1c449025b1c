"""What is to be run, and what came of it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from pytest_harbor.agents.base import Agent
from pytest_harbor.context import RunContext
from pytest_harbor.environments.base import Environment
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.results.job import JobFolder
from pytest_harbor.results.outcome import deciding_error
from pytest_harbor.results.summary import PassRule, TrialRecord
from pytest_harbor.results.trajectory import Trajectory
from pytest_harbor.results.trial import TrialResult, now
from pytest_harbor.tasks.step import Step
from pytest_harbor.tasks.task import Task
from pytest_harbor.trials.startup import verifier_spec


class EnvironmentFactory(Protocol):
    def __call__(self, task: Task, spec: EnvironmentSpec | None = None) -> Environment:
        """Start a fresh environment of `task`: the agent's, unless `spec` describes another."""


@dataclass(frozen=True)
class Trial:
    planned: TrialRecord
    task: Task
    agent: Agent
    host: RunContext
    job: JobFolder
    #: Replaces the task's instruction, and its steps by the first.
    instruction: str | None = None
    verify: bool = True

    @property
    def folder(self) -> Path:
        return self.job.path / str(self.planned.folder)

    @property
    def rule(self) -> PassRule:
        settings = self.host.settings
        return PassRule(threshold=settings.threshold, reward_key=settings.reward_key)

    @property
    def steps(self) -> tuple[Step, ...]:
        return self.task.steps if self.instruction is None else self.task.steps[:1]

    @property
    def verifier_specs(self) -> list[EnvironmentSpec]:
        """Of the steps that have a separate verifier."""
        specs = (verifier_spec(self.task, self.host, step.verifier) for step in self.steps)
        return list(filter(None, specs))

    def check(self) -> None:
        """Raise now, and not after the agent has been paid for, if the task is broken."""
        self.task.check(verify=self.verify)
        for step in self.steps if self.verify else ():
            self.host.variables.expand(step.verifier.env, self.task.config_file)

    def step_folder(self, step: Step) -> Path:
        return step_folder(self.folder, step.name)

    def log(self, line: str) -> None:
        with open(self.folder / "trial.log", "a", encoding="utf-8") as log:
            log.write(f"{now():%H:%M:%S.%f} {self.host.variables.secrets.mask(line)}\n")


def step_folder(trial_folder: Path, step_name: str | None) -> Path:
    return trial_folder / "steps" / step_name if step_name else trial_folder


@dataclass
class HarborResult:
    """A trial that has ended: the value of the `harbor_result` fixture."""

    record: TrialRecord
    #: The content of `result.json`.
    details: TrialResult
    folder: Path
    #: Of all steps. None if the agent recorded none.
    trajectory: Trajectory | None = None
    #: The agent's container, still up. None after a separate verifier and for a reused trial.
    env: Environment | None = field(default=None, repr=False)

    @property
    def passed(self) -> bool:
        return self.record.passed

    @property
    def score(self) -> float | None:
        return self.record.score

    @property
    def rewards(self) -> dict[str, float]:
        return self.record.rewards

    @property
    def metrics(self) -> dict[str, float]:
        """Cost, tokens, tool calls, turns and seconds where known, and the hook's numbers."""
        return self.record.numbers

    @property
    def error(self) -> str | None:
        """What went wrong, in full. A scored trial can have one too, such as a timeout."""
        error = deciding_error(self.details)
        return f"{error.exception_type}: {error.exception_message}" if error else None

    @property
    def last_step_folder(self) -> Path:
        steps = self.details.step_results
        return step_folder(self.folder, steps[-1].step_name if steps else None)

    @property
    def verifier_output(self) -> str:
        path = self.last_step_folder / "verifier" / "test-stdout.txt"
        return path.read_text(encoding="utf-8", errors="replace") if path.is_file() else ""

    def __repr__(self) -> str:
        return f"<HarborResult {self.record.status}, score {self.score}, in {self.folder}>"
