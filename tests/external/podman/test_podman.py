"""Podman, on a machine where no Docker engine answers."""

import os
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest

from cases import COMPOSE, DOCKERFILE, IMAGE, SOLVE, TEST, bash, dockerfile, passes_if
from docker_tasks import check_shared_memory
from project import wait_until
from provider_suite import (
    OWN_ADDRESS,
    Conformance,
    NetworkConformance,
    Trials,
    heredoc_task,
    require_testbed,
)
from pytest_harbor.environments.conformance import Rig
from pytest_harbor.errors import ContainerDiedError


@pytest.fixture(autouse=True, scope="module")
def _testbed():
    require_testbed("podman")


def podman(*arguments):
    return subprocess.check_output(["podman", *arguments], text=True).split()


@contextmanager
def service(folder, *command):
    """A Podman with a store of its own, which a user has started and named."""
    folder.mkdir(exist_ok=True)
    subprocess.run([*command, "load", f"--input={os.environ['TESTBED']}/base.tar"], check=True)
    address = f"unix://{folder}/api.sock"
    server = subprocess.Popen([*command, "system", "service", "--time=0", address], cwd="/")
    try:
        wait_until((folder / "api.sock").exists)
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("DOCKER_HOST", address)
            yield
    finally:
        server.terminate()
        server.wait()


class TestAsRoot(Conformance, NetworkConformance):
    @pytest.fixture(scope="class")
    @staticmethod
    def rig(tmp_path_factory):
        folder = tmp_path_factory.mktemp("rig")
        with (
            service(Path("/run/root"), "podman"),
            Rig(folder, "docker", own_address=OWN_ADDRESS) as rig,
        ):
            yield rig


class TestRootless(Conformance):
    @pytest.fixture(scope="class")
    @staticmethod
    def rig(tmp_path_factory):
        home, runtime = Path(os.environ["TESTBED"], "nobody"), Path("/run/nobody")
        for folder in (home, runtime):
            folder.mkdir(mode=0o700)
            shutil.chown(folder, "nobody")
        user = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
        place = [
            "env",
            "--ignore-environment",
            "--chdir=/",
            f"HOME={home}",
            f"XDG_RUNTIME_DIR={runtime}",
        ]
        kept = [f"{name}={os.environ[name]}" for name in ("PATH", "CONTAINERS_CONF")]
        address = "10.99.0.1"  # OWN_ADDRESS is also that of a rootless container's network.
        subprocess.run(["ip", "address", "replace", address, "dev", "lo"], check=True)
        with (
            service(runtime, *user, *place, *kept, "podman"),
            Rig(tmp_path_factory.mktemp("rig"), "docker", own_address=address) as rig,
        ):
            yield rig

    def test_files_reach_a_tmpfs(self, rig, tmp_path):
        check_shared_memory(rig.env, tmp_path)

    def test_the_owners_of_files_are_told(self, rig):
        rig.env.exec_as_root("mkdir /owned && touch /owned/file && chown 7:8 /owned/file")
        assert rig.env.owners("/owned") == {"": (0, 0), "file": (7, 8)}
        assert rig.env.owners("/owned/file") == {"": (7, 8)}

    def test_a_missing_user_is_named(self, rig):
        with pytest.raises(ContainerDiedError, match=r"'zed'.*useradd"):
            rig.env.exec(":", user="zed")

    def test_limits_that_have_no_effect_are_named(self, rig):
        # The testbed gives this user no cgroup.
        assert "cannot enforce the tasks' CPU and memory limits" in rig.provider.prepare()[0]


