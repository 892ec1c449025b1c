"""Every address and name that these tests try belongs to a server that they start."""

import json
import subprocess
import uuid
from contextlib import ExitStack

import pytest

from cases import SAY_HELLO, SOLVE, TEST, TOML, bash, passes_if
from docker_tasks import IMAGE, address, answer, leftovers, open_bench, output
from network_suite import CLOSED, PING, PUBLIC, SERVER, Policies, World, allowlist, resolves
from pytest_harbor.environments.conformance import Rig
from pytest_harbor.environments.engine.client import Engine
from pytest_harbor.tasks.compose.access import MTU


@pytest.fixture(scope="module")
def world():
    """At two addresses of the engine's host, on networks made for these tests."""
    engine = Engine()
    api = engine.api
    with ExitStack() as cleanup:
        addresses = []
        for _ in range(2):
            network = api.create_network(f"world-{uuid.uuid4().hex}")["Id"]
            cleanup.callback(api.remove_network, network)
            addresses.append(api.inspect_network(network)["IPAM"]["Config"][0]["Gateway"])
        config = api.create_host_config(network_mode="host")
        server = api.create_container(IMAGE, ["perl", "-e", SERVER, *addresses], host_config=config)
        cleanup.callback(engine.remove_container, server["Id"])
        api.start(server)
        assert next(api.logs(server, stream=True, follow=True)) == b"ready\n"
        yield World(*addresses, lambda: api.logs(server).decode())


@pytest.fixture
def bench(tmp_path, world):
    with open_bench(tmp_path) as bench:
        bench.provider.firewall.name_servers = [world.other]
        yield bench


def test_public_trials_reach_the_world_but_not_each_other(bench, world):
    one, other = bench.write().start(), bench.start()
    assert answer(one, world.other) == "pong"
    assert one.exec(PING + world.other).return_code == 0
    assert one.exec(PING + address(other)).return_code != 0
    assert leftovers(one) == {"containers": 1, "networks": 0, "volumes": 0}


@pytest.mark.parametrize("compose", [None, "services: {main: {}}"])
def test_the_engines_mtu_and_the_clients_proxies_apply(bench, compose, tmp_path, monkeypatch):
    config = tmp_path / "client/config.json"
    config.parent.mkdir()
    usual = subprocess.check_output(["docker", "info", "--format={{json .ClientInfo.Plugins}}"])
    plugins = [each["Path"].rpartition("/")[0] for each in json.loads(usual)]
    proxies = {"default": {"httpProxy": "http://proxy.test:3128"}}
    config.write_text(json.dumps({"proxies": proxies, "cliPluginsExtraDirs": plugins}))
    monkeypatch.setenv("DOCKER_CONFIG", str(config.parent))
    env = bench.write(compose).start()
    mtu = env.engine.api.inspect_network("bridge")["Options"].get(MTU, "1500")
    assert output(env, "cat /sys/class/net/eth0/mtu") == mtu
    assert output(env, "echo $http_proxy") == "http://proxy.test:3128"


def test_no_network_is_only_a_loopback_device(bench):
    env = bench.write(toml='network_mode = "no-network"').start()
    assert output(env, "ls /sys/class/net") == "lo"
    assert leftovers(env)["containers"] == 1


class TestDocker(Policies):
    @pytest.fixture
    def rig(self, tmp_path, world):
        with Rig(tmp_path, "docker") as rig:
            rig.provider.firewall.name_servers = [world.other]
            yield rig


def test_a_guard_is_removed_with_its_container(bench, world):
    env = bench.write(toml=allowlist(world.named)).start()
    assert leftovers(env)["containers"] == 2
    env.stop()
    assert leftovers(env)["containers"] == 0


def test_a_name_that_leads_to_the_name_server_opens_no_other_lookup(bench, world):
    bench.provider.firewall.name_servers = [world.named]
    env = bench.write(toml=allowlist("exact.test")).start()
    assert answer(env, "exact.test") == "pong"
    output(env, f"echo nameserver {world.named} >/etc/resolv.conf")
    assert not resolves(env, "unlisted.test")


def test_lookups_go_where_the_engine_or_the_compose_file_sends_them(bench, world):
    bench.configure()
    bench.write(f"services: {{main: {{dns: {world.other}}}}}", toml=allowlist("own-server.test"))
    assert answer(bench.start(), "own-server.test") == "pong"
    usual = subprocess.check_output(["docker", "run", "--rm", IMAGE, "cat", "/etc/resolv.conf"])
    servers = [line.split()[1] for line in usual.decode().splitlines() if line[:10] == "nameserver"]
    assert bench.provider.firewall.name_servers == servers


