"""Defines an audit's `audit.json`: what each check found out about each task's verifier."""

from collections import defaultdict
from typing import Literal

from pydantic import Field

from pytest_harbor.results.model import Stored

AUDIT_FILE = "audit.json"

Kind = Literal["oracle", "nop", "hollow", "leaks", "mutants", "cheat"]
#: `error` is a check that has no evidence either way. `n/a` is one that does not apply.
Status = Literal["passed", "warned", "failed", "error", "n/a"]


class Finding(Stored):
    """Describes a surviving mutant, a cheat that won, or a leaked file, in the task's own text."""

    title: str
    #: A unified diff from what the oracle left to what the verifier accepted.
    diff: str = ""
    fix: str = ""
    #: The trial that shows it, from the job folder.
    folder: str | None = None


class Check(Stored):
    """Records what one check of the audit found for one task."""

    task: str
    kind: Kind
    #: The item's name: `oracle-2`, `hollow-1`, `cheat-conftest-1`.
    name: str
    status: Status
    #: What was found, in one line.
    detail: str = ""
    #: The score of the check's trial, if it had just one.
    score: float | None = None
    #: How many mutants were scored, and how many of those did not pass.
    made: int = 0
    caught: int = 0
    findings: list[Finding] = Field(default_factory=list)
    #: The check's trials, from the job folder.
    folders: list[str] = Field(default_factory=list)


class Audit(Stored):
    version: Literal[1] = 1
    checks: list[Check] = Field(default_factory=list)

    @property
    def by_task(self) -> dict[str, list[Check]]:
        tasks = defaultdict(list)
        for check in self.checks:
            tasks[check.task].append(check)
        return dict(tasks)
