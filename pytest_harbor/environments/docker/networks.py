"""Makes the bridge networks that keep trials apart."""

import random
from collections.abc import Callable
from functools import cached_property
from ipaddress import IPv4Network
from typing import Any

from docker.errors import APIError
from docker.types import IPAMConfig, IPAMPool

from pytest_harbor.environments.engine.client import Engine, engine_faults
from pytest_harbor.errors import ConfigError, EngineError
from pytest_harbor.tasks.compose.access import CONTAINERS_MAY_TALK, MTU

SHARED = "pytest-harbor"

# The engine's own pools hold about 30 networks, so we cut small ones from a range outside them.
_DEFAULT_RANGE = "10.213.0.0/16"
_PREFIX = 26


class Networks:
    def __init__(
        self, engine: Engine, subnets: str | None, announce: Callable[[str], None]
    ) -> None:
        self._engine = engine
        self._announce = announce
        self._range = _subnet_range(_DEFAULT_RANGE if subnets is None else subnets)
        self._shared_name = SHARED

    def shared(self) -> str:
        """Return the lasting network on which containers reach the world but not each other."""
        # Looked up each time, since `docker network prune` removes it between trials.
        if found := self._find(self._shared_name):
            return str(found["Id"])
        with engine_faults():
            try:
                options = self._options | {CONTAINERS_MAY_TALK: "false"}
                self._engine.api.create_network(
                    SHARED, "bridge", options, labels={SHARED: "shared"}, check_duplicate=True
                )
            except APIError as error:
                if error.status_code != 409:  # Otherwise another worker was quicker.
                    self._announce(
                        "trials share the engine's default network and can reach each other,"
                        f" since it refused to make a closed one: {error.explanation}"
                    )
                    self._shared_name = "bridge"
        return self._shared_name

    def create_anywhere(self, name: str, **request: Any) -> IPAMPool:
        """Make a network on a free subnet, and return its addresses."""
        subnets = list(self._range.subnets(new_prefix=_PREFIX))
        for subnet in random.SystemRandom().sample(subnets, min(len(subnets), 100)):
            pool = IPAMPool(str(subnet), gateway=str(subnet[1]))
            if self.create(name, [pool], **request):
                return pool
        raise EngineError(
            f"no subnet of {self._range} is free; name another range with"
            " --harbor-env-option=subnets=CIDR"
        )

    def create(
        self, name: str, pools: list[IPAMPool], options: dict[str, str], **request: Any
    ) -> bool:
        """Return False if the addresses are taken. The engine decides, so no lock is needed."""
        ipam = IPAMConfig(pool_configs=pools)
        with engine_faults():
            try:
                self._engine.api.create_network(
                    name, "bridge", self._options | options, ipam, **request
                )
            except APIError as error:
                if any(word in str(error.explanation) for word in ("overlap", "already used")):
                    return False
                raise
        return True

    @cached_property
    def _options(self) -> dict[str, str]:
        """Copy the daemon's MTU, which otherwise reaches only its default bridge."""
        default = self._find("bridge") or {}
        return {key: value for key, value in (default.get("Options") or {}).items() if key == MTU}

    def _find(self, name: str) -> dict[str, Any] | None:
        """Find a network. Engines before 25 can make two of one name, so all pick the same."""
        with engine_faults():
            found = [each for each in self._engine.api.networks([name]) if each["Name"] == name]
        return min(found, key=lambda each: each["Id"], default=None)


def _subnet_range(text: str) -> IPv4Network:
    try:
        if 12 <= (subnets := IPv4Network(text)).prefixlen <= _PREFIX:
            return subnets
    except ValueError:
        pass
    raise ConfigError(
        f"--harbor-env-option=subnets={text} is not an IPv4 range from /12 to /{_PREFIX},"
        f" such as {_DEFAULT_RANGE}"
    )
