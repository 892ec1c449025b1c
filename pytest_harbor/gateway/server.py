"""Serves model calls over HTTP, and passes them on to the upstream as they are.

One event loop, in a thread of its own, serves all trials of the process.
"""

import asyncio
import atexit
import base64
import json
import logging
import os
import ssl
import threading
import time
import urllib.request
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import IO, Any, TypeVar
from urllib.parse import unquote, urlsplit

import aiohttp
import certifi
from aiohttp import web
from yarl import URL

from pytest_harbor import limits
from pytest_harbor.errors import HarborError
from pytest_harbor.gateway.calls import Call, Calls, Refusal
from pytest_harbor.gateway.dialects import Endpoint, Request, endpoint_at
from pytest_harbor.gateway.faults import ModelCallLimitError
from pytest_harbor.gateway.recording import spool
from pytest_harbor.gateway.replies import Response, load_prices
from pytest_harbor.gateway.upstreams import Upstream
from pytest_harbor.masking import SECRETS

T = TypeVar("T")

_KEY_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key")
#: These describe one hop or one encoding, or carry a credential.
_OWN_HEADERS = {
    *("host", "connection", "keep-alive", "transfer-encoding", "te", "trailer", "upgrade"),
    *("content-length", "content-encoding", "accept-encoding", "expect", "cookie", "set-cookie"),
    *("proxy-authorization", "location", "x-http-method-override", *_KEY_HEADERS),
}
_CA_VARIABLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_EVENT_STREAM = "text/event-stream"
_CHUNK_BYTES = 65536
#: A longer body is read beside the loop, so that other trials' calls do not wait for it.
_INLINE_BYTES = limits.MIB
_SENDING_SEC = 0.05
_TIMEOUT = aiohttp.ClientTimeout(total=None, sock_connect=30, sock_read=1800)
_UPSTREAM_FAULTS = (aiohttp.ClientError, asyncio.TimeoutError, OSError)
# A client's garbage is its own business, and does not belong in the run's output.
_SILENT = logging.Logger(__name__, logging.CRITICAL)


