"""Checks that a network policy is enforced, or the task refused."""

import socket
from collections.abc import Callable

from pytest_harbor.environments.base import Environment
from pytest_harbor.environments.conformance.rig import Rig
from pytest_harbor.errors import CannotRunError
from pytest_harbor.tasks.network import NetworkPolicy


def check_no_network_holds_from_the_start(rig: Rig) -> None:
    try:
        env = rig.start(rig.spec('network_mode = "no-network"'))
    except CannotRunError:
        return
    connects = _listen(rig)
    assert connects(rig.env), "own_address cannot be reached even under the public policy"
    assert not connects(env), "no-network is neither enforced nor refused with CannotRunError"


def check_a_phase_has_its_own_policy(rig: Rig) -> None:
    connects = _listen(rig)
    closed = NetworkPolicy("no-network")
    try:
        env = rig.start(rig.spec("", None, closed))
    except CannotRunError:
        return
    with env.network(closed):
        assert not connects(env)
    assert connects(env)


def check_an_allowlist_opens_only_what_it_lists(rig: Rig) -> None:
    connects = _listen(rig)
    listed = NetworkPolicy("allowlist", (str(rig.own_address),))
    try:
        table = 'network_mode = "allowlist"\nallowed_hosts = ["other.invalid"]'
        env = rig.start(rig.spec(table, None, listed))
    except CannotRunError:
        return
    with env.network(listed):
        assert connects(env)
    assert not connects(env)


def _listen(rig: Rig) -> Callable[[Environment], bool]:
    assert rig.own_address, (
        "to show that a network policy is enforced, give Rig(own_address=...) an address of this"
        " machine that a container can reach. If it is not, raise CannotRunError in create()."
    )
    server = rig.enter_context(socket.create_server((rig.own_address, 0)))
    probe = f"timeout 2 bash -c ': </dev/tcp/{rig.own_address}/{server.getsockname()[1]}'"
    return lambda env: env.exec(probe).return_code == 0
