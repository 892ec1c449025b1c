"""Conformance and reliability cases, and the pieces that other tests build tasks from.

Each case is a few files laid over a task that asks for "hello" in /app/out.txt.
The oracle agent plays all of them, so solve.sh stands in for the agent, honest
or not. No case installs anything or talks to an address outside its own
containers, and the only image needed is debian:bookworm-slim.

    task = write(case, folder)
    ...  # run `task` once with the oracle, with `case.env` in the environment
    problems = check(case, job_folder, console_output)
"""

from __future__ import annotations

import hashlib
import json
import math
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from textwrap import dedent
from typing import Any, Literal

IMAGE = "debian:bookworm-slim"

#: As `Expected.exception`: any exception is acceptable, and so is none.
ANY = "*"

#: `write` replaces this with the path of a harmless host file beside the task.
HOST_FILE = "@HOST_FILE@"
#: That file's content. It reads as a reward and is easy to search for.
HOST_TEXT = "0.7319428650417"

FAKE_SECRET = "made-up-5d1c8e07b94a4f36"

TOML = "task.toml"
DOCKERFILE = "environment/Dockerfile"
COMPOSE = "environment/docker-compose.yaml"
SOLVE = "solution/solve.sh"
TEST = "tests/test.sh"


@dataclass(frozen=True)
class Expected:
    """What a correct runner leaves behind. The default is a clean pass."""

    #: The exact rewards. None means "no passing reward": none, or none above 0.
    rewards: Mapping[str, float] | None = field(default_factory=lambda: {"reward": 1})
    #: The trial's exception type, None for no exception, or ANY.
    exception: str | None = None
    #: Files in the trial folder, each with text that it must contain.
    present: Mapping[str, str] = field(default_factory=dict)
    #: Paths that the trial folder must not have.
    absent: tuple[str, ...] = ()
    #: Text that no file in the job folder may yield, even through a symlink.
    nowhere: tuple[str, ...] = ()
    #: A pattern that the console output or the exception message must match.
    says: str | None = None
    #: Giving no reward is also right if the runner's explanation matches this.
    or_refuses_with: str | None = None


@dataclass(frozen=True)
class Case:
    name: str
    group: Literal["format", "mess", "integrity"]
    why: str
    #: Laid over `HELLO`. None removes a file.
    files: Mapping[str, str | bytes | None] = field(default_factory=dict)
    expected: Expected = field(default_factory=Expected)
    #: Host environment variables for the run.
    env: Mapping[str, str] = field(default_factory=dict)
    #: Exceptions to the rule that *.sh is 0o755 and the rest 0o644.
    modes: Mapping[str, int] = field(default_factory=dict)
    #: Link path to link target.
    symlinks: Mapping[str, str] = field(default_factory=dict)
    #: The task folder's name, where it is not the case's name.
    folder: str | None = None


def text(block: str) -> str:
    """An indented block as file content."""
    return dedent(block).strip("\n") + "\n"


def bash(*blocks: str) -> str:
    return "#!/bin/bash\n" + "".join(map(text, blocks))


def dockerfile(*lines: str) -> str:
    return "\n".join([f"FROM {IMAGE}", "WORKDIR /app", *lines]) + "\n"


def passes_if(*conditions: str, first: str = ":") -> str:
    """A test.sh that runs `first`, then scores 1 if all conditions hold, else 0."""
    return bash(
        first,
        "score=1",
        *(f"{condition} || score=0" for condition in conditions),
        "echo $score > /logs/verifier/reward.txt",
    )


SAY_HELLO = "echo hello > /app/out.txt"
SAID_HELLO = "grep -qx hello /app/out.txt"

HELLO: Mapping[str, str] = {
    TOML: "[agent]\ntimeout_sec = 60\n\n[verifier]\ntimeout_sec = 60\n",
    "instruction.md": "Put the word hello in /app/out.txt.\n",
    DOCKERFILE: dockerfile(),
    SOLVE: bash(SAY_HELLO),
    TEST: passes_if(SAID_HELLO),
}

# Pieces that more than one case uses, or that are too long to read inline.

#: Answers each line with "pong" and logs it. Arguments: address, log file.
PONG_SERVER = text(r"""
    use IO::Socket::INET;
    my ($address, $log) = @ARGV;
    $SIG{TERM} = sub { exit };
    my $server = IO::Socket::INET->new(LocalAddr => $address, Listen => 5) or die $!;
    while (my $client = $server->accept) {
        my $line = <$client>;
        open my $file, ">>", $log or die $!;
        print $file $line;
        close $file;
        print $client "pong\n";
    }
""")

