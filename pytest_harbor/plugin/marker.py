"""The arguments of `@pytest.mark.harbor`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest

_USAGE = '@pytest.mark.harbor("tasks/NAME", agents=[...], trials=N, instruction="...", verify=True)'


@dataclass(frozen=True)
class Marker:
    task: str | Path | None = None
    agents: Sequence[str] | None = None
    trials: int | None = None
    instruction: str | None = None
    verify: bool = True

    @classmethod
    def of(cls, node: pytest.Item) -> "Marker":
        if sum(each.name == "harbor" and bool(each.args) for each in node.own_markers) > 1:
            pytest.fail(f"{node.nodeid} has two harbor markers; write two tests", pytrace=False)
        mark = node.get_closest_marker("harbor")
        try:
            marker = cls(*mark.args, **mark.kwargs) if mark else cls()
        except TypeError as error:
            pytest.fail(f"{node.nodeid}: {error}. The marker is {_USAGE}", pytrace=False)
        if isinstance(marker.agents, str) or (marker.trials is not None and marker.trials < 1):
            pytest.fail(f"{node.nodeid}: the marker is {_USAGE}, with N from 1", pytrace=False)
        return marker

    def task_dir(self, node: pytest.Item) -> Path:
        if self.task is None:
            pytest.fail(f"{node.nodeid} uses a Harbor fixture, so it needs {_USAGE}", pytrace=False)
        return node.config.rootpath / self.task

    def chosen_agents(self, of_run: Sequence[str], *, named_in_option: bool) -> list[str]:
        """`--harbor` runs the marker's agents; `--harbor-agent` those that both name."""
        if self.agents is None:
            return list(of_run)
        if not named_in_option:
            return list(self.agents)
        return [name for name in of_run if {name, name.partition("@")[0]} & {*self.agents}]
