"""Every address and name that these tests try belongs to a server that they start."""

import json
import ssl
import subprocess
import time
import uuid
from contextlib import ExitStack, suppress
from dataclasses import dataclass

import pytest

from docker_tasks import IMAGE, address, answer, leftovers, open_bench, output
from pytest_harbor.environments.docker.engine import Engine
from pytest_harbor.environments.docker.networks import MTU
from pytest_harbor.tasks.network import NetworkPolicy

PUBLIC, CLOSED = NetworkPolicy("public"), NetworkPolicy("no-network")

# Serves DNS, HTTP, something like TLS and "pong" at each address, and prints each datagram. Every
# name resolves to the first address. Port 7001 sends a dot every 20 ms.
SERVER = r"""
use IO::Socket::INET; use IO::Select; $| = 1; $SIG{CHLD} = 'IGNORE';
my $all = IO::Select->new;
for my $at (@ARGV) {
    $all->add(IO::Socket::INET->new(LocalAddr => "$at:$_", Listen => 9) or die $!)
        for 80, 443, 7000, 7001;
    $all->add(IO::Socket::INET->new(LocalAddr => "$at:$_", Proto => 'udp') or die $!) for 53, 7000;
}
print "ready\n";
while (1) { for my $socket ($all->can_read) {
    my $port = $socket->sockport;
    if ($socket->socktype == SOCK_DGRAM) {
        $socket->recv(my $data, 999);
        print $data =~ s/[^a-z-]+/./gr, "\n";
        my ($id, $question) = $data =~ /^(..).{10}([^\0]*\0....)/s or next;
        my $is_a = $question =~ /\0\x01..\z/s ? 1 : 0;
        my $record = pack('nnnNn', 0xc00c, 1, 1, 60, 4) . inet_aton($ARGV[0]);
        $socket->send($id . pack('n5', 0x8180, 1, $is_a, 0, 0) . $question . $record x $is_a);
        next;
    }
    my $client = $socket->accept;
    next if fork;
    select(undef, undef, undef, 0.02) while $port == 7001 and print $client '.';
    sysread($client, my $request, 9999) if $port < 7000;
    print $client $port == 80 ? "HTTP/1.0 200 OK\r\n\r\npong" : 'pong';
    exit;
} }
"""

PING = r"""perl -MSocket -e 'socket(S, PF_INET, SOCK_DGRAM, 1) or die $!; alarm 1;
    send(S, pack("CCn3", 8, 0, 0, 0, 1), 0, sockaddr_in(0, inet_aton(shift))) and recv(S, $_, 99, 0)
    or exit 1' """


@dataclass
class World:
    """Two addresses of the engine's host, on networks made for these tests."""

    named: str
    other: str
    container: str
    engine: Engine

    @property
    def heard(self):
        return self.engine.api.logs(self.container).decode()


@pytest.fixture(scope="module")
def world():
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
        yield World(*addresses, server["Id"], engine)


@pytest.fixture
def bench(tmp_path, world):
    with open_bench(tmp_path) as bench:
        bench.provider.firewall.name_servers = [world.other]
        yield bench


def allowlist(*hosts):
    return f'network_mode = "allowlist"\nallowed_hosts = {json.dumps(hosts)}\n'


def resolves(container, name):
    return container.exec(f"getent ahostsv4 {name}.").return_code == 0


def exchange(env, host, port, request):
    env.write_file("/request", request)
    return env.exec(f"exec 3<>/dev/tcp/{host}/{port} && cat /request >&3 && cat <&3").stdout


def over_http(env, host, name):
    return exchange(env, host, 80, f"GET / HTTP/1.0\r\nHost: {name}\r\n\r\n".encode())[-4:]


def over_tls(env, host, name):
    hello = ssl.MemoryBIO()
    with suppress(ssl.SSLWantReadError):
        context = ssl.create_default_context()
        context.wrap_bio(ssl.MemoryBIO(), hello, server_hostname=name).do_handshake()
    return exchange(env, host, 443, hello.read())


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


