"""An engine that cannot see our files, over TCP with TLS and over SSH."""

import os
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from cases import COMPOSE, SOLVE, bash
from docker_tasks import check_shared_memory
from manual import blocks, type_in
from project import docker, wait_until
from provider_suite import OWN_ADDRESS, Conformance, Trials, require_testbed
from pytest_harbor.environments.conformance import Rig

TCP = "tcp://127.0.0.1:2376"
#: A name that only the user's ssh configuration knows.
SSH = "ssh://builder"


@pytest.fixture(autouse=True, scope="module")
def _sshd():
    require_testbed("remote")
    folder = Path(os.environ["TESTBED"], "home/.ssh")
    folder.mkdir(mode=0o700)
    for key in ("host", "user"):
        subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", folder / key], check=True)
    (folder / "known_hosts").write_text(f"[127.0.0.1]:2222 {(folder / 'host.pub').read_text()}")
    (folder / "config").write_text(
        "Host builder stranger\nHostName 127.0.0.1\nPort 2222\nBatchMode yes\n"
        "KexAlgorithms curve25519-sha256\n"
        f"Host builder\nIdentityFile {folder}/user\n"
    )
    (folder / "sshd_config").write_text(
        f"ListenAddress 127.0.0.1:2222\nHostKey {folder}/host\nPidFile none\nStrictModes no\n"
        f"AuthorizedKeysFile {folder}/user.pub\nPasswordAuthentication no\nMaxStartups 100\n"
        f"SetEnv DOCKER_HOST=unix:///run/remote.sock PATH={Path(shutil.which('docker')).parent}\n"
    )
    server = subprocess.Popen([os.environ["TESTBED_SSHD"], "-D", "-f", folder / "sshd_config"])
    try:
        wait_until(_sshd_listens)
        yield
    finally:
        server.terminate()
        server.wait()


def _sshd_listens():
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", 2222)) == 0


class Remote(Conformance, Trials):
    @pytest.fixture(scope="class")
    @classmethod
    def _chosen(cls):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in cls.variables().items():
                patch.setenv(name, value)
            yield

    @pytest.fixture(scope="class")
    @staticmethod
    def rig(_chosen, tmp_path_factory):
        with Rig(tmp_path_factory.mktemp("rig"), "docker", own_address=OWN_ADDRESS) as rig:
            yield rig

    def containers(self):
        return set(docker("ps", "--all", "--quiet").split())

    def test_files_reach_a_tmpfs(self, rig, tmp_path):
        check_shared_memory(rig.env, tmp_path)

    def test_compose_mounts_files_that_the_engine_cannot_see(self, project):
        task = project.task(
            files={
                COMPOSE: 'services: {main: {volumes: ["./data:/data"]}}',
                "environment/data/word": "hello\n",
                SOLVE: bash("cp /data/word /app/out.txt"),
            }
        )
        mount = f"--mount=type=bind,source={task},target=/task"
        with pytest.raises(subprocess.CalledProcessError) as refusal:
            docker("create", mount, "debian:bookworm-slim")
        assert "does not exist" in refusal.value.stderr

        project.run().assert_outcomes(passed=1)


@pytest.mark.usefixtures("_chosen")
class TestTlsByContext(Remote):
    @staticmethod
    def variables():
        tls = f"{os.environ['TESTBED']}/tls"
        files = ",".join(f"{name}={tls}/{name}.pem" for name in ("ca", "cert", "key"))
        docker("context", "create", "far", f"--docker=host={TCP},{files}")
        return {"DOCKER_CONTEXT": "far"}


@pytest.mark.usefixtures("_chosen")
class TestSshByVariable(Remote):
    @staticmethod
    def variables():
        return {"DOCKER_HOST": SSH}


def test_tls_by_variables_ignores_the_settings_for_the_web(project, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", TCP)
    monkeypatch.setenv("DOCKER_TLS_VERIFY", "1")
    monkeypatch.setenv("DOCKER_CERT_PATH", f"{os.environ['TESTBED']}/tls")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", "/etc/ssl/certs/ca-certificates.crt")
    project.task()

    project.run().assert_outcomes(passed=1)


@pytest.mark.parametrize("variables", [{}, {"DOCKER_TLS_VERIFY": "1", "DOCKER_CERT_PATH": "typo"}])
def test_wrong_tls_variables_are_named(project, monkeypatch, variables):
    for name, value in {"DOCKER_HOST": TCP, **variables}.items():
        monkeypatch.setenv(name, value)
    project.task()

    run = project.run()

    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stderr.fnmatch_lines(["*DOCKER_TLS_VERIFY=1*DOCKER_CERT_PATH*"])


def test_ssh_by_the_current_context(project, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(project.path / ".docker"))
    docker("context", "create", "near", f"--docker=host={SSH}/run/remote.sock")
    docker("context", "use", "near")
    project.task()

    project.run().assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("address", "cause"),
    [("ssh://stranger", "Permission denied"), (f"{SSH}:2223", "Connection refused")],
)
def test_a_failed_login_shows_what_ssh_said(project, monkeypatch, address, cause):
    monkeypatch.setenv("DOCKER_HOST", address)
    project.task()

    run = project.run()

    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stderr.fnmatch_lines([f"*no Docker engine answers at DOCKER_HOST={address}*", f"*{cause}*"])


def test_the_manuals_commands(project, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(project.path / ".docker"))
    docker("context", "create", "builder", f"--docker=host={SSH}")
    (project.path / "certs").symlink_to(f"{os.environ['TESTBED']}/tls")
    project.write("pytest.ini", "[pytest]\nharbor_agents = oracle")
    project.task()
    (script,) = blocks("docs/environments.md", "sh")
    ours = {"me@builder": "builder", "tcp://builder:2376": TCP, "-n 32": "-n 2"}
    for example, real in ours.items():
        script = script.replace(example, real)

    run = type_in(project, script)

    assert (run.ret, run.stdout.str().count("1/1 trials passed")) == (0, 3)