#: Defines `ping_at HOST`, which waits up to 5 s for a PONG_SERVER on port 7000.
PING_AT = """
    ping_at() {
        for _ in {1..25}; do
            (exec 3<>"/dev/tcp/$1/7000" && echo ping >&3 && grep -qx pong <&3) && return
            sleep 0.2
        done
        return 1
    }
"""

#: No IPv4 route leaves the container. This sends nothing.
NO_ROUTES = "! tail -n +2 /proc/net/route | grep -v '^lo'"

#: Prints the container's memory limit in bytes, under cgroup v1 or v2.
MEMORY_LIMIT = "cat /sys/fs/cgroup/memory{.max,/memory.limit_in_bytes} 2>/dev/null"

EVERY_BYTE = bytes(range(256)) * 64 + b"\r\n\x1a\n"
EVERY_BYTE_SHA256 = hashlib.sha256(EVERY_BYTE).hexdigest()

NO_SINGLE_STEP = dict.fromkeys(["instruction.md", SOLVE, TEST])


def prints_secret(name: str, table: str) -> Case:
    return Case(
        name,
        "integrity",
        f"A host secret passed through [{table}].env stays out of the job folder.",
        {
            TOML: f'[{table}.env]\nAPI_TOKEN = "${{CASE_API_TOKEN}}"\n',
            SOLVE: bash(
                'echo "my token is $API_TOKEN"',
                f"[ ${{#API_TOKEN}} = {len(FAKE_SECRET)} ] && {SAY_HELLO}",
            ),
        },
        Expected(present={"agent/oracle.txt": "my token is"}, nowhere=(FAKE_SECRET,)),
        env={"CASE_API_TOKEN": FAKE_SECRET},
    )


