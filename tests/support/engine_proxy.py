"""Stands between the code under test and the real engine, and spoils one request."""

import re
import socket
import tempfile
import threading
from contextlib import contextmanager, suppress

from pytest_harbor.environments.engine import endpoint

_HEADERS_END = b"\r\n\r\n"
_REFUSAL = b'HTTP/1.1 500 X\r\nContent-Length: 18\r\n\r\n{"message":"boom"}'


class EngineProxy:
    def __init__(self, engine_socket):
        self._engine_socket = engine_socket
        self._rule = None
        self._clients = []
        self._closing = threading.Event()
        #: While this is "drop" or "stall", every request meets that fate.
        self.outage = None

    def spoil(self, pattern, fate, *, after=None):
        """Make the next matching request "drop", "stall" or "fail".

        With `after`, the engine gets the request, and the client that many bytes of the body.
        """
        self._rule = re.compile(pattern.encode(), re.DOTALL), fate, after

    def drop_all_soon_after(self, pattern):
        """Break every open connection two seconds after a matching request."""
        self.spoil(pattern, "drop-all")

    @property
    def has_fired(self):
        return self._rule is None

    def accept(self, server):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=[server.accept()[0]], daemon=True).start()

    def close(self):
        self._closing.set()

    def _serve(self, client):
        with client, socket.socket(socket.AF_UNIX) as engine, suppress(OSError):
            engine.connect(self._engine_socket)
            self._clients.append(client)
            spoilt = []
            back = threading.Thread(target=self._reply, args=[engine, client, spoilt], daemon=True)
            back.start()
            try:
                while data := client.recv(65536):
                    fate, after = self.outage, None
                    if self._rule and self._rule[0].search(data):
                        (_, fate, after), self._rule = self._rule, None
                    if fate == "drop-all":
                        threading.Timer(2, self._drop_all).start()
                    elif fate and after is None:
                        self._inflict(fate, client)
                        return
                    elif fate:
                        spoilt += [fate, after]
                    engine.sendall(data)
            finally:
                engine.shutdown(socket.SHUT_RDWR)

    def _reply(self, engine, client, spoilt):
        held = b""
        with suppress(OSError):
            while data := engine.recv(65536):
                if not spoilt:
                    client.sendall(data)
                    continue
                fate, after = spoilt
                headers, end, body = (held := held + data).partition(_HEADERS_END)
                if end and len(body) >= after:
                    client.sendall(headers + end + body[:after])
                    self._closing.wait(0.5)  # A quick command is over by then.
                    self._inflict(fate, client)
                    return
            client.shutdown(socket.SHUT_RDWR)

    def _drop_all(self):
        for client in self._clients:
            with suppress(OSError):
                client.shutdown(socket.SHUT_RDWR)

    def _inflict(self, fate, client):
        if fate == "stall":
            self._closing.wait()
        elif fate == "fail":
            client.sendall(_REFUSAL)
        client.shutdown(socket.SHUT_RDWR)


@contextmanager
def engine_proxy(monkeypatch):
    """Point DOCKER_HOST at a proxy for the engine that the tests use."""
    proxy = EngineProxy(endpoint.find()["base_url"].removeprefix("unix://"))
    # pytest's own folders are too deep for the path of a socket.
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/s")
        server.listen()
        threading.Thread(target=proxy.accept, args=[server], daemon=True).start()
        monkeypatch.setenv("DOCKER_HOST", f"unix://{folder}/s")
        try:
            yield proxy
        finally:
            proxy.close()
            server.shutdown(socket.SHUT_RDWR)
