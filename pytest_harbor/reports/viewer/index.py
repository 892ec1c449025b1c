"""Finds the jobs in a folder, and makes the page that lists and charts them."""

from collections import Counter
from pathlib import Path

from pytest_harbor.errors import ConfigError
from pytest_harbor.reports.figures import finite, span
from pytest_harbor.reports.html.page import Json, block, page
from pytest_harbor.results.folder import REPORT_FILE, Folder, StoredJob
from pytest_harbor.results.sources import load_summary
from pytest_harbor.scoring.metrics import MEAN, Metric, Sample
from pytest_harbor.scoring.scorecard import Scorecard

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

    def find(self) -> dict[str, StoredJob]:
        top = StoredJob(Folder(self._path))
        if top.exists:
            return {self._path.name: top}
        folder = top.folder
        jobs = {name: StoredJob(Folder(folder.child(name).path)) for name in folder.entries}
        return {name: job for name, job in jobs.items() if job.exists}

    def card(self, job: StoredJob) -> Scorecard:
        key = (job.folder.path, job.modified())
        card = self._cards.get(key) or Scorecard(load_summary(Path(str(job.folder.path))))
        if card.summary.finished_at:
            self._cards[key] = card
        return card

    def page(self) -> str:
        jobs = [{"name": name, **self._row(job)} for name, job in self.find().items()]
        data = {
            "folder": str(self._path),
            "charts": list(_CHARTED),
            "report_file": REPORT_FILE,
            "jobs": jobs,
        }
        return page(["charts.js", "index.js"], [block("index", data)])

    def _row(self, job: StoredJob) -> Json:
        try:
            card = self.card(job)
        except ConfigError as error:
            return {"damage": str(error), "agents": []}
        return {
            **card.summary.model_dump(mode="json", include={"started_at", "finished_at"}),
            "verdicts": _verdicts(job),
            "is_audit": job.is_audit,
            "agents": [] if job.is_audit else [*map(_agent, card.samples.values())],
        }


def _verdicts(job: StoredJob) -> list[str]:
    """List how the gates came out. Where the file is damaged, the job's page says how."""
    try:
        stored = job.verdicts()
    except ConfigError:
        return ["error"]
    return [gate.verdict for gate in stored.gates] if stored else []


def _agent(sample: Sample) -> Json:
    values = []
    for metric in _CHARTED.values():
        value = sample.overall(metric)
        values.append({"text": span(value), "low": finite(value.low), "high": finite(value.high)})
    outcomes = Counter(trial.status for trial in sample.trials)
    return {"name": sample.agent, "outcomes": outcomes, "values": values}
