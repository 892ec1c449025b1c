"""The order in which xdist's workers get their items."""

from collections.abc import Callable, Iterable
from typing import Any

import pytest
from xdist.scheduler import LoadScheduling

from pytest_harbor.results.summary import TrialRecord


class OneAtATime(LoadScheduling):  # type: ignore[misc]
    """Deals items out like cards, longest first. xdist would queue them in batches."""

    def __init__(
        self, config: pytest.Config, log: Any, expected_seconds: Callable[[], dict[str, float]]
    ) -> None:
        super().__init__(config, log)
        self.maxschedchunk = config.getoption("maxschedchunk") or 1
        self._expected_seconds = expected_seconds
        self._opening = True

    def _send_tests(self, node: Any, num: int) -> None:
        if self._opening:
            self._opening = False
            pending, workers, seconds = self.pending, len(self.nodes), self._expected_seconds()
            pending.sort(key=lambda index: -seconds.get(self.collection[index], 0))
            if num == 2:  # Each worker is about to get two neighbours, which are equally slow.
                pairs = zip(pending[:workers], pending[workers : 2 * workers], strict=True)
                pending[: 2 * workers] = [index for pair in pairs for index in pair]
        super()._send_tests(node, num)


def expected_seconds(
    planned: Iterable[TrialRecord], durations: dict[str, float]
) -> dict[str, float]:
    """By node id. A task that has never been timed may be the longest."""
    unknown = max(durations.values(), default=0)
    return {str(trial.node_id): durations.get(trial.task, unknown) for trial in planned}