class Service:
    """Holds what all trials of a process share: the loop, and the connections to upstreams."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, name="gateway", daemon=True).start()
        self.session = self.run(_new_session())
        # With one thread, only one large body at a time is in memory.
        self._parser = ThreadPoolExecutor(1)
        self._parser.submit(load_prices)
        atexit.register(lambda: self.run(self.session.close()))

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    async def parse(self, size: int, work: Callable[[], T]) -> T:
        if size <= _INLINE_BYTES:
            return work()
        return await self.loop.run_in_executor(self._parser, work)


_creating = threading.Lock()
_service = cache(Service)


def service() -> Service:
    with _creating:
        return _service()


class Server:
    """Answers the requests of one trial's agent, or of one verifier."""

    def __init__(self, upstreams: Mapping[str, Upstream]) -> None:
        #: The phase that is under way. Without one, no token is valid.
        self.calls: Calls | None = None
        self._upstreams = upstreams
        self._service = service()
        self._tasks: set[asyncio.Task[Any]] = set()
        # A call is admitted only once the cost of those before it has been counted.
        self._books = asyncio.Lock()
        self._listener: asyncio.Server | None = None
        self.accept = self._service.run(self._new_protocol_factory())
        for upstream in upstreams.values():
            _tls(upstream)  # Or the first call would wait while the certificates are read.

    async def _new_protocol_factory(self) -> web.Server:
        return web.Server(self._handle, access_log=None, logger=_SILENT)

    async def listen(self) -> int:
        """Open a port of the host's loopback, for an agent that runs on the host."""
        if self._listener is None:
            self._listener = await self._service.loop.create_server(self.accept, "127.0.0.1", 0)
        return int(self._listener.sockets[0].getsockname()[1])

    async def settle(self, patience_sec: float) -> None:
        """Wait for the calls in flight, whose usage comes last."""
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=patience_sec)

    async def drain(self, patience_sec: float) -> None:
        """Cut off the calls that are still in flight after some time."""
        await self.settle(patience_sec)
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def close(self) -> None:
        if self._listener:
            self._listener.close()
        for connection in self.accept.connections:
            connection.force_close()

    async def _handle(self, incoming: web.BaseRequest) -> web.StreamResponse:
        calls, upstream = self.calls, self._upstream_for(incoming)
        if not (calls and upstream):
            return _refusal(401, "this is not the token of the trial, or its phase has ended")
        path = incoming.rel_url.raw_path.removeprefix(upstream.vendor.base_path)
        # Some clients expect the version in the base URL.
        endpoint = endpoint_at(path) or endpoint_at(path := upstream.vendor.version + path)
        if not (incoming.method == "POST" and endpoint and endpoint.vendor is upstream.vendor):
            return _refusal(404, f"only {upstream.vendor.name}'s model calls are passed on")
        try:
            with spool() as body:
                await _receive(incoming, body)
                if calls is not self.calls:
                    raise Refusal(401, "the phase has ended")
                task = asyncio.ensure_future(
                    self._serve(incoming, calls, upstream, endpoint, path, body)
                )
                self._tasks.add(task)
                task.add_done_callback(self._tasks.discard)
                return await task
        except Refusal as refusal:
            return _refusal(refusal.status, str(refusal))
        except Exception as error:
            calls.stop(error)
            status = 413 if isinstance(error, ModelCallLimitError) else 400
            return _refusal(status, str(error) if isinstance(error, HarborError) else "it failed")

    def _upstream_for(self, incoming: web.BaseRequest) -> Upstream | None:
        given = [incoming.headers.get(name, "").rpartition(" ")[2] for name in _KEY_HEADERS]
        found = map(self._upstreams.get, [*given, incoming.query.get("key", "")])
        return next(filter(None, found), None)

    async def _serve(
        self,
        incoming: web.BaseRequest,
        calls: Calls,
        upstream: Upstream,
        endpoint: Endpoint,
        path: str,
        body: IO[bytes],
    ) -> web.StreamResponse:
        def begin() -> Call:
            try:
                body.seek(0)
                if not isinstance(parsed := json.loads(body.read().decode()), dict):
                    raise ValueError("it is no object")
                call = calls.begin(Request(endpoint, path, parsed), upstream)
                if size > _INLINE_BYTES:
                    call.record_request()
                return call
            except (ValueError, RecursionError) as error:
                raise Refusal(400, f"the request is not the JSON of a call: {error}") from None

        size = body.tell()
        async with self._books:
            call = await self._service.parse(size, begin)
        recording = asyncio.ensure_future(self._record_meanwhile(call))
        try:
            if call.replayed:
                call.end(call.replayed)
                kind = "application/json" if call.replayed.events is None else _EVENT_STREAM
                content = b"".join(call.replayed.encoded())
                return web.Response(status=call.replayed.status, body=content, content_type=kind)
            while (delay := call.delay()) > 0:
                await asyncio.sleep(min(delay, 0.25))
                if calls is not self.calls or incoming.transport is None:
                    raise Refusal(401, "the phase has ended, or the client has left")
            call.admit()
            return await self._forward(incoming, call, body, size)
        finally:
            recording.cancel()
            call.abandon()

    async def _record_meanwhile(self, call: Call) -> None:
        """Record the request while the model works, so that it does not delay the first byte."""
        await asyncio.sleep(_SENDING_SEC)
        async with self._books:
            call.record_request()

    async def _forward(
        self, incoming: web.BaseRequest, call: Call, body: IO[bytes], size: int
    ) -> web.StreamResponse:
        url, outgoing = _url(call, incoming), web.StreamResponse()
        headers = _passed_on(incoming.headers) | _credentials(call.upstream)
        body.seek(0)
        try:
            async with self._service.session.post(
                url,
                data=body.read() if size <= _INLINE_BYTES else _uploaded(body),
                headers=headers | {"content-length": str(size), "accept-encoding": "identity"},
                allow_redirects=False,  # The key must go to no other server.
                proxy=_proxy_for(url),
                ssl=_tls(call.upstream),
            ) as answer:
                await self._pass_back(answer, call, incoming, outgoing)
        except _UPSTREAM_FAULTS as error:
            # The URL may hold a password.
            said = str(error).replace(str(url), "") or "it timed out"
            what = "broke off" if outgoing.prepared else "cannot be made from this machine"
            call.fail(f"the connection {what}: {type(error).__name__}: {said}")
            if not outgoing.prepared:
                return _refusal(502, "the model's API cannot be reached")
        finally:
            if outgoing.prepared and not call.is_answered and incoming.transport:
                incoming.transport.close()  # A proper end would make a part look like the whole.
        return outgoing

    async def _pass_back(
        self,
        answer: aiohttp.ClientResponse,
        call: Call,
        incoming: web.BaseRequest,
        outgoing: web.StreamResponse,
    ) -> None:
        """Read to the end even if the client has left, since the call is paid for all the same."""
        is_error = answer.status >= 300
        outgoing.set_status(answer.status)
        headers = _passed_on(answer.headers).items()
        outgoing.headers.update({name: SECRETS.mask(value) for name, value in headers})
        call.note_headers(answer.status, answer.headers)
        with spool() as copy:
            with suppress(ConnectionError):
                await outgoing.prepare(incoming)
            async for chunk in answer.content.iter_any():
                call.outcome.heard = time.monotonic()
                copy.write(chunk)
                if copy.tell() > limits.MODEL_CALL_BYTES:
                    raise _too_large("reply")
                if not is_error:
                    with suppress(ConnectionError):
                        await outgoing.write(chunk)

            def end() -> None:
                is_stream, dialect = answer.content_type == _EVENT_STREAM, call.endpoint.dialect
                call.end(Response.read(answer.status, is_stream, _chunks(copy), dialect))

            async with self._books:
                await self._service.parse(copy.tell(), end)
            if is_error:  # It may quote the key.
                with suppress(ConnectionError):
                    await outgoing.write(SECRETS.mask_bytes(b"".join(_chunks(copy))))


