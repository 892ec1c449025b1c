"""Both relay scripts, as processes of this machine in a container's place."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

import upstreams
from gateways import chat, gateway_to
from project import wait_until
from pytest_harbor.environments.pipes import Pipe
from pytest_harbor.errors import AgentError
from pytest_harbor.gateway.faults import NoRelayError, RelayError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the scripts are for Linux")


class LocalPipe(Pipe):
    def __init__(self, script):
        self.ours, theirs = socket.socketpair()
        with theirs:
            self.process = subprocess.Popen(["bash", "-c", script], stdin=theirs, stdout=theirs)

    def receive(self):
        with suppress(OSError):
            return self.ours.recv(65536)
        return b""

    def send(self, data):
        with suppress(OSError):
            self.ours.sendall(data)

    def hang_up(self):
        self.ours.close()
        self.process.wait(10)


class Machine:
    def __init__(self, *programs):
        self.programs, self.pipes = programs, []

    def neighbour(self, image):
        return None

    def open_pipe(self, script):
        for name, program in {"perl": shutil.which("perl"), "python": sys.executable}.items():
            place = program if name in self.programs else "/none"
            script = re.sub(f"for {name} in .*;", f"for {name} in {place};", script)
        self.pipes.append(LocalPipe(f"exec 2>/dev/null; {script}"))
        return self.pipes[-1]


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with upstreams.upstream() as running:
        yield running


@pytest.fixture
def client(server, tmp_path):
    with gateway_to(server.url, tmp_path) as opened:
        yield opened


@pytest.fixture(params=["perl", "python"])
def machine(request, client):
    made = Machine(request.param)
    client.gateway.connect(made)
    client.url = urlsplit(client.gateway.url_in_container(client.upstream))
    return made


def test_many_connections_carry_large_bodies_both_ways(server, client, machine):
    server.default = lambda handler: handler.reply(200, handler.body)
    requests = [chat(os.urandom(size).hex()) for size in [700_000] * 2 + [10] * 30]
    with ThreadPoolExecutor(len(requests)) as pool:
        assert [json.loads(reply.text) for reply in pool.map(client.post, requests)] == requests


def test_a_client_that_does_not_read_holds_up_no_other(server, client, machine):
    server.answers.append(lambda handler: handler.reply(200, {"a": "x" * 12_000_000}))
    with client.open():
        wait_until(lambda: client.usage)
        assert client.post().status == 200


def test_it_outlasts_a_signal_and_is_started_again_after_a_kill(client, machine):
    machine.pipes[0].process.terminate()
    assert client.post().status == 200
    machine.pipes[0].process.kill()

    def is_answered():
        with suppress(ConnectionError):
            return len(machine.pipes) == 2 and client.post().status == 200

    wait_until(is_answered, 10)
    assert client.ending(lambda: None) is None


def test_an_agent_that_fails_after_the_relays_death_is_not_scored(client, machine):
    def work():
        machine.pipes[0].process.kill()
        wait_until(lambda: machine.pipes[1:])
        raise AgentError("connection reset")

    assert isinstance(client.ending(work), RelayError)


def test_a_judges_relay_is_not_started_again(client):
    machine = Machine("perl")
    client.gateway.connect(machine, restarts=0)
    machine.pipes[0].process.kill()
    wait_until(lambda: client.gateway.calls.lost_relay)
    assert isinstance(client.ending(lambda: None), RelayError)
    assert len(machine.pipes) == 1


@pytest.mark.parametrize("program", ["perl", "python"])
def test_a_port_that_is_taken_is_an_error(client, program):
    port = urlsplit(client.gateway.url_in_container(client.upstream)).port
    with socket.create_server(("127.0.0.1", port)), pytest.raises(RelayError, match="in use"):
        client.gateway.connect(Machine(program))


def test_an_image_with_neither_is_told_what_to_add(client):
    with pytest.raises(NoRelayError, match="needs perl or python3"):
        client.gateway.connect(Machine())
