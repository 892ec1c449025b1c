"""Reads what a trial left in its folder, ours or Harbor's. Damage is noted, never raised."""

from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from pytest_harbor.errors import ConfigError
from pytest_harbor.reports.folder import Folder
from pytest_harbor.results.model import Stored
from pytest_harbor.results.trajectory import Trajectory
from pytest_harbor.results.trial import Graded, TrialResult

S = TypeVar("S", bound=Stored)


class StepEvidence(NamedTuple):
    #: None in a task without steps.
    name: str | None
    folder: Folder
    result: Graded
    trajectory: Trajectory | None

    def instruction(self, most: int) -> str | None:
        """Return the instruction. Harbor's jobs have it only as the trajectory's first message."""
        if text := self.folder.text("instruction.md", most):
            return text
        steps = self.trajectory.steps if self.trajectory else []
        return next((plain(step.message)[:most] for step in steps if step.source == "user"), None)


class Evidence:
    def __init__(self, job: Folder, folder: str) -> None:
        self.folder = job.child(folder)
        self.damage: list[str] = []
        self.result = self.load(self.folder, "result.json", TrialResult)

    def load(self, folder: Folder, name: str, model: type[S]) -> S | None:
        try:
            return folder.load(name, model)
        except ConfigError as error:
            self.damage.append(str(error))
            return None

    @cached_property
    def steps(self) -> list[StepEvidence]:
        named: list[tuple[str | None, Graded]]
        if self.result:
            named = [(step.step_name, step) for step in self.result.step_results or ()]
        else:
            named = [(name, Graded()) for name in sorted(self.folder.child("steps").entries)]
        return [self._step(*step) for step in named or [(None, self.result or Graded())]]

    def _step(self, name: str | None, result: Graded) -> StepEvidence:
        folder = self.folder.child(f"steps/{name}") if name else self.folder
        trajectory = self.load(folder.child("agent"), "trajectory.json", Trajectory)
        return StepEvidence(name, folder, result, trajectory)


def plain(content: str | list[dict[str, Any]] | None) -> str:
    """Return an ATIF message as text. An image or a sound is only named."""
    if isinstance(content, list):
        return "\n".join(str(part.get("text") or f"[{part.get('type')}]") for part in content)
    return content or ""
