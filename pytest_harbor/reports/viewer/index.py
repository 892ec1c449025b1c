"""Finds the jobs in a folder, and makes the page that lists and charts them."""

from collections import Counter
from pathlib import Path

from pytest_harbor.errors import ConfigError
from pytest_harbor.reports.figures import finite, span
from pytest_harbor.reports.folder import Folder
from pytest_harbor.reports.html.page import Json, block, page
from pytest_harbor.results.audit import AUDIT_FILE
from pytest_harbor.results.sources import load_summary
from pytest_harbor.results.summary import VERDICTS_FILE, StoredVerdicts
from pytest_harbor.scoring.metrics import MEAN, Metric, Sample
from pytest_harbor.scoring.scorecard import Scorecard

_JOB_FILES = ("summary.json", "plan.json", "result.json")
_CHARTED = {
    "Mean reward": MEAN,
    "Cost per trial, USD": Metric("mean", "cost"),
    "Tool calls per trial": Metric("mean", "tool_calls"),
}


class Jobs:
    def __init__(self, path: Path) -> None:
        self._path = path.resolve()
        #: The scorecards of finished jobs, by path and the times at which their files changed.
        self._cards: dict[object, Scorecard] = {}

    def find(self) -> dict[str, Folder]:
        top = Folder(self._path)
        if _is_job(top):
            return {self._path.name: top}
        children = {name: Folder(top.child(name).path) for name in top.entries}
        return {name: child for name, child in children.items() if _is_job(child)}

    def card(self, job: Folder) -> Scorecard:
        files = [job.entries[name] for name in _JOB_FILES if name in job.entries]
        if links := [file.name for file in files if file.is_symlink()]:
            raise ConfigError(f"{links[0]} is a link, so it is not read")
        key = (job.path, *(file.stat().st_mtime_ns for file in files))
        card = self._cards.get(key) or Scorecard(load_summary(Path(str(job.path))))
        if card.summary.finished_at:
            self._cards[key] = card
        return card

    def page(self) -> str:
        jobs = [{"name": name, **self._row(job)} for name, job in self.find().items()]
        data = {"folder": str(self._path), "charts": list(_CHARTED), "jobs": jobs}
        return page(["charts.js", "index.js"], [block("index", data)])

    def _row(self, job: Folder) -> Json:
        try:
            card = self.card(job)
        except ConfigError as error:
            return {"damage": str(error), "agents": []}
        is_audit = AUDIT_FILE in job.entries
        return {
            **card.summary.model_dump(mode="json", include={"started_at", "finished_at"}),
            "verdicts": _verdicts(job),
            "is_audit": is_audit,
            "agents": [] if is_audit else [*map(_agent, card.samples.values())],
        }


def _verdicts(job: Folder) -> list[str]:
    """List how the gates came out. Where the file is damaged, the job's page says how."""
    try:
        stored = job.load(VERDICTS_FILE, StoredVerdicts)
    except ConfigError:
        return ["error"]
    return [gate.verdict for gate in stored.gates] if stored else []


def _is_job(folder: Folder) -> bool:
    names = folder.entries
    return "trial.log" not in names and any(name in names for name in _JOB_FILES)


def _agent(sample: Sample) -> Json:
    values = []
    for metric in _CHARTED.values():
        value = sample.overall(metric)
        values.append({"text": span(value), "low": finite(value.low), "high": finite(value.high)})
    outcomes = Counter(trial.status for trial in sample.trials)
    return {"name": sample.agent, "outcomes": outcomes, "values": values}