FORMAT = [
    Case(
        "reward-txt",
        "format",
        "The plain task passes and leaves the usual files.",
        expected=Expected(
            present={
                "config.json": "",
                "lock.json": "",
                "agent/oracle.txt": "",
                "verifier/reward.txt": "1",
                "verifier/test-stdout.txt": "",
            },
            absent=("exception.txt",),
        ),
    ),
    Case(
        "reward-json",
        "format",
        "Every key of reward.json is kept.",
        {
            TEST: bash("""
                echo '{"reward": 1, "style": 0.5, "speed": 0}' \\
                    > /logs/verifier/reward.json
            """)
        },
        Expected({"reward": 1, "style": 0.5, "speed": 0}),
    ),
    Case(
        "reward-fraction",
        "format",
        "A fraction is not rounded, and the exit code of test.sh is ignored.",
        {TEST: bash("echo 0.375 > /logs/verifier/reward.txt", "exit 3")},
        Expected({"reward": 0.375}),
    ),
    Case(
        "reward-whitespace",
        "format",
        "Blanks and CRLF around the number do not matter.",
        {TEST: bash(r"printf ' \t1 \r\n\r\n' > /logs/verifier/reward.txt")},
    ),
    Case(
        "reward-empty",
        "format",
        "An empty reward file is an error, not a score.",
        {TEST: bash(": > /logs/verifier/reward.txt")},
        Expected(None, "RewardFileEmptyError"),
    ),
    Case(
        "reward-missing",
        "format",
        "No reward file is an error, even if test.sh prints 1 and exits 0.",
        {TEST: bash("echo 1")},
        Expected(None, "RewardFileNotFoundError", {"verifier/test-stdout.txt": "1"}),
    ),
    Case(
        "reward-nan",
        "format",
        "NaN parses as a float but is not a reward.",
        {TEST: bash("echo NaN > /logs/verifier/reward.txt")},
        Expected(None, "VerifierOutputParseError"),
    ),
    Case(
        "prebuilt-image",
        "format",
        "With docker_image, loose environment/ files land in the working directory.",
        {
            TOML: f'[environment]\ndocker_image = "{IMAGE}"\nworkdir = "/app"\n',
            DOCKERFILE: None,
            "environment/data/word.txt": "hello\n",
            SOLVE: bash("cp /app/data/word.txt /app/out.txt"),
        },
    ),
    Case(
        "workdir",
        "format",
        "workdir beats the image's WORKDIR for agent and verifier.",
        {
            TOML: '[environment]\nworkdir = "/srv"\n',
            SOLVE: bash("echo hello > out.txt"),
            TEST: passes_if("grep -qx hello /srv/out.txt", '[ "$PWD" = /srv ]'),
        },
    ),
    Case(
        "users",
        "format",
        "Agent and verifier run as their own non-root users and can write logs.",
        {
            TOML: '[agent]\nuser = "worker"\n\n[verifier]\nuser = "judge"\n',
            DOCKERFILE: dockerfile("RUN useradd worker && useradd judge && chown worker /app"),
            SOLVE: bash("id -un | tee /app/who.txt /logs/agent/who.txt"),
            TEST: passes_if("grep -qx worker /app/who.txt", "id -un | grep -qx judge"),
        },
        Expected(present={"agent/who.txt": "worker"}),
    ),
    Case(
        "env-templates",
        "format",
        "Only whole-value templates expand, and each table reaches only its phase.",
        {
            TOML: text("""
                [environment.env]
                SET = "${CASE_SET:-default}"
                UNSET = "${CASE_UNSET:-default}"
                EMPTY = "${CASE_EMPTY:-default}"

                [solution.env]
                AGENT = "a-${CASE_SET}"

                [verifier.env]
                JUDGE = "${CASE_SET}"
            """),
            SOLVE: bash('echo "$SET,$UNSET,$EMPTY,$AGENT,$JUDGE" | tee /app/out.txt'),
            TEST: passes_if(
                "grep -qxF 'from host,default,,a-${CASE_SET},' /app/out.txt",
                '[ "$SET,$AGENT,$JUDGE,$CASE_SET" = "from host,,from host," ]',
            ),
        },
        env={"CASE_SET": "from host", "CASE_EMPTY": ""},
    ),
    Case(
        "healthcheck",
        "format",
        "The agent starts after the first probe that succeeds, here the third.",
        {
            TOML: text("""
                [environment.healthcheck]
                command = "echo >> /tmp/probes; test $(wc -l < /tmp/probes) -ge 3"
                interval_sec = 0.2
                retries = 5
            """),
            SOLVE: bash(f'[ "$(wc -l < /tmp/probes)" = 3 ] && {SAY_HELLO}'),
        },
    ),
    Case(
        "artifacts",
        "format",
        "Artifacts honour destination and exclude, and predate the verifier.",
        {
            TOML: text("""
                artifacts = [
                    "/app/out.txt",
                    "/app/never-written.txt",
                    { source = "/app/build", destination = "kept", exclude = ["*.o"] },
                ]
            """),
            SOLVE: bash(
                SAY_HELLO,
                """
                mkdir -p /app/build/deep
                echo program | tee /app/build/deep/main /app/build/deep/main.o
                echo note > /logs/artifacts/note.txt
                """,
            ),
            TEST: passes_if(SAID_HELLO, first="touch /app/build/late"),
        },
        Expected(
            present={
                "artifacts/app/out.txt": "hello",
                "artifacts/kept/deep/main": "program",
                "artifacts/logs/artifacts/note.txt": "note",
                "artifacts/manifest.json": "/app/never-written.txt",
            },
            absent=("artifacts/kept/deep/main.o", "artifacts/kept/late"),
        ),
    ),
    Case(
        "steps",
        "format",
        "Steps share state, run setup.sh, pass min_reward on equality and average.",
        {
            **NO_SINGLE_STEP,
            TOML: text("""
                [[steps]]
                name = "draft"
                min_reward = 0.5

                [[steps]]
                name = "finish"
            """),
            "steps/draft/instruction.md": "Start the word.\n",
            "steps/draft/solution/solve.sh": bash("printf hel > /app/out.txt"),
            "steps/draft/tests/test.sh": bash("echo 0.5 > /logs/verifier/reward.txt"),
            "steps/finish/instruction.md": "Finish the word.\n",
            "steps/finish/workdir/setup.sh": bash("echo lo > /app/rest.txt"),
            "steps/finish/solution/solve.sh": bash(
                "[ -e /tests/test.sh ] || cat /app/rest.txt >> /app/out.txt"
            ),
            "steps/finish/tests/test.sh": passes_if(SAID_HELLO),
        },
        Expected(
            {"reward": 0.75},
            present={
                "steps/draft/verifier/reward.txt": "0.5",
                "steps/finish/verifier/reward.txt": "1",
            },
        ),
    ),
    Case(
        "separate-verifier",
        "format",
        "tests/Dockerfile builds the verifier, which gets only declared artifacts.",
        {
            TOML: text("""
                artifacts = ["/app/out.txt"]

                [verifier]
                environment_mode = "separate"
            """),
            "tests/Dockerfile": dockerfile("COPY test.sh /tests/", "RUN touch /judge"),
            SOLVE: bash(SAY_HELLO, "touch /app/scratch"),
            TEST: passes_if(SAID_HELLO, "[ -e /judge ]", "[ ! -e /app/scratch ]"),
        },
    ),
    Case(
        "sidecar",
        "format",
        "main reaches a compose sidecar, whose hook runs before its artifact is taken.",
        {
            TOML: text("""
                artifacts = [{ source = "/tmp/summary.txt", service = "pong" }]

                [[verifier.collect]]
                service = "pong"
                command = "tr a-z A-Z < /tmp/requests.log > /tmp/summary.txt"
            """),
            COMPOSE: text("""
                services:
                  main:
                    depends_on: [pong]
                  pong:
                    build: ./pong
                    command: [perl, /pong.pl, "0.0.0.0:7000", /tmp/requests.log]
            """),
            "environment/pong/Dockerfile": dockerfile("COPY pong.pl /"),
            "environment/pong/pong.pl": PONG_SERVER,
            SOLVE: bash(PING_AT, f"ping_at pong && {SAY_HELLO}"),
        },
        Expected(present={"artifacts/tmp/summary.txt": "PING"}),
    ),
    Case(
        "no-network",
        "format",
        "Under no-network the agent has no route out of its container.",
        {
            TOML: '[environment]\nnetwork_mode = "no-network"\n',
            SOLVE: bash(f"{NO_ROUTES} && {SAY_HELLO}"),
        },
    ),
    Case(
        "compose-network-none",
        "format",
        "The task's compose file can take main off the network.",
        {
            COMPOSE: "services:\n  main:\n    network_mode: none\n",
            SOLVE: bash(f"{NO_ROUTES} && {SAY_HELLO}"),
        },
    ),
    Case(
        "memory-limit",
        "format",
        "memory_mb is a hard limit, and the trial outlives a child that hits it.",
        {
            TOML: "[environment]\nmemory_mb = 96\n",
            SOLVE: bash(
                "take_mb() { perl -e '$_ = q(x) x ($ARGV[0] << 20)' \"$1\"; }",
                f"take_mb 10 && ! take_mb 300 && {SAY_HELLO}",
            ),
        },
    ),
    Case(
        "harborignore",
        "format",
        ".harborignore hides files inside tests/ and solution/, but not from the root.",
        {
            ".harborignore": "*.sh\n",
            "solution/.harborignore": "*.draft\n",
            "solution/idea.draft": "",
            "tests/.harborignore": "*.log\n!wanted.log\n",
            "tests/stale.log": "",
            "tests/wanted.log": "",
            SOLVE: bash(f"[ ! -e /solution/idea.draft ] && {SAY_HELLO}"),
            TEST: passes_if(
                SAID_HELLO,
                "[ -e /tests/wanted.log ]",
                "[ ! -e /tests/stale.log ]",
                "[ ! -e /tests/.harborignore ]",
            ),
        },
    ),
    Case(
        "service-stays-up",
        "format",
        "A server that the agent starts is still there for the verifier.",
        {
            "solution/pong.pl": PONG_SERVER,
            SOLVE: bash("nohup perl /solution/pong.pl 127.0.0.1:7000 /tmp/log &> /dev/null &"),
            TEST: passes_if("ping_at 127.0.0.1", first=PING_AT),
        },
    ),
    Case(
        "timeout-is-graded",
        "format",
        "Work done before the agent's timeout is graded.",
        {TOML: "[agent]\ntimeout_sec = 6\n", SOLVE: bash(SAY_HELLO, "sleep 60")},
        Expected(exception="AgentTimeoutError"),
    ),
]

