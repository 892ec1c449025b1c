"""The controller's side of xdist: workers join the job, get the longest trials first, and die."""

from collections import Counter
from collections.abc import Callable, Generator
from contextlib import suppress
from typing import Any

import pytest
from xdist.scheduler import LoadScheduling

from pytest_harbor.jobs.job import Job
from pytest_harbor.plugin.configuration import usage_errors

Seconds = Callable[[], dict[str, float]]


class OneAtATime(LoadScheduling):  # type: ignore[misc]
    """Deals items out like cards, longest first. xdist would queue them in batches."""

    def __init__(self, config: pytest.Config, log: Any, seconds_by_node: Seconds) -> None:
        super().__init__(config, log)
        self.maxschedchunk = config.getoption("maxschedchunk") or 1
        self._seconds_by_node = seconds_by_node
        self._opening = True

    def _send_tests(self, node: Any, num: int) -> None:
        if self._opening:
            self._opening = False
            pending, workers, seconds = self.pending, len(self.nodes), self._seconds_by_node()
            pending.sort(key=lambda index: -seconds.get(self.collection[index], 0))
            if num == 2:  # Each worker is about to get two neighbours, which are equally slow.
                pairs = zip(pending[:workers], pending[workers : 2 * workers], strict=True)
                pending[: 2 * workers] = [index for pair in pairs for index in pair]
        super()._send_tests(node, num)


class Workers:
    def __init__(self, job: Job, seconds_by_task: Seconds) -> None:
        self._job = job
        self._seconds_by_task = seconds_by_task
        self._channels: list[Any] = []
        self._crashes: Counter[str] = Counter()

    def pytest_configure_node(self, node: Any) -> None:
        # The channel brings the worker's messages, and takes the order to stop.
        channel = node.gateway.newchannel()
        channel.setcallback(self._job.receive)
        self._channels.append(channel)
        node.workerinput["harbor"] = {"channel": channel, "invitation": self._job.invitation()}

    def pytest_xdist_make_scheduler(self, config: pytest.Config, log: Any) -> OneAtATime | None:
        is_default = config.getoption("dist") == "load"
        return OneAtATime(config, log, self._seconds_by_node) if is_default else None

    def _seconds_by_node(self) -> dict[str, float]:
        known, plan = self._seconds_by_task(), self._job.begun
        unknown = max(known.values(), default=0)  # A task that was never timed may be the longest.
        return {str(t.node_id): known.get(t.task, unknown) for t in (plan.trials if plan else ())}

    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        with usage_errors():
            self._job.begin(workers=len(node.config.getoption("tx")))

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
        job = self._job
        trials = job.begun.trials if job.begun else ()
        planned = next((trial for trial in trials if trial.node_id == crashitem), None)
        if planned is None:
            return None
        record = job.record_crash(planned, f"the worker {report.node.gateway.id} died")
        self._crashes[crashitem] += 1
        report.when = "setup"  # So that it shows as an error, and not as a low score.
        report.longrepr = f"WorkerCrashError: {report.longrepr}"
        if job.may_retry(record, self._crashes[crashitem]):
            job.folder.log(f"retry {planned.folder} after {record.error}")
            report.outcome = "rerun"
            sched.mark_test_pending(crashitem)
        elif job.settings.gates:
            report.outcome, report.wasxfail = "skipped", report.longrepr
        return True

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: Any) -> tuple[str, str, str] | None:
        return ("rerun", "R", "RERUN") if report.outcome == "rerun" else None
