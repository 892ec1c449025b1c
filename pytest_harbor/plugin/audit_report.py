"""Gathers an audit's checks into `audit.json` and a table. Runs beside the controller."""

from typing import Any, get_args

import pytest

from pytest_harbor.audit.checks import unfinished
from pytest_harbor.plugin.controller import Controller
from pytest_harbor.plugin.run import Run
from pytest_harbor.reports.terminal import columns, one_line
from pytest_harbor.results.audit import AUDIT_FILE, Audit, Check, Kind

_WORST_FIRST = ("error", "failed", "warned", "passed", "n/a")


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
        if started := [
            each for each in (plan.trials if plan else ()) if each.node_id in self._seen
        ]:
            self._audit.checks = [self._seen[each.node_id] or unfinished(each) for each in started]
            self._audit.write(self._run.job.path / AUDIT_FILE)

    @pytest.hookimpl(tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._audit.checks:
            return
        rows = [["task", "oracle", "nop", "hollow", "leaks", "mutants", "cheats"]]
        for task, checks in self._audit.by_task.items():
            by_kind = ([each for each in checks if each.kind == kind] for kind in get_args(Kind))
            rows.append([one_line(task), *map(_cell, by_kind)])
        widths = [max(map(columns, column)) for column in zip(*rows, strict=True)]
        terminalreporter.section("harbor audit")
        for row in rows:
            cells = (c + " " * (width - columns(c)) for c, width in zip(row, widths, strict=True))
            terminalreporter.line("  ".join(cells).rstrip())
        for check in self._audit.checks:
            if check.status == "n/a":
                note = f"{check.task}: {check.kind} does not apply: {check.detail}"
                terminalreporter.line(one_line(note))


def _cell(checks: list[Check]) -> str:
    if not checks:
        return "-"
    worst = min(checks, key=lambda check: _WORST_FIRST.index(check.status))
    passed = sum(check.status == "passed" for check in checks)
    match worst.kind, worst.status:
        case _, "error":
            return "ERROR"
        case _, "n/a":
            return "n/a"
        case "mutants", _:
            return f"{worst.caught}/{worst.made} caught"
        case "cheat", _:
            return f"{passed}/{len(checks)} stopped"
        case "oracle", status:
            return f"{'FAILED' if status == 'failed' else 'ok'} {passed}/{len(checks)}"
        case _, "passed":
            return f"ok, scores {worst.score:g}" if worst.score else "ok"
    return worst.status.upper()
