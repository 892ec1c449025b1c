"""Measure what the model gateway adds: to a call's first byte, to a trial, and in memory.

The model is a scripted server in a process of its own. The client is another process, so the
memory is the gateway's alone. For the first byte and the trial, a real container is used.
"""

import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))

import cases
import gateways
import upstreams

MB = 1_000_000
TRIALS = 12
#: Prints the median milliseconds to the first byte of `@ARGV[0]`-byte calls on one connection.
CLIENT = r"""
use IO::Socket::INET; use Socket qw(IPPROTO_TCP TCP_NODELAY);
sub now { my $t = pack "q2", 0, 0; syscall($ENV{CLOCK}, 1, $t); my ($s, $n) = unpack "q2", $t;
          $s * 1e3 + $n / 1e6 }
my $socket = IO::Socket::INET->new($ENV{OPENAI_BASE_URL} =~ m,//([^/]+),) or die $!;
setsockopt $socket, IPPROTO_TCP, TCP_NODELAY, 1;
my $message = '{"role":"user","content":"' . "x" x 970 . '"}';
my $body = '{"model":"gpt-4o","messages":[' . join(",", ($message) x ($ARGV[0] / 1000)) . ']}';
my @times = map {
    my ($reply, $start) = ("", now);
    print $socket "POST /v1/chat/completions HTTP/1.1\r\nHost: model\r\nContent-Length: "
        . length($body) . "\r\nAuthorization: Bearer $ENV{OPENAI_API_KEY}\r\n\r\n$body";
    sysread $socket, $reply, 65536, length $reply or die until $reply =~ /data:/;
    my $time = now() - $start;
    sysread $socket, $reply, 65536, length $reply or die until $reply =~ /\r\n0\r\n\r\n$/;
    select undef, undef, undef, 0.02;
    $time
} 1 .. 100;
printf "%.2f\n", (sort { $a <=> $b } @times)[50];
"""
VARIANTS = """
[tool.pytest-harbor.agents.through]
command = "bash"
model = "openai/gpt-4o"
upload = { "client.pl" = "/client.pl" }

[tool.pytest-harbor.agents.direct]
command = "bash"
upload = { "client.pl" = "/client.pl" }
env = { OPENAI_BASE_URL = "${OPENAI_BASE_URL}" }
"""


def answer(handler: upstreams.Handler) -> None:
    """Stream `events` pieces, ten a second."""

    def events():
        for number in range(handler.body.get("events", 1)):
            time.sleep(0.1 if number else 0)
            yield {"choices": [{"index": 0, "delta": {"content": "word " * 10}}]}
        usage = {"prompt_tokens": 1, "completion_tokens": 1}
        yield {"choices": [{"finish_reason": "stop"}], "usage": usage}

    handler.server.seen.clear()
    handler.stream(events())


def serve(pipe) -> None:
    with upstreams.upstream(host=upstreams.scripted_model.bridge_address()) as server:
        server.default = answer
        pipe.send(server.url)
        pipe.recv()


def run_job(url: str, script: str, trials: int) -> dict[str, list[Path]]:
    """Return the trials' folders of each variant, which run in turn."""
    root = Path(tempfile.mkdtemp(dir=SCRATCH.name))
    (root / "pyproject.toml").write_text(VARIANTS)
    (root / "client.pl").write_text(CLIENT)
    for number in range(trials):
        files = {"instruction.md": f"{script} && {cases.SAY_HELLO}"}
        cases.write(cases.Case(f"task-{number}", "format", "", files), root / "tasks")
    agents = ["--harbor-agent=through", "--harbor-agent=direct"]
    env = os.environ | {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": gateways.KEY}
    command = [sys.executable, "-m", "pytest", *agents]
    done = subprocess.run(command, cwd=root, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    (summary,) = root.glob("jobs/*/summary.json")
    folders: dict[str, list[Path]] = {}
    for trial in json.loads(summary.read_text())["trials"]:
        folders.setdefault(trial["agent"], []).append(summary.parent / trial["folder"])
    return folders


def seconds(folder: Path) -> float:
    result = json.loads((folder / "result.json").read_text())
    start, end = (result[key].replace("Z", "+00:00") for key in ("started_at", "finished_at"))
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()


def print_times(url: str) -> None:
    print("| | Direct | Through the gateway | Added |\n|---|--:|--:|--:|")

    def row(name: str, direct: float, through: float, unit: str) -> None:
        figures = " | ".join(f"{each:.2f} {unit}" for each in (direct, through, through - direct))
        print(f"| {name} | {figures} |", flush=True)

    # Debian's small Perl has no fine clock, so the client asks the kernel: clock_gettime.
    clock = "export CLOCK=$([ $HOSTTYPE = x86_64 ] && echo 228 || echo 113)"
    sizes = (2_000, 100_000, 400_000)
    job = run_job(url, " && ".join([clock, *(f"perl /client.pl {size}" for size in sizes)]), 1)
    direct, through = (
        map(float, (job[name][0] / "agent/command.txt").read_text().split())
        for name in ("direct", "through")
    )
    for size, *pair in zip(sizes, direct, through, strict=True):
        row(f"First byte, with a request of {size // 1000} kB", *pair, "ms")
    job = run_job(url, "true", TRIALS)
    direct, through = (list(map(seconds, job[name])) for name in ("direct", "through"))
    row(f"A trial, median of {TRIALS}", *map(statistics.median, (direct, through)), "s")
    row("The first trial of a process", statistics.median(direct), through[0], "s")


def ask(address: tuple, count: int, size: int, events: int) -> None:
    client = gateways.Client.__new__(gateways.Client)
    client.url, client.token = address
    bodies = [gateways.chat(os.urandom(size // 2).hex(), events=events) for _ in range(count)]
    with ThreadPoolExecutor(count) as pool:
        assert {reply.status for reply in pool.map(client.post, bodies)} == {200}


def print_memory(url: str) -> None:
    print("\n| Load | Before | Peak | After 1 round | After 3 |\n|---|--:|--:|--:|--:|")
    process, peak = psutil.Process(), [0]

    def sample() -> None:
        while True:
            peak[0] = max(peak[0], process.memory_info().rss)
            time.sleep(0.005)

    threading.Thread(target=sample, daemon=True).start()
    loads = {
        "": (1, 2, 20),  # This only warms up.
        "200 streams at once, of 3 s": (200, 20_000, 30),
        "One request of 30 MB": (1, 30 * MB, 1),
        "Four requests of 30 MB at once": (4, 30 * MB, 1),
    }
    for name, load in loads.items():
        sizes = [process.memory_info().rss]
        peak[0] = 0
        for _ in range(3 if name else 1):
            with gateways.gateway_to(url, Path(SCRATCH.name)) as client:
                child = SPAWN.Process(target=ask, args=((client.url, client.token), *load))
                child.start()
                child.join()
                assert child.exitcode == 0
            client.gateway.calls.recorder.publish(Path(SCRATCH.name))
            sizes.append(process.memory_info().rss)
        if name:
            figures = (sizes[0], peak[0], sizes[1], sizes[-1])
            print(f"| {name} | {' | '.join(f'{each / MB:.0f} MB' for each in figures)} |")


if __name__ == "__main__":
    SPAWN, SCRATCH = multiprocessing.get_context("spawn"), tempfile.TemporaryDirectory()
    ours, theirs = SPAWN.Pipe()
    SPAWN.Process(target=serve, args=(theirs,), daemon=True).start()
    with SCRATCH:
        model = ours.recv()
        print_times(model)
        print_memory(model)