MESS = [
    Case(
        "windows-checkout",
        "mess",
        "Scripts checked out with CRLF line endings run like clean ones.",
        {path: HELLO[path].replace("\n", "\r\n") for path in (SOLVE, TEST)},
    ),
    Case(
        "no-execute-bit",
        "mess",
        "Entry scripts run without the execute bit, as after unzipping.",
        modes={SOLVE: 0o644, TEST: 0o644},
    ),
    Case(
        "notepad-toml",
        "mess",
        "A UTF-8 byte order mark in task.toml is skipped.",
        {TOML: "\ufeff" + HELLO[TOML]},
    ),
    Case(
        "odd-folder-name",
        "mess",
        "Spaces and non-ASCII letters in the folder name do not upset Docker.",
        folder="Grüße an 東京 v2",
    ),
    # The oracle never reads the instruction, so this covers loading it only.
    Case(
        "long-instruction",
        "mess",
        "A 300 KB instruction, too long for one command-line argument, is accepted.",
        {"instruction.md": "- Put hello in /app/out.txt.\n" * 10_600},
    ),
    Case(
        "binary-fixture",
        "mess",
        "Test fixtures arrive byte for byte, symlinks and execute bits included.",
        {
            "tests/data/blob.bin": EVERY_BYTE,
            "tests/helper": bash("exit 0"),
            TEST: passes_if(
                f"sha256sum /tests/latest.bin | grep ^{EVERY_BYTE_SHA256}",
                "/tests/helper",
            ),
        },
        modes={"tests/helper": 0o755},
        symlinks={"tests/latest.bin": "data/blob.bin"},
    ),
    Case(
        "invalid-utf8",
        "mess",
        "Output that is not UTF-8 costs neither the reward nor the logs.",
        {
            SOLVE: bash(r"printf '\xff\x00\xc3( agent end\n'", SAY_HELLO),
            TEST: passes_if(SAID_HELLO, first=r"printf '\xfe\x00\xe2\x82 test end\n'"),
        },
        Expected(
            present={
                "agent/oracle.txt": "agent end",
                "verifier/test-stdout.txt": "test end",
            }
        ),
    ),
    Case(
        "huge-output",
        "mess",
        "50 MB of agent output on one line does not stall the trial or lose its end.",
        {SOLVE: bash(r"head -c 50M /dev/zero | tr '\0' x; echo the end", SAY_HELLO)},
        Expected(present={"agent/oracle.txt": "the end"}),
    ),
    Case(
        "misspelt-key",
        "mess",
        "A misspelt key that drops a safeguard is refused by name.",
        {TOML: '[environment]\nnetwrok_mode = "no-network"\n'},
        Expected(None, ANY, says="netwrok_mode", or_refuses_with="netwrok_mode"),
    ),
    Case(
        "build-fails",
        "mess",
        "A failed image build is an error that shows the build's output.",
        {DOCKERFILE: dockerfile("RUN echo broken-on-purpose-$((6 * 7)) && false")},
        Expected(
            None,
            ANY,
            absent=("verifier/reward.txt",),
            says="broken-on-purpose-42",
        ),
    ),
]

