"""Writes `report.html`: the scorecard, the grid of trials, and as many opened trials as fit."""

import posixpath
import re
import shlex
import time
from collections.abc import Iterator
from pathlib import Path

from pytest_harbor.errors import ConfigError
from pytest_harbor.limits import MIB
from pytest_harbor.reports import document
from pytest_harbor.reports.data import stored_section, stored_verdicts
from pytest_harbor.reports.html.details import details
from pytest_harbor.reports.html.page import Json, block, page
from pytest_harbor.results.folder import (
    MAIN_TRIAL_FILES,
    REPORT_FILE,
    Folder,
    StoredJob,
)
from pytest_harbor.results.model import write_atomically
from pytest_harbor.results.stored_verdicts import StoredVerdicts
from pytest_harbor.results.summary import Summary, TrialRecord, range_text
from pytest_harbor.scoring.scorecard import Scorecard

#: Trials are embedded until either runs out, so that any job's report is quick to write and open.
EMBEDDING_SEC = 3.5
_EMBEDDED_BYTES = 40 * MIB
_TRIAL_BYTES = 8 * MIB

_UNSHOWN = {"task_digest", "run_id", "step_rewards", "effect", "phase"}
_SCRIPTS = ("trial.js", "grid.js", "report.js")
#: Each trial shows its own cause for running again, so the page's top needs only the main ones.
_MOST_CAUSES = 5


class Report:
    def __init__(self, card: Scorecard, job: Folder) -> None:
        self._card = card
        self._job = StoredJob(job)
        self._audit, self._damage = None, None
        try:
            self._audit = self._job.audit()
        except ConfigError as error:
            self._damage = str(error)
        self._trials = [*card.summary.trials, *self._mutants()]

    def write(self, seconds: float = EMBEDDING_SEC) -> Path:
        deadline = time.monotonic() + seconds
        file = Path(str(self._job.folder.path), REPORT_FILE)
        overview = self._overview(stored_verdicts(self._card))
        write_atomically(file, page(_SCRIPTS, [*overview, *self._embedded(deadline)]))
        return file

    def served(self) -> str:
        """Return the page for the viewer, which hands out each trial when it is opened."""
        verdicts = StoredVerdicts()
        try:
            verdicts = self._job.verdicts() or verdicts
        except ConfigError as error:
            self._damage = str(error)
        return page(_SCRIPTS, [*self._overview(verdicts), block("served", True)])

    def _overview(self, verdicts: StoredVerdicts) -> list[str]:
        card, audit = self._card, self._audit
        heading = {"job_name", "started_at", "finished_at", "rule"}
        job = {
            **card.summary.model_dump(mode="json", include=heading),
            "damage": self._damage,
            "trial_files": MAIN_TRIAL_FILES,
            "agents": [stored_section(each).model_dump() for each in document.agents(card, None)],
            "notes": [note for each in document.notes(card, _MOST_CAUSES) for note in each.parts],
            "trials": [*map(self._trial, self._trials)],
            "test_trials": [*map(self._trial, card.summary.test_trials)],
            "audit": audit and [check.model_dump() for check in audit.checks],
        }
        return [block("verdicts", verdicts.model_dump()), block("job", job)]

    def _trial(self, trial: TrialRecord) -> Json:
        rerun = _rerun_command(trial, self._card.summary, audit=self._audit is not None)
        return trial.model_dump(mode="json", exclude=_UNSHOWN, exclude_none=True) | {"rerun": rerun}

    def _mutants(self) -> Iterator[TrialRecord]:
        """Yield the trials that an audit's checks ran besides those in the summary."""
        listed = {trial.folder for trial in self._card.summary.trials}
        for check in self._audit.checks if self._audit else ():
            for folder in check.folders:
                result = None if folder in listed else self._job.trial(folder).result
                if result and result.pytest_harbor:
                    yield result.pytest_harbor.record

    def _embedded(self, deadline: float) -> Iterator[str]:
        """Yield each trial's data. Those that did not pass come first, since those get opened."""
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


def _rerun_command(trial: TrialRecord, job: Summary, *, audit: bool) -> str | None:
    """Return the command that runs just this trial as the job did, whatever is configured."""
    if trial.node_id is None:
        return None
    # pytest would take the first for an option, and the second for a file of arguments.
    target = f"./{trial.node_id}" if trial.node_id.startswith(("-", "@")) else trial.node_id
    options = (
        ["--harbor-audit"] if audit else [f"--harbor-agent={trial.agent}", "--harbor-no-gates"]
    )
    rule = job.rule
    values = {
        "trials": trial.number,
        "threshold": f"{rule.threshold:.15g}",
        "reward_key": rule.reward_key,
        "score_range": rule.score_range and range_text(rule.score_range),
        **{name: f"{value:.15g}" for name, value in job.overrides.items()},
    }
    options += [
        f"--harbor-{key.replace('_', '-')}={value}" for key, value in values.items() if value
    ]
    if trial.node_id.startswith("harbor-datasets/"):  # No such path exists to be an argument.
        names = f"{posixpath.basename(str(trial.task_path))} {trial.node_id.partition('::')[2]}"
        words = re.findall(r"[\w.+-]+", names)  # -k takes no `@`, and matches no `::`.
        return shlex.join(["pytest", "-k", " and ".join(words), *options])
    return shlex.join(["pytest", target, *options])
