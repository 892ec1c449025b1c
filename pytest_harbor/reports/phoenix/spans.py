"""A trial as one OpenInference trace: a root span, with Phoenix's spans of each trajectory."""

import hashlib
import json
from datetime import datetime
from typing import Any

from phoenix.client.helpers.atif import _convert_atif_trajectories_to_spans

from pytest_harbor.limits import INSTRUCTION_BYTES
from pytest_harbor.reports.evidence import Evidence, StepEvidence
from pytest_harbor.reports.folder import Folder
from pytest_harbor.results.summary import Summary, TrialRecord

#: In the JSON form of Phoenix's API.
Span = dict[str, Any]

#: The newest that the converter knows. 1.8 only adds audio.
_ATIF_VERSION = "ATIF-v1.7"


class Trace:
    """Ids are derived, so a server drops what it gets twice.

    They depend on the project, since Phoenix keeps a trace in the first one that it came to.
    """

    def __init__(self, summary: Summary, job: Folder, trial: TrialRecord, project: str) -> None:
        self.id = _hash(project, summary.job_id, str(trial.folder))[:32]
        self._summary = summary
        self._trial = trial
        self.evidence = Evidence(job, str(trial.folder))
        result = self.evidence.result
        self.start = ((result and result.started_at) or summary.started_at).astimezone()
        self.end = ((result and result.finished_at) or self.start).astimezone()

    @property
    def output(self) -> dict[str, object]:
        fields = {"status", "score", "rewards", "numbers", "error", "reason", "folder"}
        return self._trial.model_dump(include=fields, exclude_none=True)

    @property
    def failure(self) -> str | None:
        """Why the trial is unscored."""
        trial = self._trial
        if trial.scored:
            return None
        return ": ".join(filter(None, [trial.error, trial.reason])) or trial.status

    def spans(self) -> list[Span]:
        root = self._root()
        spans = [root]
        for step in self.evidence.steps:
            for span in self._converted(step):
                # Agents reuse session ids, from which the converter derives its own ids.
                own, parent = span["context"]["span_id"], span.get("parent_id")
                span["context"] = {"span_id": self._span_id(step.name, own)}
                span["parent_id"] = (
                    self._span_id(step.name, parent) if parent else root["context"]["span_id"]
                )
                span["attributes"]["session.id"] = self.id
                spans.append(span)
        return spans

    def _root(self) -> Span:
        trial = self._trial
        about = {"job": self._summary.job_name, "agent": trial.agent, "trial": trial.number}
        return {
            "name": f"harbor.trial {trial.task}",
            "context": {"span_id": self._span_id(None, "root")},
            "start_time": self.start.isoformat(),
            "end_time": self.end.isoformat(),
            "status_message": self.failure,
            "attributes": {
                "openinference.span.kind": "CHAIN",
                "session.id": self.id,
                "input.value": instruction(self.evidence),
                "output.value": json.dumps(self.output),
                "output.mime_type": "application/json",
                "metadata": {"task": trial.task, **about},
            },
        }

    def _converted(self, step: StepEvidence) -> list[Span]:
        if step.trajectory is None:
            return []
        document = step.trajectory.model_dump(mode="json", exclude_none=True)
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
            file = f"{step.folder.prefix}agent/trajectory.json"
            self.evidence.damage.append(f"{file} is not valid ATIF: {' '.join(str(error).split())}")
            return []

    def _span_id(self, step: str | None, name: str) -> str:
        return _hash(self.id, str(step), name)[:16]


def instruction(evidence: Evidence) -> str:
    """Of all steps that ran."""
    return "\n\n".join(filter(None, (s.instruction(INSTRUCTION_BYTES) for s in evidence.steps)))


def ended(summary: Summary) -> list[TrialRecord]:
    return [trial for trial in summary.trials if trial.status != "unrun"]


def _hash(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
