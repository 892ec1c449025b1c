"""Checks what every provider must do, in plain functions that take a `Rig` and assert.

A provider that accepts network policies needs the rig's `own_address`, and `NETWORK_CHECKS` too.
"""

from pytest_harbor.environments.conformance import commands, files, lifecycle, network
from pytest_harbor.environments.conformance.rig import Rig, checks_in

CHECKS = [*checks_in(commands, files, lifecycle), network.check_no_network_holds_from_the_start]
NETWORK_CHECKS = [check for check in checks_in(network) if check not in CHECKS]

__all__ = ["CHECKS", "NETWORK_CHECKS", "Rig"]
