"""The controller's side of xdist."""

from collections import Counter
from collections.abc import Generator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import pytest

from pytest_harbor.errors import WorkerCrashError
from pytest_harbor.plugin import durations
from pytest_harbor.plugin.console import Console
from pytest_harbor.plugin.run import Run
from pytest_harbor.plugin.scheduling import OneAtATime, expected_seconds
from pytest_harbor.results.summary import TrialRecord
from pytest_harbor.trials import recording
from pytest_harbor.trials.trial import Trial

if TYPE_CHECKING:
    from pytest_harbor.plugin.controller import Controller


class Workers:
    def __init__(self, run: Run, controller: "Controller", console: Console) -> None:
        self._run = run
        self._controller = controller
        self._console = console
        self._channels: list[Any] = []
        self._crashes: Counter[str] = Counter()

    def pytest_configure_node(self, node: Any) -> None:
        """The channel brings lines to show, and takes the order to stop."""
        channel = node.gateway.newchannel()
        channel.setcallback(self._console.announce)
        self._channels.append(channel)
        job = {"job": str(self._run.job.path), "job_id": self._run.host.job_id}
        node.workerinput["harbor"] = {"channel": channel, **job}

    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> OneAtATime | None:
        def expected() -> dict[str, float]:
            plan = self._controller.plan
            earlier = durations.recall(config, self._run.settings)
            return expected_seconds(plan.trials if plan else (), earlier)

        return OneAtATime(config, log, expected) if config.getoption("dist") == "load" else None

    def pytest_xdist_node_collection_finished(self) -> None:
        self._controller.begin()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        except KeyboardInterrupt:
            # The signal may have come to this process alone, and xdist would wait for the trials.
            for channel in self._channels:
                with suppress(OSError):
                    channel.send("stop")
            raise

    @pytest.hookimpl(tryfirst=True)
    def pytest_handlecrashitem(self, crashitem: str, report: Any, sched: Any) -> bool | None:
        plan = self._controller.plan
        planned = next((t for t in plan.trials if t.node_id == crashitem), None) if plan else None
        if planned is None:
            return None
        record = self._record_crash(planned, f"the worker {report.node.gateway.id} died")
        self._controller.records.append(record)
        self._crashes[crashitem] += 1
        report.when = "setup"  # So that it shows as an error, and not as a low score.
        report.longrepr = f"{WorkerCrashError.__name__}: {report.longrepr}"
        if not record.scored and self._crashes[crashitem] <= self._run.settings.retries:
            self._run.job.log(f"retry {planned.folder} after {WorkerCrashError.__name__}")
            report.outcome = "rerun"
            sched.mark_test_pending(crashitem)
        elif self._run.settings.gates:
            report.outcome, report.wasxfail = "skipped", report.longrepr
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: Any) -> tuple[str, str, str] | None:
        return ("rerun", "R", "RERUN") if report.outcome == "rerun" else None

    def _record_crash(self, planned: TrialRecord, cause: str) -> TrialRecord:
        run = self._run
        if ended := run.job.extension(planned):
            return ended.record
        task_file = run.settings.root / planned.file
        task, agent = run.task(task_file.parent), run.agent(planned.agent)
        trial = Trial(planned, task, agent, run.host, run.job)
        return recording.record_loss(trial, WorkerCrashError(f"{cause} during this trial"))
