"""Gives one trial's agent, or one verifier, its way to the model: a URL and a throwaway token."""

import os
import secrets
import threading
import urllib.request
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from typing import TypeVar

from pytest_harbor.environments.container import Container
from pytest_harbor.errors import HarborError, OutsideError
from pytest_harbor.gateway.calls import Calls
from pytest_harbor.gateway.faults import NoRelayError, RelayError
from pytest_harbor.gateway.relay import Relay
from pytest_harbor.gateway.server import Server, service
from pytest_harbor.gateway.terms import Terms
from pytest_harbor.gateway.upstreams import SUBSCRIPTION, Upstream

T = TypeVar("T")

_LOOPBACK = "127.0.0.1"
#: Linux hands out no port above 60999 by itself, and few programs ask for one.
_PORTS = range(61000, 65536)
_NO_PROXY = ("no_proxy", "NO_PROXY")
_SETTLE_SEC = 2
_DRAIN_SEC = 20
_MOST_RESTARTS = 20
#: It runs the relay beside a container that cannot.
_IMAGE_WITH_PERL = "debian:bookworm-slim"


class Gateway:
    """Its URLs and tokens are known from the start, and work only during a `phase`."""

    def __init__(self, upstreams: Iterable[Upstream]) -> None:
        self._tokens = {each: f"sk-harbor-{secrets.token_urlsafe(24)}" for each in upstreams}
        #: The calls of the latest phase.
        self.calls: Calls | None = None
        self._service = service()
        self._server = Server({token: each for each, token in self._tokens.items()})
        self._port = secrets.choice(_PORTS)
        self._relays = ExitStack()
        self._relay_lock = threading.Lock()
        self._no_proxy = ""

    def token(self, upstream: Upstream) -> str:
        return self._tokens[upstream]

    def url_in_container(self, upstream: Upstream) -> str:
        return f"http://{_LOOPBACK}:{self._port}{upstream.vendor.base_path}"

    def url_on_host(self, upstream: Upstream) -> str:
        """Return the URL for code that runs on the host. Only this opens a port there."""
        if "http" in urllib.request.getproxies() and not urllib.request.proxy_bypass(_LOOPBACK):
            os.environ.update(_bypassing(os.environ))  # No proxy could reach our loopback.
        port = self._service.run(self._server.listen())
        return f"http://{_LOOPBACK}:{port}{upstream.vendor.base_path}"

    def variables(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return `env` for a container: each key is a token, and each base URL the gateway's."""
        result = dict(env)
        for upstream, token in self._tokens.items():
            vendor, url = upstream.vendor, self.url_in_container(upstream)
            for name, value in result.items():
                is_url = value.rstrip("/") == upstream.url
                result[name] = url if is_url else upstream.hide(value, token)
            names = {vendor.key_variable, *(vendor.keys.keys() & env.keys())}
            if upstream.key_variable == SUBSCRIPTION:  # Claude Code must know that it has one.
                names = {SUBSCRIPTION}
            result |= dict.fromkeys(names, token)
            result |= {name: url + suffix for name, suffix in vendor.urls.items()}
        return result | _bypassing(env, self._no_proxy)

    @contextmanager
    def phase(self, terms: Terms) -> Iterator[Calls]:
        """Accept calls during the block. After it, no call is in flight and no relay runs."""
        self.calls = self._server.calls = calls = Calls(terms)
        patience = _DRAIN_SEC
        try:
            yield calls
        except (KeyboardInterrupt, OutsideError):
            patience = 0
            raise
        finally:
            self._server.calls = None
            try:
                with self._relay_lock:
                    self._relays.close()
            finally:
                self._service.run(self._server.drain(patience))

    def connect(
        self, container: Container, *, is_needed: bool = True, restarts: int = _MOST_RESTARTS
    ) -> None:
        """Put the gateway on the container's loopback, for this phase."""
        try:
            self._no_proxy = self._start_relay(container, restarts)
        except NoRelayError as error:
            self._no_proxy = error.no_proxy
            if not is_needed:
                return
            if (neighbour := container.neighbour(_IMAGE_WITH_PERL)) is None:
                raise
            self._start_relay(self._relays.enter_context(neighbour), restarts)

    def _start_relay(self, container: Container, restarts: int) -> str:
        """Start it again whenever it is killed. Return the container's `no_proxy`."""
        calls = self._server.calls

        def restart() -> None:
            assert calls
            calls.lost_relay = RelayError("the model gateway's relay was ended in the container")
            try:
                if not restarts:
                    raise calls.lost_relay
                self._start_relay(container, restarts - 1)
            except HarborError as error:
                calls.stop(error)

        with self._relay_lock:
            if self._server.calls is not calls or calls is None:
                return ""
            relay = Relay(container, self._port, self._service.loop, self._server.accept, restart)
            return self._relays.enter_context(closing(relay)).no_proxy

    def run(self, work: Callable[[], T], limit: float | None, late: Exception) -> T:
        """Run `work` as `within` does, and end the token. A fault of the calls is raised first."""
        calls = self.calls
        assert calls
        try:
            outcome = calls.watch(work, limit)
        finally:
            self._server.calls = None
        if outcome.done():
            # A client can be done with a stream a moment before its end has been read here.
            self._service.run(self._server.settle(_SETTLE_SEC))
        return calls.conclude(outcome, late)

    def close(self) -> None:
        self._service.run(self._server.close())


def _bypassing(env: Mapping[str, str], more: str = "") -> dict[str, str]:
    """Return the variables that keep calls to the loopback away from a proxy."""
    listed = ",".join([*(env.get(name, "") for name in _NO_PROXY), more, _LOOPBACK])
    hosts = dict.fromkeys(filter(None, map(str.strip, listed.split(","))))
    return dict.fromkeys(_NO_PROXY, "*" if "*" in hosts else ",".join(hosts))
