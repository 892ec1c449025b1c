"""`report.html`: the scorecard, the grid of trials, and as many opened trials as fit."""

import shlex
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from pytest_harbor.errors import ConfigError
from pytest_harbor.limits import MIB
from pytest_harbor.reports import document
from pytest_harbor.reports.document import Section, Table
from pytest_harbor.reports.evidence import Evidence
from pytest_harbor.reports.explanation import explain
from pytest_harbor.reports.folder import Folder
from pytest_harbor.reports.html.details import details
from pytest_harbor.reports.html.page import Json, block, page, read_block
from pytest_harbor.results.audit import AUDIT_FILE, Audit
from pytest_harbor.results.model import write_atomically
from pytest_harbor.results.summary import TrialRecord
from pytest_harbor.scoring.scorecard import Scorecard

REPORT_FILE = "report.html"

#: Trials are embedded until either runs out, so that any job's report is quick to write and open.
EMBEDDING_SEC = 3.5
_EMBEDDED_BYTES = 40 * MIB
_TRIAL_BYTES = 8 * MIB

_SCRIPTS = ("trial.js", "grid.js", "report.js")
#: The verdicts are the first data of a page, after its style.
_HEAD_LINES = 1000


class Report:
    def __init__(self, card: Scorecard, job: Folder) -> None:
        self._card = card
        self._job = job
        self._audit, self._damage = None, None
        try:
            self._audit = job.load(AUDIT_FILE, Audit)
        except ConfigError as error:
            self._damage = str(error)
        self._trials = [*card.summary.trials, *self._mutants()]

    def write(self, seconds: float = EMBEDDING_SEC) -> Path:
        deadline = time.monotonic() + seconds
        file = Path(str(self._job.path), REPORT_FILE)
        write_atomically(file, page(_SCRIPTS, [*self._overview(), *self._embedded(deadline)]))
        return file

    def served(self) -> str:
        """The page for the viewer, which hands out each trial when it is opened."""
        overview = self._overview(stored_judgement(self._job))
        return page(_SCRIPTS, [*overview, block("served", True)])

    def _overview(self, judgement: Json | None = None) -> list[str]:
        card, audit = self._card, self._audit
        sections = iter(map(_section, document.results(card, None)))
        agents = [*islice(sections, len(card.samples))]
        comparisons = [*islice(sections, len(card.comparisons))]
        gates = [
            {"gate": str(verdict.gate), "outcome": verdict.outcome, "lines": explain(card, verdict)}
            for verdict in card.verdicts
        ]
        heading = {"job_name", "started_at", "finished_at", "rule"}
        job = {
            **card.summary.model_dump(mode="json", include=heading),
            "damage": self._damage,
            "agents": agents,
            "notes": [*sections],
            "trials": [*map(self._trial, self._trials)],
            "test_trials": [*map(self._trial, card.summary.test_trials)],
            "audit": audit and [check.model_dump() for check in audit.checks],
        }
        judgement = judgement or {"gates": gates, "comparisons": comparisons}
        return [block("judgement", judgement), block("job", job)]

    def _trial(self, trial: TrialRecord) -> Json:
        rerun = _rerun_command(trial, audit=self._audit is not None)
        return trial.model_dump(exclude={"task_digest", "run_id"}, exclude_none=True) | {
            "rerun": rerun
        }

    def _mutants(self) -> Iterator[TrialRecord]:
        """An audit's check can run more trials than the one that the summary has for it."""
        listed = {trial.folder for trial in self._card.summary.trials}
        for check in self._audit.checks if self._audit else ():
            for folder in check.folders:
                result = None if folder in listed else Evidence(self._job, folder).result
                if result and result.pytest_harbor:
                    yield result.pytest_harbor.record

    def _embedded(self, deadline: float) -> Iterator[str]:
        """Trials that did not pass come first, since those are the ones that get opened."""
        trials = [*self._trials, *self._card.summary.test_trials]
        room = _EMBEDDED_BYTES
        for number, trial in sorted(enumerate(trials), key=lambda pair: pair[1].passed):
            if room <= 0 or time.monotonic() > deadline:
                return
            if trial.folder:
                embedded = block(f"trial-{number}", details(self._job, trial.folder))
                if len(embedded) <= _TRIAL_BYTES:
                    room -= len(embedded)
                    yield embedded


def stored_judgement(job: Folder) -> Json | None:
    """Only a job's report records its gates. It is read as data: its page is never served."""
    if entry := job.file(REPORT_FILE):
        with suppress(OSError, ValueError), open(entry, encoding="utf-8") as file:
            found = (read_block(line, "judgement") for line in islice(file, _HEAD_LINES))
            return next(filter(None, found), None)
    return None


def _rerun_command(trial: TrialRecord, *, audit: bool) -> str | None:
    if trial.node_id is None:
        return None
    # pytest would take the first for an option, and the second for a file of arguments.
    target = f"./{trial.node_id}" if trial.node_id.startswith(("-", "@")) else trial.node_id
    mode = "--harbor-audit" if audit else f"--harbor-agent={trial.agent}"
    count = [f"--harbor-trials={trial.number}"] if trial.number > 1 else []
    if trial.node_id.startswith("harbor-datasets/"):  # No such path exists to be an argument.
        *_, task, item = trial.node_id.split("/")
        return shlex.join(["pytest", "-k", f"{task} and {item.partition('::')[2]}", mode, *count])
    return shlex.join(["pytest", target, mode, *count])


def _section(section: Section) -> Json:
    parts = [part._asdict() if isinstance(part, Table) else part for part in section.parts]
    return {"title": section.title, "parts": parts}
