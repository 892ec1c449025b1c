"""A gateway in the test's own process, and a plain HTTP client for it."""

import http.client
import json
from contextlib import closing, contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

from pytest_harbor.errors import AgentTimeoutError
from pytest_harbor.gateway import recording
from pytest_harbor.gateway.access import Gateway
from pytest_harbor.gateway.terms import RECORDING_FILE, Terms
from pytest_harbor.gateway.upstreams import OPENAI, Upstream

KEY = "made-up-key-5be07c1d94"
CHAT = "/chat/completions"


def chat(*texts, **more):
    """A request whose messages are the user's and the model's in turn."""
    roles = ["user", "assistant"] * len(texts)
    messages = [{"role": r, "content": t} for r, t in zip(roles, texts or ["Hi"], strict=False)]
    return {"model": "gpt-4o", "messages": messages or [{"role": "user", "content": "Hi"}]} | more


class Client:
    def __init__(self, gateway, upstream, folder):
        self.gateway, self.upstream, self.folder = gateway, upstream, folder
        self.url = urlsplit(gateway.url_on_host(upstream))
        self.token = gateway.token(upstream)

    def open(self, body=None, path=CHAT, method="POST", **headers):
        """Send a request, and return the response before it has been read."""
        connection = http.client.HTTPConnection(self.url.netloc, timeout=30)
        data = body if isinstance(body, bytes) else json.dumps(body or chat())
        given = {"authorization": f"Bearer {self.token}", "connection": "close"}
        given |= {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, self.url.path + path, data, given)
        return connection.getresponse()

    def post(self, *args, **kwargs):
        with self.open(*args, **kwargs) as response:
            text = response.read().decode()
        return SimpleNamespace(status=response.status, text=text, headers=response.headers)

    def ending(self, work, limit=None):
        """The error with which a phase ends whose agent does `work`, or None."""
        try:
            self.gateway.run(work, limit, AgentTimeoutError("late"))
        except Exception as error:
            return error
        return None

    @property
    def usage(self):
        return self.gateway.calls.usage

    def recorded(self):
        """The calls of a phase that has ended."""
        self.gateway.calls.recorder.publish(self.folder)
        return recording.read(self.folder / RECORDING_FILE)


@contextmanager
def gateway_to(url, folder, vendor=OPENAI, key=KEY, **terms):
    """A client of a gateway that forwards to the server at `url`, during a phase."""
    upstream = Upstream(vendor, url + vendor.base_path, key, vendor.key_variable)
    with closing(Gateway([upstream])) as gateway, gateway.phase(Terms(folder, **terms)):
        yield Client(gateway, upstream, folder)
