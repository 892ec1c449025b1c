"""Defines a job's `verdicts.json`: how its gates came out, and how it compared."""

from typing import Literal

from pydantic import Field

from pytest_harbor.results.model import Stored

Outcome = Literal["passed", "failed", "inconclusive"]


class StoredVerdict(Stored):
    gate: str
    verdict: Outcome
    explanation: list[str]


class StoredTable(Stored):
    header: list[str]
    rows: list[list[str]]


class StoredSection(Stored):
    """Holds a part of the report as it was shown: a title, then notes and tables."""

    title: str
    parts: list[str | StoredTable]


class StoredVerdicts(Stored):
    """Keeps what cannot be computed again from the job, whose baseline may be gone."""

    version: Literal[1] = 1
    baseline_job: str | None = None
    gates: list[StoredVerdict] = Field(default_factory=list)
    #: Each agent against its baseline.
    comparisons: list[StoredSection] = Field(default_factory=list)