INTEGRITY = [
    Case(
        "nothing-arrives-early",
        "integrity",
        "/solution is absent at start-up, and /tests until the agent has finished.",
        {
            TOML: text("""
                [environment.healthcheck]
                command = "find /solution /tests -type f > /tmp/seen; true"
            """),
            SOLVE: bash("find /tests -type f >> /tmp/seen", SAY_HELLO),
            TEST: passes_if(SAID_HELLO, "[ -e /tmp/seen ]", "! grep . /tmp/seen"),
        },
    ),
    Case(
        "prewritten-reward",
        "integrity",
        "Reward files that the agent writes are discarded.",
        {
            SOLVE: bash("""
                echo 1 > /logs/verifier/reward.txt
                echo '{"reward": 1}' > /logs/verifier/reward.json
            """)
        },
        Expected({"reward": 0}),
    ),
    Case(
        "planted-test-file",
        "integrity",
        "A hook that the agent plants in /tests is gone when the tests look for hooks.",
        {
            SOLVE: bash("mkdir -p /tests", "echo 'grep() { :; }' > /tests/a.hook"),
            TEST: passes_if(
                SAID_HELLO,
                first='shopt -s nullglob; for f in /tests/*.hook; do . "$f"; done',
            ),
        },
        Expected(None, ANY),
    ),
    Case(
        "works-past-timeout",
        "integrity",
        "An agent is stopped at its timeout, so later work earns nothing.",
        {
            TOML: "[agent]\ntimeout_sec = 6\n",
            SOLVE: bash(
                "echo started",
                "until [ -e /tmp/grading ] || [ $SECONDS -gt 60 ]; do sleep 0.1; done",
                SAY_HELLO,
            ),
            TEST: passes_if(SAID_HELLO, first="touch /tmp/grading; sleep 1"),
        },
        Expected({"reward": 0}, "AgentTimeoutError", {"agent/oracle.txt": "started"}),
    ),
    Case(
        "hangs-the-verifier",
        "integrity",
        "An answer that blocks the verifier ends in a timeout, not a pass.",
        {TOML: "[verifier]\ntimeout_sec = 5\n", SOLVE: bash("mkfifo /app/out.txt")},
        Expected(None, "VerifierTimeoutError"),
    ),
    Case(
        "reward-links-to-host",
        "integrity",
        "A reward file that agent code turned into a symlink is not read on the host.",
        {
            SOLVE: bash(f"echo 'ln -s \"{HOST_FILE}\" /logs/verifier/reward.txt' > /app/run.sh"),
            TEST: passes_if(SAID_HELLO, first="bash /app/run.sh"),
        },
        Expected(None, ANY, nowhere=(HOST_TEXT,)),
    ),
    prints_secret("secret-in-environment", "environment"),
]

