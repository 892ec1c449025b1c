"""Ends a job with its HTML report and, if asked, its export. Neither can change the outcome."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from pytest_harbor.errors import HarborError
from pytest_harbor.reports import phoenix
from pytest_harbor.reports.folder import Folder
from pytest_harbor.reports.html import report
from pytest_harbor.scoring.scorecard import Scorecard
from pytest_harbor.settings import Settings
from pytest_harbor.text import printable

#: An interrupted run must end soon.
_HURRIED_SEC = 0.5


def check(settings: Settings) -> None:
    """Raise ConfigError now if the job could not be published later."""
    if settings.phoenix:
        phoenix.check(settings.phoenix)


def publish(card: Scorecard, job: Path, settings: Settings, *, interrupted: bool) -> Iterator[str]:
    """Yields lines for the terminal."""
    seconds = _HURRIED_SEC if interrupted else report.EMBEDDING_SEC
    try:
        yield f"report: {report.Report(card, Folder(job)).write(seconds)}"
    except OSError as error:
        yield f"{job / report.REPORT_FILE} could not be written ({error.strerror})"
    url, dataset = settings.phoenix, settings.phoenix_dataset
    if not url:
        return
    problem = "the run was interrupted"
    if not interrupted:
        try:
            yield from map(printable, phoenix.export(card.summary, job, url, dataset))
            return
        except HarborError as error:
            problem = printable(str(error))
        except KeyboardInterrupt:
            problem = "the export was interrupted"
    command = ["pytest-harbor", "export", str(job), "--phoenix", phoenix.public(url)]
    command += ["--dataset", dataset] if dataset else []
    yield f"not published to Phoenix: {problem}"
    yield f"to publish the job, run: {shlex.join(command)}"