def test_listed_names_are_the_only_ones_looked_up(bench, world):
    env = bench.write(
        toml=allowlist("exact.test", "*.wild.test", "both.test", "*.both.test")
    ).start()
    for name in ("exact.test", "EXACT.test", "a.b.wild.test", "both.test", "a.both.test"):
        assert resolves(env, name), name
    for name in ("unlisted.test", "unlisted.exact.test", "unlistedexact.test", "wild.test"):
        assert not resolves(env, name), name
    output(env, f"echo nameserver {world.other} >/etc/resolv.conf")
    assert not resolves(env, "unlisted.test")
    assert "exact" in world.heard
    assert "unlisted" not in world.heard


def test_a_listed_name_opens_no_other_name_at_its_address(bench, world):
    env = bench.write(toml=allowlist("exact.test", "*.wild.test")).start()
    assert answer(env, world.named) == ""
    assert answer(env, "exact.test") == "pong"
    for request in (over_http, over_tls):
        assert request(env, "exact.test", "exact.test") == "pong"
        assert request(env, "a.wild.test", "a.wild.test") == "pong"
        assert request(env, "exact.test", "neighbour.test") != "pong"
        assert request(env, "exact.test", "notwild.test") != "pong"
        assert request(env, world.other, "exact.test") != "pong"
    assert over_http(env, "exact.test", "exact.test:80") == "pong"


@pytest.mark.parametrize("suffix", ["", "/32"])
def test_a_listed_address_is_open_and_nothing_else(bench, world, suffix):
    env = bench.write(toml=allowlist(world.named + suffix, "2001:db8::/32")).start()
    assert answer(env, world.named) == over_http(env, world.named, "any.test") == "pong"
    assert env.exec(PING + world.named).return_code == 0
    assert answer(env, world.other) == ""
    assert env.exec(PING + world.other).return_code != 0
    env.exec(f"echo forbidden >/dev/udp/{world.other}/7000")
    output(env, f"echo permitted >/dev/udp/{world.named}/7000")
    assert "permitted" in world.heard
    assert "forbidden" not in world.heard


def test_root_has_no_capability_that_passes_the_firewall(bench, world):
    env = bench.write(toml=allowlist(world.named)).start()
    net_admin, net_raw = 1 << 12, 1 << 13
    bounding_set = int(output(env, "grep CapBnd /proc/self/status").split()[1], 16)
    assert not bounding_set & (net_admin | net_raw)
    assert "dnsmasq" not in output(env, "cat /proc/[0-9]*/comm")
    env.stop()
    assert leftovers(env)["containers"] == 0


def test_the_policy_holds_from_the_entrypoints_first_instruction(bench, world):
    script = f"cat >/other </dev/tcp/{world.other}/7000; cat >/named </dev/tcp/{world.named}/7000"
    entrypoint = json.dumps(["bash", "-c", f'{script}; exec "$@"', "-"])
    files = {
        "../task.toml": "[environment]\n" + allowlist(world.named),
        "Dockerfile": f"FROM {IMAGE}\nENTRYPOINT {entrypoint}",
    }
    env = bench.write(files=files).start()
    assert output(env, "until [ -s /named ]; do sleep 0.02; done; cat /named") == "pong"
    assert output(env, "cat /other") == ""


def test_a_switch_applies_to_names_and_open_connections(bench, world):
    listed = CLOSED.allowing(["exact.test"])
    env = bench.write().start(CLOSED, listed)
    assert answer(env, "anything.test") == "pong"
    output(env, f"exec 3</dev/tcp/{world.other}/7001; cat <&3 >/dots 2>&- &")
    output(env, "until [ -s /dots ]; do sleep 0.02; done")
    with env.network(listed):
        assert not resolves(env, "anything.test")
        assert answer(env, world.named) == ""
        assert over_tls(env, "exact.test", "exact.test") == "pong"
        received = output(env, "cat /dots")
        time.sleep(0.2)
        assert output(env, "cat /dots") == received
    with env.network(CLOSED):
        assert not resolves(env, "exact.test")
        assert answer(env, world.named) == ""
    assert answer(env, "anything.test") == answer(env, world.other) == "pong"
    with pytest.raises(ValueError, match="not started for"):
        env.set_network(CLOSED.allowing(["later.test"]))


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
