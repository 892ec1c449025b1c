"""The usual mistakes with the engine and the image. Each message names the cause and the fix."""

import json
import os
import socket
import subprocess
import sys
import threading
import uuid
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from docker.constants import DEFAULT_DOCKER_API_VERSION

from cases import COMPOSE, DOCKERFILE, TOML, dockerfile
from project import docker
from pytest_harbor.environments.engine.client import Engine
from pytest_harbor.errors import ConfigError


@pytest.fixture
def server(monkeypatch):
    """DOCKER_HOST names a web server, which answers every request with its `page`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(self.server.page.encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("DOCKER_HOST", f"tcp://127.0.0.1:{server.server_port}")
        monkeypatch.delenv("DOCKER_TLS_VERIFY", raising=False)
        monkeypatch.delenv("DOCKER_CERT_PATH", raising=False)
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    ("oldest", "newest", "spoken"),
    [
        ("1.12", "1.41", "1.41"),
        ("1.44", "1.999", DEFAULT_DOCKER_API_VERSION),
        ("1.998", "1.999", "1.998"),
    ],
)
def test_the_api_version_is_the_nearest_to_docker_pys(server, oldest, newest, spoken):
    server.page = json.dumps({"MinAPIVersion": oldest, "ApiVersion": newest})
    assert Engine().api.api_version == spoken


@pytest.mark.parametrize("page", ["<html>", '{"version": 1}', "[1]"])
def test_another_server_is_not_taken_for_an_engine(server, page):
    server.page = page
    with pytest.raises(ConfigError, match=r"(?s)at DOCKER_HOST=tcp.*another.*correct DOCKER_HOST"):
        Engine().check()


@pytest.mark.parametrize(
    "address", ["unix://{}/none.sock", "{}/none.sock", "unix:/{}", "tcp://:port"]
)
def test_a_wrong_docker_host(monkeypatch, tmp_path, address):
    monkeypatch.setenv("DOCKER_HOST", address.format(tmp_path))
    with pytest.raises(ConfigError, match=r"(?s)at DOCKER_HOST=.*correct DOCKER_HOST.*unix:///"):
        Engine().check()


def test_prune_without_permission_on_the_socket(project, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{project.path}/s")
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.path / "cache"))
    powerless = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    prune = [sys.executable, "-c", "from pytest_harbor.cli import main; main()", "prune"]
    with socket.socket(socket.AF_UNIX) as ours:
        ours.bind("s")
        os.chmod("s", 0)
        done = subprocess.run([*powerless, *prune], capture_output=True, text=True)
    assert done.returncode == pytest.ExitCode.USAGE_ERROR
    assert "Permission denied\nYou may not use its socket. Join the group" in done.stderr


def test_missing_plugins_are_named(project, monkeypatch):
    address = docker("context", "inspect", "--format={{.Endpoints.docker.Host}}")
    monkeypatch.setenv("DOCKER_HOST", address.strip())
    # A plugin that is broken hides those that are installed for the whole system.
    for name in ("buildx", "compose"):
        project.write(f"docker/cli-plugins/docker-{name}", "")
    monkeypatch.setenv("DOCKER_CONFIG", str(project.path / "docker"))
    project.task("a-composed", {COMPOSE: "services: {main: {}}\n"})
    for name in ("built", "built-too"):
        project.task(name, {DOCKERFILE: dockerfile(f"ENV NEW={uuid.uuid4()}")})

    run = project.run("-rs")

    run.assert_outcomes(skipped=1, errors=1)
    run.stdout.fnmatch_lines(["*built*/environment/Dockerfile*install Docker's buildx plugin*"])
    run.stdout.fnmatch_lines(["*docker-compose.yaml*install Docker's compose plugin*"])


def test_a_user_that_the_image_lacks(project):
    for table in ("agent", "verifier"):
        project.task(table, {TOML: f'[{table}]\nuser = "zed"\n'})
    project.task("image", {DOCKERFILE: dockerfile("USER zed")})

    run = project.run()

    run.assert_outcomes(errors=3)
    reasons = {trial["task"]: trial["reason"] for trial in project.trials}
    for table in ("agent", "verifier"):
        assert f"task.toml sets [{table}].user to 'zed'" in reasons[table]
        assert "RUN useradd" in reasons[table]
    assert "image/environment cannot start" in reasons["image"]
    assert "zed" in reasons["image"]
