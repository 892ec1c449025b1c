"""Harbor's own models accept the trajectories of the built-in agents."""

from pathlib import Path

import pytest
from harbor.models.trajectories import Trajectory

from pytest_harbor.agents.logs import claude_code, codex, steps
from pytest_harbor.results.trajectory import TrajectoryAgent

LOGS = sorted((Path(__file__).parents[2] / "support" / "agent_logs").glob("*.jsonl"))


@pytest.mark.parametrize("path", LOGS, ids=lambda path: path.stem)
def test_wherever_the_log_breaks_off(path):
    read = codex.read if path.name.startswith("codex") else claude_code.read
    log = [event for line in path.read_bytes().splitlines() for event in read(line)]
    for length in range(len(log) + 1):
        agent = TrajectoryAgent(name="it", version="1")
        ours = steps.trajectory(log[:length], "Do it.", agent, {})
        theirs = Trajectory.model_validate_json(ours.to_json())
        assert (theirs.schema_version, len(theirs.steps)) == ("ATIF-v1.8", len(ours.steps))