class TestOnDemand(Trials):
    def containers(self):
        return set(podman("ps", "--all", "--quiet"))

    def test_one_private_service_needs_no_docker_command_and_ends(self, project, monkeypatch):
        for folder in os.environ["PATH"].split(os.pathsep):
            for program in Path(folder).glob("*") if Path(folder).is_absolute() else ():
                link = project.path / ".bin" / program.name
                link.parent.mkdir(exist_ok=True)
                if not program.name.startswith("docker") and not link.is_symlink():
                    link.symlink_to(program)
        monkeypatch.setenv("PATH", str(project.path / ".bin"))
        heredoc_task(project)
        project.write(
            "conftest.py",
            "import os\ndef pytest_harbor_env_started():\n"
            "    print(os.environ['DOCKER_HOST'], file=open('addresses', 'a'), flush=True)",
        )

        run = project.run("--harbor-trials=2", "-n2")

        run.assert_outcomes(passed=2)
        run.stdout.fnmatch_lines(
            ["harbor: no Docker engine answers, so this run started Podman 5.*"]
        )
        run.stdout.no_fnmatch_line("*cannot enforce*")
        (address,) = set((project.path / "addresses").read_text().split())
        folder = Path(address.removeprefix("unix://")).parent
        wait_until(lambda: not folder.exists(), 120)

    def test_the_images_shell_is_kept(self, project):
        steps = dockerfile('SHELL ["bash", "-c"]', "RUN [[ -d / ]] && touch /built")
        project.task(files={DOCKERFILE: steps, TEST: passes_if("[ -e /built ]")})

        run = project.run("-q")

        run.assert_outcomes(passed=1)
        run.stdout.fnmatch_lines(["*this run started Podman*"])

    def test_a_variants_setup_is_a_layer(self, project):
        project.task(files={DOCKERFILE: dockerfile("ENV LAYERED=1")})
        table = 'setup = "echo hello > /installed"\ncommand = "cp /installed /app/out.txt"'
        project.write("pyproject.toml", f"[tool.pytest-harbor.agents.mine]\n{table}")

        project.run(agent="mine").assert_outcomes(passed=1)

    def test_compose_runs_unless_it_needs_a_health_check(self, project):
        side = f'side: {{image: "{IMAGE}", command: [sleep, infinity], %s}}'
        services = f'services:\n  main: {{volumes: ["./data:/data"]}}\n  {side}'
        files = {
            "environment/data/word": "hello\n",
            SOLVE: bash("getent hosts side && cp /data/word /app/out.txt"),
        }
        project.task("plain", files | {COMPOSE: services % ""})
        project.task("checked", files | {COMPOSE: services % "healthcheck: {test: 'true'}"})

        run = project.run("-rs")

        run.assert_outcomes(passed=1, skipped=1)
        run.stdout.fnmatch_lines(
            ["*side has a health check, which Podman runs only under systemd*"]
        )

    def test_prune_removes_the_image_of_a_task_that_is_gone(self, project, monkeypatch):
        monkeypatch.setenv("XDG_CACHE_HOME", str(project.path / ".cache"))
        task = project.task(files={DOCKERFILE: dockerfile("ENV FOR=pruning")})
        project.run().assert_outcomes(passed=1)
        project.cli("prune").stdout.no_fnmatch_line("removed *")

        shutil.rmtree(task)

        project.cli("prune").stdout.fnmatch_lines(["removed pytest-harbor-build:*"])


@pytest.mark.parametrize(
    ("name", "value", "where"),
    [
        ("DOCKER_HOST", "unix:///run/none.sock", "DOCKER_HOST=*"),
        ("DOCKER_CONTEXT", "typo", "the context typo"),
    ],
)
def test_podman_never_stands_in_for_an_engine_that_was_named(
    project, monkeypatch, name, value, where
):
    monkeypatch.setenv(name, value)
    project.task()

    run = project.run()

    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stderr.fnmatch_lines([f"*no Docker engine answers at {where}*"])


def test_a_service_that_cannot_start_says_why(project, monkeypatch):
    monkeypatch.setenv("CONTAINERS_CONF", str(project.write("broken.conf", "[[")))
    project.task()

    run = project.run()

    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stderr.fnmatch_lines(["*Podman's service did not start:", "*broken.conf*"])


def test_an_old_podman_runs_tasks_but_refuses_heredocs(project, monkeypatch):
    old, folder = Path(os.environ["TESTBED_OLD_PODMAN"]), Path("/run/old")
    monkeypatch.setenv("PATH", str(old.parent), prepend=os.pathsep)
    heredoc_task(project)
    project.task("plain")
    store = ["--root=/var/lib/old", f"--runroot={folder}/run", f"--tmpdir={folder}/tmp"]

    with service(folder, "unshare", "--mount", "sh", "-c", _OWN_LOCKS, old, *store):
        run = project.run("-rs")

    run.assert_outcomes(passed=1, skipped=1)
    run.stdout.fnmatch_lines(["*Dockerfile has a heredoc, which Podman 4.3* cannot build*"])


_OWN_LOCKS = 'mount -t tmpfs tmpfs /dev/shm && exec "$0" "$@"'
