"""Describes what a container may reach."""

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

NetworkMode = Literal["public", "no-network", "allowlist"]

_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_NAME = re.compile(rf"(\*\.)?{_LABEL}(\.{_LABEL})*")


@dataclass(frozen=True)
class NetworkPolicy:
    mode: NetworkMode = "public"
    #: These are names, `*.suffix`, addresses and CIDRs, as `allowed_host` returns them.
    allowed_hosts: tuple[str, ...] = ()

    def allowing(self, hosts: Iterable[str]) -> "NetworkPolicy":
        """Return this policy, opened for `hosts` and nothing else."""
        allowed = tuple(dict.fromkeys([*self.allowed_hosts, *hosts]))
        if self.mode == "public" or not allowed:
            return self
        return NetworkPolicy("allowlist", allowed)


def allowed_host(entry: str) -> str:
    """Return the canonical form of an allowlist entry."""
    host = entry.strip().lower().removesuffix(".")
    if _NAME.fullmatch(host) and not host.rpartition(".")[2].isdigit():
        return host
    try:
        given = ipaddress.ip_interface(host)
    except ValueError:
        given = None
    if given is None or "%" in host:
        raise ValueError(
            f"{entry!r} is not a host name, *.suffix, address or CIDR;"
            " leave out scheme, port and path"
        )
    if given.ip != given.network.network_address:
        raise ValueError(
            f"{entry!r} has host bits set; write {given.network} for the network,"
            f" or {given.ip} for the one address"
        )
    return str(given.network if "/" in host else given.ip)
