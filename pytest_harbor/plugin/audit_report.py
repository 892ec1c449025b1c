"""Gathers an audit's checks into `audit.json` and a table. Runs beside the controller."""

from typing import Any

import pytest

from pytest_harbor.audit.checks import unfinished
from pytest_harbor.plugin.controller import Controller
from pytest_harbor.plugin.run import Run
from pytest_harbor.reports.audit import render
from pytest_harbor.results.audit import AUDIT_FILE, Audit, Check


class AuditReport:
    def __init__(self, run: Run, controller: Controller) -> None:
        self._run = run
        self._controller = controller
        #: By node id. None for a check that started and gave no result.
        self._seen: dict[str | None, Check | None] = {}
        self._audit = Audit()

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if check := getattr(report, "harbor_check", None):
            self._seen[report.nodeid] = Check.model_validate_json(check)
        self._seen.setdefault(report.nodeid, None)

    def pytest_sessionfinish(self) -> None:
        plan = self._controller.plan
        planned = plan.trials if plan else []
        if started := [each for each in planned if each.node_id in self._seen]:
            self._audit.checks = [self._seen[each.node_id] or unfinished(each) for each in started]
            self._audit.write(self._run.job.path / AUDIT_FILE)

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._audit.checks:
            terminalreporter.section("harbor audit")
            for line in render(self._audit):
                terminalreporter.line(line)
