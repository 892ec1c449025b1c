"""Hooks for a `conftest.py` or a plugin."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_harbor import Environment, HarborResult, Summary, Task


def pytest_harbor_env_started(env: Environment, task: Task) -> None:
    """The agent's environment is up and healthy. Called on each attempt, and for `harbor_env`.

    Raise `pytest_harbor.OutsideError` to leave the trial unscored and have it retried.
    """


def pytest_harbor_metrics(result: HarborResult) -> Mapping[str, float] | None:
    """Return further numbers of a scored trial, for tables and for `mean(KEY)` in gates."""


def pytest_harbor_job_finished(summary: Summary) -> None:
    """The job folder is complete. Called once, on the xdist controller, after an interrupt too."""
