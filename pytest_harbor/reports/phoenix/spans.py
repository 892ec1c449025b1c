"""Turns a trial into an OpenInference trace: a root span over the spans of each trajectory."""

import hashlib
import json
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from phoenix.client.helpers.atif import _convert_atif_trajectories_to_spans

from pytest_harbor.limits import INSTRUCTION_BYTES
from pytest_harbor.results.folder import StoredJob, StoredStep, StoredTrial
from pytest_harbor.results.summary import Summary, TrialRecord
from pytest_harbor.results.trajectory import Trajectory

#: A span in the JSON form of Phoenix's API.
Span = dict[str, Any]

#: The newest that the converter knows. 1.8 only adds audio.
_ATIF_VERSION = "ATIF-v1.7"
#: Each LLM span repeats all earlier steps that the converter was given, which grows as a square.
_STEPS_AT_ONCE = 100


class Trace:
    """Gives one trial's spans. Their ids are derived, so a server drops what it gets twice.

    Ids depend on the project, since Phoenix keeps a trace in the first one that it came to.
    """

    def __init__(self, summary: Summary, job: StoredJob, trial: TrialRecord, project: str) -> None:
        self.id = _hash(project, summary.job_id, str(trial.folder))[:32]
        self._summary = summary
        self._trial = trial
        self.stored = job.trial(str(trial.folder))
        result = self.stored.result
        self.start = ((result and result.started_at) or summary.started_at).astimezone()
        self.end = ((result and result.finished_at) or self.start).astimezone()

    @property
    def output(self) -> dict[str, object]:
        fields = {"status", "score", "rewards", "numbers", "error", "reason", "folder"}
        return self._trial.model_dump(include=fields, exclude_none=True)

    @property
    def failure(self) -> str | None:
        """Say why the trial is unscored, if it is."""
        trial = self._trial
        if trial.scored:
            return None
        return ": ".join(filter(None, [trial.error, trial.reason])) or trial.status

    def spans(self) -> Iterator[Span]:
        yield self._root()
        for step in self.stored.steps:
            for part, document in enumerate(_documents(step.trajectory)):
                for span in self._converted(step, document):
                    # Agents reuse session ids, from which the converter derives its own ids.
                    own, parent = span["context"]["span_id"], span.get("parent_id")
                    span["context"] = {"span_id": self._span_id(step.name, part, own)}
                    span["parent_id"] = (
                        self._span_id(step.name, part, parent) if parent else self._span_id()
                    )
                    span["attributes"]["session.id"] = self.id
                    yield span

    def _root(self) -> Span:
        trial = self._trial
        about = {"job": self._summary.job_name, "agent": trial.agent, "trial": trial.number}
        return {
            "name": f"harbor.trial {trial.task}",
            "context": {"span_id": self._span_id()},
            "start_time": self.start.isoformat(),
            "end_time": self.end.isoformat(),
            "status_message": self.failure,
            "attributes": {
                "openinference.span.kind": "CHAIN",
                "session.id": self.id,
                "input.value": instruction(self.stored),
                "output.value": json.dumps(self.output),
                "output.mime_type": "application/json",
                "metadata": {"task": trial.task, **about},
            },
        }

    def _converted(self, step: StoredStep, document: dict[str, Any]) -> list[Span]:
        ran = step.result.agent_execution
        start: datetime = (ran and ran.started_at) or self.start
        # Without the second, steps that have no time would be dated now.
        document |= {
            "schema_version": _ATIF_VERSION,
            "_phoenix_fallback_timestamp": start.isoformat(),
        }
        try:
            return [dict(span) for span in _convert_atif_trajectories_to_spans([document])]
        except (ValueError, TypeError, KeyError, AttributeError) as error:
            file = step.trajectory_path
            self.stored.damage.append(f"{file} is not valid ATIF: {' '.join(str(error).split())}")
            return []

    def _span_id(self, *place: object) -> str:
        """Derive the id of the span at `place`, or of the root span if there is none."""
        return _hash(self.id, *place)[:16]


def _documents(trajectory: Trajectory | None) -> Iterator[dict[str, Any]]:
    """Split a long trajectory into several, each numbered from 1. The first has the totals."""
    if trajectory is None:
        return
    heading = trajectory.model_dump(mode="json", exclude_none=True)
    steps = heading.pop("steps")
    for start in range(0, len(steps), _STEPS_AT_ONCE):
        part = steps[start : start + _STEPS_AT_ONCE]
        yield heading | {"steps": [step | {"step_id": step["step_id"] - start} for step in part]}
        heading = {key: heading[key] for key in ("agent", "session_id") if key in heading}


def instruction(stored: StoredTrial) -> str:
    """Join the instructions of all steps that ran."""
    return "\n\n".join(filter(None, (s.instruction(INSTRUCTION_BYTES) for s in stored.steps)))


def ended(summary: Summary) -> list[TrialRecord]:
    return [trial for trial in summary.trials if trial.status != "unrun"]


def _hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
