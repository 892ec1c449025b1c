"""What is known of an item while it runs, and how that gets into its reports."""

from collections.abc import Generator
from dataclasses import dataclass, field

import pytest

from pytest_harbor.masking import Secrets
from pytest_harbor.results.summary import TrialRecord
from pytest_harbor.trials.trial import HarborResult


@dataclass
class ItemState:
    record: TrialRecord | None = None
    #: A scored result stands, however often another plugin reruns the item.
    scored: HarborResult | None = None
    failed: bool = False
    #: How to enter each container that --harbor-keep has kept.
    kept: list[str] = field(default_factory=list)


_STATE = pytest.StashKey[ItemState]()


def state_of(item: pytest.Item) -> ItemState:
    return item.stash.setdefault(_STATE, ItemState())


class ItemReports:
    """Reports are all that reaches the controller, and they carry only built-in types."""

    def __init__(self, secrets: Secrets) -> None:
        self._secrets = secrets

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        self._mask(report)
        if not item.get_closest_marker("harbor"):
            return report
        state = state_of(item)
        state.failed |= report.failed
        if report.when == "setup" and state.record:
            report.harbor_record = state.record.model_dump_json()  # type: ignore[attr-defined]
        if report.when == "call" and not report.skipped and not state.scored:
            report.harbor_needs_no_score = True  # type: ignore[attr-defined]
        if report.when == "teardown":
            report.harbor_kept = state.kept  # type: ignore[attr-defined]
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:  # Items live as long as the run; their trajectories need not.
            if _STATE in item.stash:
                del item.stash[_STATE]

    def _mask(self, report: pytest.TestReport) -> None:
        mask = self._secrets.mask
        report.sections = [(title, mask(content)) for title, content in report.sections]
        if isinstance(report.longrepr, tuple):
            file, line, reason = report.longrepr
            report.longrepr = (file, line, mask(reason))
        elif report.longrepr and (masked := mask(report.longreprtext)) != report.longreprtext:
            report.longrepr = masked
        if hasattr(report, "wasxfail"):
            report.wasxfail = mask(report.wasxfail)
