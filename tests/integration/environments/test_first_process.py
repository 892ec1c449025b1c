"""A container stays up whatever its ENTRYPOINT is and whatever the agent kills, within limits."""

import json
import time

import pytest

from docker_tasks import IMAGE, open_bench, output
from pytest_harbor import errors, limits

# It ends each process but the first and itself, as `pkill` or `kill` would.
KILL_ALL = "kill -TERM -1; sleep 0.2; kill -KILL -1; sleep 0.5"
PROCESS_LIMIT = "cat /sys/fs/cgroup/pids/pids.max /sys/fs/cgroup/pids.max 2>/dev/null; true"


@pytest.fixture
def bench(tmp_path):
    with open_bench(tmp_path) as bench:
        yield bench


def built(bench, *lines, compose=None):
    files = {"../task.toml": "", "Dockerfile": "\n".join([f"FROM {IMAGE}", *lines])}
    return bench.write(compose, files=files)


def script(text):
    return "ENTRYPOINT " + json.dumps(["sh", "-c", text, "-"])


@pytest.mark.parametrize(
    ("line", "compose"),
    [
        ('ENTRYPOINT ["/bin/bash"]', None),
        (script('exec "$@"'), None),
        (script('"$@"; echo cleaning up'), None),
        (script('[ $$ = 1 ] || exit 100; exec "$@"'), None),
        ("", "services: {main: {init: true}}"),
        ("", "services: {main: {init: true, command: [sh, -c, 'sleep 999 & wait']}}"),
        (script('"$@"'), "services: {main: {command: sh -c 'true && sleep infinity'}}"),
        ("", "services: {main: {entrypoint: [bash, -lc]}}"),
    ],
)
def test_the_container_outlives_every_process_in_it(bench, line, compose):
    env = built(bench, line, compose=compose).start()
    output(env, "until grep -qx sleep /proc/*/comm; do :; done 2>/dev/null")
    env.exec(KILL_ALL)
    assert output(env, "echo alive") == "alive"


def test_an_entrypoint_goes_on_when_its_sleep_is_killed(bench):
    env = built(bench, script('"$@"; touch /cleaned-up')).start()
    kill = 'kill -9 "$(grep -lx sleep /proc/*/comm | cut -d/ -f3)"'
    output(env, f"until {kill}; do :; done 2>/dev/null; sleep 0.5")
    output(env, "[ ! -e /cleaned-up ]")


@pytest.mark.parametrize(
    ("line", "compose", "said"),
    [
        ('ENTRYPOINT ["perl"]', None, "Can't open perl script"),
        ('ENTRYPOINT ["/absent"]', None, "/absent: No such file"),
        (script("echo done"), "services: {main: {}}", "done"),
    ],
)
def test_an_entrypoint_that_ends_is_named_with_the_fix(bench, line, compose, said):
    with pytest.raises(errors.ContainerDiedError, match=r"`ENTRYPOINT \[\]`") as raised:
        built(bench, line, compose=compose).start().exec("sleep 20")
    assert said in str(raised.value)


def test_a_kill_from_outside_is_the_engines_also_under_an_entrypoint(bench):
    env = built(bench, script('exec "$@"')).start()
    env.engine.api.kill(env.name)
    time.sleep(0.2)
    with pytest.raises(errors.EngineError, match="killed from outside"):
        env.exec("true")


def test_every_container_has_a_cap_on_processes(bench):
    assert output(bench.write().start(), PROCESS_LIMIT) == str(limits.PROCESSES)
    env = bench.write(
        """
        services:
          main: {}
          boundless: {<<: PONG, pids_limit: -1}
          modest: {<<: PONG, deploy: {resources: {limits: {pids: 50}}}}
        """
    ).start()
    caps = [
        env.service(name).exec(PROCESS_LIMIT).stdout for name in ("main", "boundless", "modest")
    ]
    assert list(map(int, caps)) == [limits.PROCESSES, limits.PROCESSES, 50]


def test_storage_mb_is_enforced_or_else_announced_once_in_a_job(bench, capsys):
    env = bench.write(toml="storage_mb = 20").start()
    # Another worker of the same job has a provider of its own.
    bench.provider = type(bench.provider)(bench.provider.host)
    bench.start()
    is_enforced = env.exec("head -c 60M /dev/zero >/big").return_code != 0
    assert capsys.readouterr().out.count("cannot enforce the tasks' storage_mb") == (
        not is_enforced
    )


def test_a_closed_logs_folder_is_opened_and_keeps_its_owner(bench):
    built(bench, "RUN mkdir -m 700 /logs && chown 7 /logs")
    for env in (bench.start(), bench.start()):
        env.open_logs()
        assert output(env, "stat -c '%a %u' /logs") == "711 7"
