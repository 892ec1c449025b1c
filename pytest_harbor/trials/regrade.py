"""Runs today's separate verifiers on the artifacts of an earlier trial."""

from contextlib import suppress
from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError

from pytest_harbor.agents.base import TRAJECTORY_FILE, Agent
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.environments.base import Environment
from pytest_harbor.errors import ConfigError, RegradeError
from pytest_harbor.results.trajectory import Trajectory
from pytest_harbor.results.trial import Graded, TrialResult
from pytest_harbor.tasks.config import MAIN_SERVICE
from pytest_harbor.tasks.step import Step
from pytest_harbor.trials.artifacts import MANIFEST, MASKED, NOT_FOUND, Artifacts, ManifestEntry
from pytest_harbor.trials.earlier import EarlierJob, copy_within
from pytest_harbor.trials.lifecycle import Attempt
from pytest_harbor.trials.trial import step_folder


class RecordedAgent(Agent):
    """Carries the name of an earlier job's agent, which need not exist any more."""

    def run(self, instruction: str, environment: Environment, context: AgentContext) -> None:
        raise RegradeError("a regrade runs no agent")


@dataclass
class Regrade(Attempt):
    """An attempt whose agent has already worked."""

    earlier: EarlierJob = field(kw_only=True)

    def begin(self) -> None:
        record = self.earlier.counterpart(self.trial.planned)
        if record is None or record.status == "unrun":
            raise RegradeError(f"{self.earlier.job.path} never ran this trial")
        self.trial.planned.run_id = record.run_id
        if not all(step.verifier.separate for step in self.trial.steps):
            raise RegradeError(
                "only a separate verifier can grade recorded artifacts; set"
                f' environment_mode = "separate" under [verifier] in {self.trial.task.config_file}'
            )
        self._folder = self.earlier.folder(record)
        try:
            self._old = TrialResult.read(self._folder / "result.json")
        except ConfigError as error:
            raise RegradeError(str(error)) from None
        self.result.agent_info = self._old.agent_info

    def work(self, step: Step, graded: Graded, artifacts: Artifacts) -> None:
        steps = {each.step_name: each for each in self._old.step_results or ()}
        old = self._old if step.name is None and not steps else steps.get(str(step.name))
        if old is None:
            raise RegradeError(f"{self._folder} has no record of the step {step.name!r}")
        graded.agent_result, graded.agent_execution = old.agent_result, old.agent_execution
        if old.exception_info and old.exception_info.exception_type not in _VERIFIER_FAULTS:
            graded.exception_info = old.exception_info  # A new verifier mends no failed agent.

        source, target = step_folder(self._folder, step.name), self.trial.step_folder(step)
        for name in ("agent", "artifacts"):
            if (source / name).is_dir() and not (source / name).is_symlink():
                copy_within(source / name, target / name)
        artifacts.entries = _covering_entries(artifacts)
        with suppress(ConfigError):
            self.trajectories.append(Trajectory.read(target / "agent" / TRAJECTORY_FILE))


_VERIFIER_FAULTS = (
    "BuildError",
    "RewardFileEmptyError",
    "RewardFileNotFoundError",
    "TaskError",
    "VerifierOutputParseError",
    "VerifierTimeoutError",
)


def _covering_entries(artifacts: Artifacts) -> list[ManifestEntry]:
    """The recorded entry of each artifact that the task declares today."""
    try:
        manifest = (artifacts.folder / MANIFEST).read_bytes()
        recorded = TypeAdapter(list[ManifestEntry]).validate_json(manifest)
    except (OSError, ValidationError):
        raise RegradeError(f"the earlier trial has no usable artifacts/{MANIFEST}") from None
    by_source = {(e.service or MAIN_SERVICE, e.source.rstrip("/")): e for e in reversed(recorded)}
    entries = []
    for artifact in artifacts.declared:
        entry = by_source.get((artifact.service or MAIN_SERVICE, artifact.source.rstrip("/")))
        if entry is None or (entry.type == "directory" and entry.exclude != artifact.exclude):
            raise RegradeError(f"the earlier trial did not collect {artifact.source} as declared")
        if entry.note != NOT_FOUND and not _is_intact(entry, artifacts):
            raise RegradeError(
                f"the earlier trial has no true copy of {artifact.source}: {entry.note or 'lost'}"
            )
        entries.append(entry)
    return entries


def _is_intact(entry: ManifestEntry, artifacts: Artifacts) -> bool:
    path = (artifacts.folder.parent / entry.destination).resolve()
    stored = path.is_relative_to(artifacts.folder.resolve())
    present = path.exists() or entry.status != "ok"
    return stored and present and entry.status != "failed" and entry.note != MASKED
