import pytest

from pytest_harbor.results.trajectory import STEPS_ARE_MISSING, Trajectory
from recorded_jobs import trajectory


@pytest.mark.parametrize("sign", [{"extra": STEPS_ARE_MISSING}, {"continued_trajectory_ref": "b"}])
def test_nothing_is_added_up_over_a_part_of_the_steps(sign):
    steps = trajectory("ls") | {"final_metrics": None}
    whole, part = Trajectory(**steps), Trajectory(**steps | sign)

    assert (whole.numbers["turns"], whole.usage.cost_usd) == (1, 0.0125)
    assert Trajectory.joined([whole, whole]).numbers["turns"] == 2
    for incomplete in (part, Trajectory.joined([whole, part])):
        assert (incomplete.numbers, incomplete.usage.cost_usd) == ({}, None)
