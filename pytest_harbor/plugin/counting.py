"""Gives each test with `gate=True` in its marker an outcome, as if it were a trial."""

from collections.abc import Generator

import pytest

from pytest_harbor.errors import Effect, HarborError
from pytest_harbor.jobs.job import Job
from pytest_harbor.plugin.outcomes import GATED
from pytest_harbor.results.outcome import CountedOutcome
from pytest_harbor.text import printable

_OUTCOME = pytest.StashKey[CountedOutcome]()
_IS_RECORDED = pytest.StashKey[bool]()
_REASON_CHARS = 300


class CountedTests:
    """A plugin that records how such a test ends, in whichever process runs it."""

    def __init__(self, job: Job) -> None:
        self._job = job

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if _IS_RECORDED in item.stash:
            first = item.stash[_OUTCOME]
            pytest.fail(f"a test that counts as a trial has one try: {first}", pytrace=False)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if item.nodeid not in self._job.counted or _IS_RECORDED in item.stash:
            return report
        outcome, so_far = _outcome(report, call), item.stash.get(_OUTCOME, None)
        # A failed subtest, or an error in teardown, spoils a pass.
        if outcome and (so_far is None or so_far.status == "passed"):
            item.stash[_OUTCOME] = outcome
        is_excused = item.stash.get(GATED, False) and not _never_ran(call)
        if outcome and report.when == "call" and report.failed and is_excused:
            report.outcome, report.wasxfail = "skipped", str(outcome)
        if report.when == "teardown" and _OUTCOME in item.stash:
            item.stash[_IS_RECORDED] = True
            self._job.record_test(self._job.counted[item.nodeid], item.stash[_OUTCOME])
        return report


def _never_ran(call: pytest.CallInfo[None]) -> bool:
    """Tell whether pytest itself gave up on the test, as on an `async def` that no plugin runs."""
    if not (
        call.excinfo and call.excinfo.errisinstance((pytest.fail.Exception, pytest.skip.Exception))
    ):
        return False
    modules = [entry.frame.f_globals.get("__name__") for entry in call.excinfo.traceback]
    return call.when == "call" and modules[-2:] == ["_pytest.python", "_pytest.outcomes"]


def _outcome(report: pytest.TestReport, call: pytest.CallInfo[None]) -> CountedOutcome | None:
    """Say what one phase makes of the test. A set-up or teardown that passes decides nothing."""
    error = call.excinfo.value if call.excinfo else None
    if error is None and not report.failed:
        return CountedOutcome("passed") if report.when == "call" else None
    text = report.longreprtext if error is None else str(error)
    reason = printable(text).strip().partition("\n")[0][:_REASON_CHARS]
    name = None if error is None else type(error).__name__
    if _never_ran(call):
        return CountedOutcome("error", name, reason)
    if isinstance(error, pytest.skip.Exception):
        return CountedOutcome("skipped", reason=reason)
    is_no_evidence = isinstance(error, HarborError) and error.effect is not Effect.SCORED
    return CountedOutcome(
        "failed" if report.when == "call" and not is_no_evidence else "error", name, reason
    )