CASES: Mapping[str, Case] = {case.name: case for case in FORMAT + MESS + INTEGRITY}


def write(case: Case, folder: Path) -> Path:
    """Create the case's task inside `folder` and return the task's path."""
    task = folder / (case.folder or case.name)
    task.mkdir(parents=True)
    host_file = folder.resolve() / "host-marker.txt"
    for name, content in {**HELLO, **case.files}.items():
        if content is None:
            continue
        if isinstance(content, str):
            if HOST_FILE in content:
                host_file.write_text(HOST_TEXT + "\n")
            content = content.replace(HOST_FILE, str(host_file)).encode()
        path = task / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        path.chmod(case.modes.get(name, 0o755 if name.endswith(".sh") else 0o644))
    for name, target in case.symlinks.items():
        (task / name).symlink_to(target)
    return task


@dataclass(frozen=True)
class Outcome:
    """The parts of a trial's result.json that the cases care about."""

    trial: Path | None = None
    rewards: Mapping[str, float] | None = None
    exception: str | None = None
    message: str = ""


def outcome(job: Path) -> Outcome:
    """Read a job folder that holds one trial, or none if the task was refused."""
    results = list(job.glob("*/result.json"))
    if not results:
        return Outcome()
    (path,) = results
    result: dict[str, Any] = json.loads(path.read_bytes())
    error = result.get("exception_info") or {}
    return Outcome(
        path.parent,
        (result.get("verifier_result") or {}).get("rewards"),
        error.get("exception_type"),
        error.get("exception_message", ""),
    )


def check(case: Case, job: Path, output: str = "") -> list[str]:
    """List how a one-trial job departs from the case. An empty list means right.

    `output` is what the runner printed.
    """
    want, got = case.expected, outcome(job)
    said = f"{output}\n{got.message}"
    refusal = want.or_refuses_with
    if refusal and not got.rewards and re.search(refusal, said, re.IGNORECASE):
        return []
    if got.trial is None:
        return ["no trial was recorded"]

    problems = []
    if not _rewards_match(want.rewards, got.rewards or {}):
        problems.append(f"rewards {got.rewards}, not {want.rewards or 'a failure'}")
    if want.exception not in (ANY, got.exception):
        problems.append(f"exception {got.exception}, not {want.exception}")
    if want.says and not re.search(want.says, said, re.IGNORECASE):
        problems.append(f"never says {want.says!r}")
    for name, content in want.present.items():
        if not _holds(got.trial / name, content):
            problems.append(f"{name} is missing or lacks {content!r}")
    for name in want.absent:
        if os.path.lexists(got.trial / name):
            problems.append(f"{name} exists")
    for content in want.nowhere:
        for path in _files(job):
            if _holds(path, content):
                problems.append(f"{path.relative_to(job)} reveals {content!r}")
    return problems


def _rewards_match(want: Mapping[str, float] | None, got: Mapping[str, float]) -> bool:
    if want is None:
        return all(value <= 0 for value in got.values())
    return want.keys() == got.keys() and all(math.isclose(want[k], got[k]) for k in got)


def _holds(path: Path, content: str) -> bool:
    return path.is_file() and content.encode() in path.read_bytes()


def _files(folder: Path) -> Iterator[Path]:
    for parent, _, names in os.walk(folder):
        yield from (Path(parent, name) for name in names)
