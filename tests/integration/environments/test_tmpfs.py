"""Copies to and from the mounts that the engine's archive API cannot see."""

import pytest

from cases import COMPOSE, SAID_HELLO, SOLVE, TEST, TOML, bash, passes_if
from docker_tasks import open_bench, output
from pytest_harbor import errors, limits


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    with open_bench(tmp_path_factory.mktemp("tmpfs")) as bench:
        yield bench.write(
            """
            services:
              main:
                tmpfs: ["/short:size=20m", /app/cache, /run]
                volumes: [{type: tmpfs, target: /long}]
              side: {<<: PONG, read_only: true, tmpfs: /tmp}
              done: {image: DEBIAN, command: [touch, /srv/left], tmpfs: /srv/cache}
            """
        ).start()


@pytest.mark.parametrize(
    ("service", "folder"),
    [
        ("main", "/dev/shm"),
        ("main", "/short"),
        ("main", "/long"),
        ("main", "/var/run"),
        ("side", "/tmp"),
    ],
)
def test_files_go_in_and_out(env, tmp_path, service, folder):
    container = env.service(service)
    container.write_file(f"{folder}/new/-it's ü", b"in ")
    output(container, f"cd {folder}/new && printf out | tee -a ./-*")
    container.download_dir(f"{folder}/new", tmp_path)
    assert (tmp_path / "-it's ü").read_text() == "in out"
    with pytest.raises(FileNotFoundError):
        container.download_file(f"{folder}/absent", tmp_path / "absent")


def test_a_folder_comes_with_the_tmpfs_in_it_also_through_a_link(env, tmp_path):
    output(env, "touch /app/disk /app/cache/memory; ln -s /app /link")
    env.download_dir("/link", tmp_path)
    assert {path.name for path in tmp_path.rglob("*")} == {"disk", "cache", "memory"}


def test_a_stopped_service_still_gives_what_is_on_its_disk(env, tmp_path):
    env.service("done").download_dir("/srv", tmp_path)
    assert (tmp_path / "left").exists()


def test_a_download_stops_at_the_limit(env, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "DOWNLOAD_BYTES", limits.MIB)
    output(env, "truncate -s 100G /short/huge")
    with pytest.raises(errors.DownloadLimitError, match="/short/huge"):
        env.download_file("/short/huge", tmp_path / "huge")


def test_only_a_tmpfs_needs_tar(tmp_path):
    with open_bench(tmp_path) as bench:
        env = bench.write().start()
        output(env, "rm /usr/bin/tar; touch /dev/shm/file")
        env.write_file("/devices/file", b"")
        env.download_dir("/devices", tmp_path / "copy")
        with pytest.raises(errors.ContainerDiedError, match="needs `tar` in the image"):
            env.download_dir("/dev/shm", tmp_path / "copy")
        with pytest.raises(errors.ContainerDiedError, match="needs `tar` in the image"):
            env.write_file("/dev/shm/file", b"")


def test_a_separate_verifier_gets_artifacts_from_a_tmpfs(project):
    toml = 'artifacts = ["/app", "/dev/shm/word"]\n[verifier]\nenvironment_mode = "separate"\n'
    files = {
        TOML: toml,
        COMPOSE: "services: {main: {tmpfs: /app}}\n",
        SOLVE: bash("echo hello | tee /app/out.txt /dev/shm/word"),
        TEST: passes_if(SAID_HELLO, "grep -qx hello /dev/shm/word"),
    }
    project.task(files=files)
    project.run().assert_outcomes(passed=1)


def test_a_read_only_main_is_told_what_it_needs(project):
    mounts = "[/app, /logs, /tests:exec, /solution:exec]"
    project.task("bare", {COMPOSE: "services: {main: {read_only: true}}\n"})
    project.task("mended", {COMPOSE: f"services: {{main: {{read_only: true, tmpfs: {mounts}}}}}"})
    run = project.run()
    run.assert_outcomes(errors=1, passed=1)
    run.stdout.fnmatch_lines(["TaskError: *read_only*/logs, /tests:exec, /solution:exec*"])


def test_what_an_agent_plants_on_a_tmpfs_earns_nothing(project):
    files = {
        COMPOSE: "services: {main: {tmpfs: ['/tests:exec']}}\n",
        SOLVE: bash(
            "echo 'echo 1 >/logs/verifier/reward.txt' >/tests/test.sh", "chmod +x /tests/test.sh"
        ),
    }
    project.task("tests", files)
    project.task(
        "logs",
        {
            COMPOSE: "services: {main: {tmpfs: /logs}}\n",
            SOLVE: bash("""echo '{"reward": 1}' >/logs/verifier/reward.json"""),
        },
    )
    project.run().assert_outcomes(failed=2)
    assert [trial["score"] for trial in project.trials] == [0, 0]
