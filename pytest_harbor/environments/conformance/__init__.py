"""What every provider must do, as plain functions that take a `Rig` and assert.

    pytest.register_assert_rewrite("pytest_harbor.environments.conformance")
    from pytest_harbor.environments.conformance import CHECKS, Rig

    @pytest.fixture(scope="module")
    def rig(tmp_path_factory):
        with Rig(tmp_path_factory.mktemp("rig"), "my_module:MyProvider") as rig:
            yield rig

    @pytest.mark.parametrize("check", CHECKS)
    def test_conforms(check, rig):
        check(rig)

`NETWORK_CHECKS` also need the rig's `own_address`.
"""

from pytest_harbor.environments.conformance import commands, files, lifecycle, network
from pytest_harbor.environments.conformance.rig import Rig, checks_in

CHECKS = checks_in(commands, files, lifecycle)
NETWORK_CHECKS = checks_in(network)

__all__ = ["CHECKS", "NETWORK_CHECKS", "Rig"]
