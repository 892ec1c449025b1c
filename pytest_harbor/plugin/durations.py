"""How long each task took before, so that the longest can start first."""

from collections.abc import Iterable
from pathlib import Path

import pytest

from pytest_harbor.results.sources import load_summary
from pytest_harbor.results.summary import TrialRecord
from pytest_harbor.settings import Settings

_CACHE_KEY = "harbor/durations"


def remember(config: pytest.Config, trials: Iterable[TrialRecord]) -> None:
    if hasattr(config, "cache"):
        config.cache.set(_CACHE_KEY, config.cache.get(_CACHE_KEY, {}) | _longest(trials))


def recall(config: pytest.Config, settings: Settings) -> dict[str, float]:
    """Seconds by task, from the jobs that the run names and from pytest's cache."""
    seconds: dict[str, float] = {}
    for job in (settings.baseline, settings.reuse):
        if job and Path(job).exists():
            seconds |= _longest(load_summary(Path(job)).trials)
    return seconds | (config.cache.get(_CACHE_KEY, {}) if hasattr(config, "cache") else {})


def _longest(trials: Iterable[TrialRecord]) -> dict[str, float]:
    timed = sorted((trial.duration, trial.task) for trial in trials if trial.duration)
    return {task: seconds for seconds, task in timed}