async def _new_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        cookie_jar=aiohttp.DummyCookieJar(),
        timeout=_TIMEOUT,
    )


async def _receive(incoming: web.BaseRequest, body: IO[bytes]) -> None:
    if (incoming.content_length or 0) > limits.MODEL_CALL_BYTES:
        raise _too_large("request")
    try:
        if incoming.headers.get("expect", "").lower() == "100-continue" and incoming.transport:
            incoming.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        async for chunk in incoming.content.iter_chunked(_CHUNK_BYTES):
            body.write(chunk)
            if body.tell() > limits.MODEL_CALL_BYTES:
                raise _too_large("request")
    except (ConnectionError, web.RequestPayloadError, aiohttp.http.HttpProcessingError):
        raise Refusal(400, "the request broke off") from None


def _too_large(what: str) -> ModelCallLimitError:
    most = limits.MODEL_CALL_BYTES // limits.MIB
    return ModelCallLimitError(f"a model call's {what} is larger than the limit of {most} MiB")


def _refusal(status: int, message: str) -> web.Response:
    """Return an error in a form that the clients of all four APIs can read."""
    error = {"type": "gateway_error", "code": status, "message": f"pytest-harbor: {message}"}
    response = web.json_response({"type": "error", "error": error}, status=status)
    response.force_close()  # Its request may not have been read to the end.
    return response


def _passed_on(headers: Mapping[str, str]) -> dict[str, str]:
    """Return the headers that are not of this hop. One that comes twice becomes a list."""
    kept: dict[str, str] = {}
    for given, value in headers.items():
        if (name := given.lower()) not in _OWN_HEADERS:
            kept[name] = f"{kept[name]},{value}" if name in kept else value
    return kept


def _credentials(upstream: Upstream) -> dict[str, str]:
    parts = urlsplit(upstream.url)
    login = unquote(f"{parts.username}:{parts.password or ''}").encode()
    basic = {"authorization": f"Basic {base64.b64encode(login).decode()}"} if parts.username else {}
    return basic | upstream.authentication


def _url(call: Call, incoming: web.BaseRequest) -> URL:
    base = URL(call.upstream.url).with_user(None)
    query = {key: value for key, value in incoming.query.items() if key != "key"}
    return base.with_path(base.path.rstrip("/") + call.path).with_query(query | dict(base.query))


def _proxy_for(url: URL) -> str | None:
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    SECRETS.add("PASSWORD", urlsplit(proxy).password or "")
    return proxy


def _tls(upstream: Upstream) -> ssl.SSLContext | bool:
    is_plain = urlsplit(upstream.url).scheme == "http"
    return is_plain or _trusted(*map(os.environ.get, _CA_VARIABLES))


@cache
def _trusted(*places: str | None) -> ssl.SSLContext:
    """Trust the system's authorities, the public ones, and those in the host's variables."""
    context = ssl.create_default_context()
    for place in filter(None, (certifi.where(), *places)):
        if os.path.isfile(place):
            context.load_verify_locations(place)
    return context


def _chunks(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    return iter(lambda: file.read(_CHUNK_BYTES), b"")


async def _uploaded(file: IO[bytes]) -> AsyncIterator[bytes]:
    for chunk in _chunks(file):
        yield chunk
