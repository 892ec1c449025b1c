"""What every provider must do, as plain functions that take a `Rig` and assert.

`NETWORK_CHECKS` also need the rig's `own_address`.
"""

from pytest_harbor.environments.conformance import commands, files, lifecycle, network
from pytest_harbor.environments.conformance.rig import Rig, checks_in

CHECKS = checks_in(commands, files, lifecycle)
NETWORK_CHECKS = checks_in(network)

__all__ = ["CHECKS", "NETWORK_CHECKS", "Rig"]
