"""Shows an audit in the terminal, with a row for each task and a column for each kind of check."""

from typing import get_args

from pytest_harbor.reports.terminal import columns, one_line
from pytest_harbor.results.audit import Audit, Check, Kind

_WORST_FIRST = ("error", "failed", "warned", "passed", "n/a")


def render(audit: Audit) -> list[str]:
    rows = [["task", "oracle", "nop", "hollow", "leaks", "mutants", "cheats"]]
    for task, checks in audit.by_task.items():
        by_kind = ([each for each in checks if each.kind == kind] for kind in get_args(Kind))
        rows.append([one_line(task), *map(_cell, by_kind)])
    widths = [max(map(columns, column)) for column in zip(*rows, strict=True)]
    table = ["  ".join(map(_padded, row, widths)).rstrip() for row in rows]
    return table + [
        one_line(f"{check.task}: {check.name.rpartition('-')[0]} does not apply: {check.detail}")
        for check in audit.checks
        if check.status == "n/a"
    ]


def _padded(cell: str, width: int) -> str:
    return cell + " " * (width - columns(cell))


def _cell(checks: list[Check]) -> str:
    if not checks:
        return "-"
    checks = [check for check in checks if check.status != "n/a"] or checks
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
