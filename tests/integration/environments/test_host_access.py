"""Refusals come from `create`, so nothing that is refused here ever starts."""

import pytest

from docker_tasks import open_bench, output
from pytest_harbor.errors import TaskError
from pytest_harbor.tasks.network import NetworkPolicy

PRIVATE = "PRIVATE=only-on-the-host"


@pytest.fixture
def bench(tmp_path):
    """A task beside a folder `outside`, to which its `environment/link` leads."""
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "vars").write_text(f"{PRIVATE}\n")
    (outside / "more.yaml").write_text(f"services: {{base: {{{PRIVATE}: 1}}}}")
    with open_bench(tmp_path) as bench:
        bench.write()
        (bench.task_dir / "environment/link").symlink_to(outside)
        yield bench


def refusal(bench, *policies):
    with pytest.raises(TaskError) as raised:
        bench.create(*policies)
    message = str(raised.value)
    assert "docker-compose.yaml" in message
    assert "only-on-the-host" not in message
    return message


@pytest.mark.parametrize(
    ("setting", "key"),
    [
        ("privileged: true", "privileged"),
        ("privileged: '${UNSET:-true}'", "privileged"),
        ("cap_add: [cap_sys_admin]", "cap_add"),
        ("cap_add: [ALL]", "cap_add"),
        ("devices: [/dev/null]", "devices"),
        ("device_cgroup_rules: ['c 1:3 r']", "device_cgroup_rules"),
        ("network_mode: host", "network_mode"),
        ("network_mode: 'container:other'", "network_mode"),
        ("pid: host", "pid"),
        ("ipc: host", "ipc"),
        ("userns_mode: host", "userns_mode"),
        ("security_opt: ['seccomp:unconfined']", "security_opt"),
        ("volumes_from: ['container:other']", "volumes_from"),
        ("deploy: {resources: {reservations: {devices: [{capabilities: [gpu]}]}}}", "devices"),
        ("volumes: ['../../outside:/x:ro']", "volumes"),
        ("volumes: ['./link/vars:/x']", "volumes"),
        ("volumes: ['~/outside:/x']", "volumes"),
        ("build: ../../outside", "build.context"),
        ("build: {context: ., dockerfile: link/vars}", "build.dockerfile"),
        ("build: {context: ., additional_contexts: {x: ./link}}", "build.additional_contexts"),
        ("build: {context: ., network: host}", "build.network"),
        ("env_file: ../../outside/vars", "env_file"),
        ("env_file: [{path: link/vars, required: false}]", "env_file"),
        ("env_file: '${UNSET:-link/vars}'", "env_file"),
        ("<<: [{env_file: link/vars}]", "env_file"),
        ("!!binary ZW52X2ZpbGU= : link/vars", "env_file"),
        ("extends: {file: link/more.yaml, service: base}", "extends"),
    ],
)
def test_a_service_that_reaches_the_host_is_refused(bench, setting, key):
    message = refusal(bench.write(f"services: {{side: {{image: DEBIAN, {setting}}}}}"))
    assert "service side" in message
    assert key in message
    assert "--harbor-allow-host-access" in message


@pytest.mark.parametrize(
    ("kind", "entry", "key"),
    [
        ("volumes", "{external: true}", "external"),
        ("volumes", "{driver_opts: {type: none, o: bind, device: /outside}}", "driver_opts"),
        ("networks", "{external: true}", "external"),
        ("networks", "{driver: macvlan}", "driver"),
        ("networks", "{driver_opts: {com.docker.network.bridge.name: br0}}", "bridge.name"),
        ("networks", "{ipam: {config: [{subnet: 0.0.0.0/1}]}}", "subnet"),
        ("secrets", "{file: link/vars}", "file"),
        ("configs", "{file: ../../outside/vars}", "file"),
    ],
)
def test_a_resource_of_the_host_is_refused(bench, kind, entry, key):
    use = "thing:/x" if kind == "volumes" else "thing"
    bench.write(f"services: {{main: {{{kind}: ['{use}']}}}}\n{kind}: {{thing: {entry}}}")
    message = refusal(bench)
    assert all(word in message for word in ("thing", key, "--harbor-allow-host-access"))


@pytest.mark.parametrize(
    "compose",
    [
        "include: [link/more.yaml]",
        "include: [{path: [sub/empty.yaml], env_file: link/vars}]",
        "include: [{path: sub/empty.yaml, project_directory: link}]",
        "include: [sub/reads.yaml]",
        "services: {main: {extends: {file: sub/reads.yaml, service: base}}}",
        "services: {main: {}}\n---\nservices: {main: {env_file: link/vars}}",
    ],
)
def test_files_that_lead_to_outside_files_are_refused(bench, compose):
    files = {
        "sub/empty.yaml": "services: {}",
        "sub/reads.yaml": "services: {base: {image: x, env_file: ../link/vars}}",
    }
    assert "--harbor-allow-host-access" in refusal(bench.write(compose, files=files))


def test_a_dotenv_that_links_outside_is_refused(bench):
    bench.write("services: {main: {user: '${PRIVATE}'}}")
    (bench.task_dir / "environment/.env").symlink_to("link/vars")
    assert ".env, which leads outside" in refusal(bench)


def test_harmless_settings_need_no_leave(bench):
    bench.write(
        """
        include: [sub/side.yaml]
        services:
          main:
            extends: {file: sub/base.yaml, service: base}
            privileged: false
            cap_add: [SYS_PTRACE, NET_ADMIN]
            security_opt: ["no-new-privileges:true"]
            network_mode: bridge
            pids_limit: 100
            ulimits: {memlock: {soft: 8192, hard: 16384}}
            volumes: ["../common:/shared:ro", {type: tmpfs, target: /scratch}]
        """,
        files={
            "sub/side.yaml": "services: {side: {image: 'debian:bookworm-slim', command: ['true']}}",
            "sub/base.yaml": "services: {base: {env_file: vars}}",
            "sub/vars": "WORD=inside",
            "../common/file": "",
        },
    )
    assert output(bench.start(), "echo $WORD $(ls /shared) $(ulimit -l)") == "inside file 8"


def test_the_option_allows_it(bench):
    bench.configure(allow_host_access=True)
    bench.write("services: {main: {env_file: link/vars, volumes: ['../../outside:/outside:ro']}}")
    assert (
        output(bench.start(), "echo PRIVATE=$PRIVATE; cat /outside/vars").split() == [PRIVATE] * 2
    )


@pytest.mark.parametrize(
    "setting",
    ["cap_add: [NET_ADMIN]", "cap_add: [NET_RAW]", "privileged: true", "network_mode: host"],
)
def test_what_would_defeat_a_policy_is_refused_even_with_the_option(bench, setting):
    bench.configure(allow_host_access=True)
    bench.write(f"services: {{side: {{image: DEBIAN, {setting}}}}}")
    message = refusal(bench, NetworkPolicy("no-network"))
    assert f"service side sets {setting.partition(':')[0]}" in message
    assert "network policy cannot be enforced" in message