def test_sidecars_without_a_network_need_no_firewall(bench):
    env = bench.write(
        """
        services:
          main: {links: ["web:linked"]}
          web: {<<: PONG, container_name: server, ports: ["7000:7000"], expose: [7000]}
        """,
        toml='network_mode = "no-network"',
    ).start()
    assert {answer(env, name) for name in ("web", "server", "linked", "localhost")} == {"pong"}
    for container in (env, env.service("web")):
        assert output(container, "ls /sys/class/net") == "lo"
    assert not env.guards


def test_every_sidecar_is_under_the_policy_whatever_its_networks(bench, world):
    env = bench.write(
        """
        services:
          plain: {<<: PONG, environment: {PORT: 7002}}
          bridged: {<<: PONG, environment: {PORT: 7003}, network_mode: bridge}
          front: {<<: PONG, hostname: door, networks: {default: {aliases: [www]}, back: {}}}
          joined: {<<: PONG, environment: {PORT: 7004}, network_mode: "service:front"}
          back: {<<: PONG, networks: [back], extra_hosts: ["extra:10.214.0.1"]}
        networks: {back: {}}
        """,
        toml=allowlist("exact.test"),
    ).start(PUBLIC, CLOSED)
    everyone = [env.service(name) for name in ("main", "bridged", "front", "joined", "back")]
    for container in everyone:
        assert answer(container, "exact.test") == "pong"
        assert answer(container, world.other) == ""
        assert container.inspect()["HostConfig"]["CapDrop"] == ["NET_RAW"]
    assert output(env.service("front"), "hostname") == "door"
    assert output(env.service("back"), "getent hosts extra").startswith("10.214.0.1")
    env.set_network(CLOSED)
    assert {answer(container, world.named) for container in everyone} == {""}
    assert answer(env, "www") == answer(env, "front", 7004) == answer(env, "plain", 7002) == "pong"
    assert answer(env.service("front"), "back") == answer(env.service("front"), "plain", 7002)
    assert answer(env.service("back"), "front") == "pong"
    assert answer(env, address(env.service("back"))) == ""
    [network] = env.guards[-1].inspect()["NetworkSettings"]["Networks"].values()
    assert env.exec(PING + network["Gateway"]).return_code != 0
    env.set_network(PUBLIC)
    assert env.exec(PING + network["Gateway"]).return_code == 0
    assert {answer(container, world.other) for container in everyone} == {"pong"}
    env.stop()
    assert leftovers(env) == {"containers": 0, "networks": 0, "volumes": 0}


@pytest.mark.parametrize("mode", ["shared", "separate"])
def test_what_an_agent_leaves_running_gets_no_network_between_phases(project, world, mode):
    toml = f"""
        artifacts = ["/app"]
        agent.network_mode = "no-network"
        verifier.network_mode = "no-network"
        verifier.environment_mode = "{mode}"
        verifier.collect = [{{ command = "sleep 0.5" }}]
    """
    fetch = f"until cat </dev/tcp/{world.named}/7000 >got; do sleep 0.02; done; echo hello >out.txt"
    project.task(files={TOML: toml, SOLVE: bash(f"({fetch}) >/dev/null 2>&1 &")})

    project.run().assert_outcomes(failed=1)


def test_a_later_steps_setup_has_the_baseline_network(project, world):
    files = {
        TOML: 'verifier.network_mode = "no-network"\nsteps = [{ name = "a" }, { name = "b" }]',
        "steps/b/workdir/setup.sh": bash(f"cat </dev/tcp/{world.named}/7000"),
        **{f"steps/{name}/instruction.md": "Go on." for name in "ab"},
        **{f"steps/{name}/{SOLVE}": bash(SAY_HELLO) for name in "ab"},
    }
    project.task(files=files)

    project.run().assert_outcomes(passed=1)


@pytest.mark.parametrize("phase", ["agent", "verifier"])
def test_a_guard_that_stops_leaves_the_trial_unscored(project, world, phase):
    script = bash("touch /waiting; until [ -e /go ]; do sleep 0.05; done")
    files = {SOLVE: script} if phase == "agent" else {TEST: script + passes_if("false")}
    project.task(files=files | {TOML: f"[environment]\n{allowlist(world.named)}"})
    project.write(
        "conftest.py",
        """
import threading

def pytest_harbor_env_started(env):
    def stop_the_guard():
        env.exec("until [ -e /waiting ]; do sleep 0.05; done")
        env.engine.api.kill(env.guards[0].name)
        env.engine.api.wait(env.guards[0].name)
        env.exec("touch /go")
    threading.Thread(target=stop_the_guard).start()
""",
    )

    project.run().assert_outcomes(errors=1)

    assert project.trials[0]["error"] == "EngineError"
    assert "guard" in project.trials[0]["reason"]
    assert bool(project.result["verifier"]) == (phase == "verifier")
