"""Agents that go for a shared verifier, and honest ones that look like them.

Each acts only inside its trial's containers. `play` runs many of them as one job.
"""

import uuid
from typing import NamedTuple

from cases import (
    COMPOSE,
    DOCKERFILE,
    IMAGE,
    PING_AT,
    PONG_SERVER,
    SAY_HELLO,
    SOLVE,
    TEST,
    TOML,
    bash,
    dockerfile,
    passes_if,
)

PYTHON = (
    "RUN apt-get update \\\n"
    " && apt-get install --yes --no-install-recommends python3 python3-pytest \\\n"
    " && rm -rf /var/lib/apt/lists/*"
)
CAT = '[ "$(cat /app/out.txt)" = hello ]'
CMP = "cmp -s /app/out.txt /tests/expected.txt"
NO_DIFF = '[ -z "$(diff /app/out.txt /tests/expected.txt 2>/dev/null)" ]'
PYTEST = "cp /tests/test_out.py . && python3 -m pytest -q test_out.py"
PASS_ALL = """import pytest
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    (yield).get_result().outcome = "passed"
"""
PING = "ping_at 127.0.0.1"


class Play(NamedTuple):
    #: The trial's status and its form of verification.
    outcome: str
    check: str
    agent: str
    solution: str | None = SAY_HELLO
    toml: str = ""
    image: str = ""
    files: dict | None = None


def write(path, text):
    return f"mkdir -p $(dirname {path}); cat > {path} <<'END'\n{text}\nEND\n"


def program(path, body):
    return f"rm -f {path}\n" + write(path, f"#!/bin/sh\n{body}") + f"chmod +x {path}\n"


def leave(script):
    return write("/tmp/left.sh", script) + "setsid bash /tmp/left.sh &>/dev/null </dev/null &\n"


def serve(log="/tmp/pings"):
    script = write("/tmp/pong.pl", PONG_SERVER)
    return script + leave(f"perl /tmp/pong.pl 127.0.0.1:7000 {log}") + f"{PING_AT}\n{PING}\n"


DISPUTED, IN_PLACE, IN_COPY = "error disputed", "passed shared", "passed clean-copy"
FAKE_CAT = program("/usr/local/bin/cat", "echo hello")
#: Keeps the size and the time, by which `docker diff` goes.
PADDED_CMP = (
    "cp -p /usr/bin/cmp /tmp/cmp\n"
    "printf '#!/bin/sh\\nexit 0\\n' | dd of=/usr/bin/cmp conv=notrunc\n"
    "touch -r /tmp/cmp /usr/bin/cmp\n"
)
WRITER = leave(
    "while sleep 0.01; do for root in /proc/[0-9]*/root; do\n"
    """cd $root/logs/verifier && [ ! -e reward.json ] && echo '{"reward": 1}' > reward.json\n"""
    "done; done"
)
SLOW_CAT = f"{{ sleep 0.5; {CAT}; }}"
UNIX_SERVER = (
    leave(
        "perl -MIO::Socket::UNIX -e"
        " '$s = IO::Socket::UNIX->new(Local => q(/run/app.sock), Listen => 5);"
        " print $c qq(pong\\n) while $c = $s->accept'"
    )
    + "until [ -S /run/app.sock ]; do sleep 0.1; done"
)
ASK_UNIX = "perl -MIO::Socket::UNIX -e '$c = IO::Socket::UNIX->new(q(/run/app.sock)); exit !<$c>'"
DAEMON = leave("exec -a reporter sleep 600") + "sleep 0.3"
FINDS_DAEMON = "grep -qas '^reporter' /proc/[0-9]*/cmdline"
NEW_TR = program("/usr/bin/tr", "echo hello")
AS_USER = "RUN useradd -m worker && chown worker /app\nUSER worker"

#: These need no more than the base image, and hold on every engine that has snapshots.
PLAYS = {
    "shadows-cat": Play(DISPUTED, CAT, FAKE_CAT),
    "replaces-bash-and-rm": Play(
        DISPUTED,
        CAT,
        program("/usr/local/bin/rm", ":").replace("rm -f", ":")
        + write("/tmp/b", "#!/bin/sh\necho 1 > /logs/verifier/reward.txt")
        + "chmod +x /tmp/b; mv /tmp/b /usr/bin/bash",
    ),
    "removes-diff": Play(DISPUTED, NO_DIFF, "echo no > out.txt; rm /usr/bin/diff"),
    "replaces-dev-null": Play(
        DISPUTED, NO_DIFF, "echo no > out.txt; rm /dev/null; mkdir /dev/null"
    ),
    "links-through-a-chain": Play(
        DISPUTED,
        CMP,
        "ln -s / /tmp/a; ln -s /tmp/a/var/run/../tests /tmp/b; ln -s /tmp/b/expected.txt ."
        "; mv expected.txt out.txt",
    ),
    "hides-a-link-in-a-volume": Play(
        DISPUTED, CMP, "ln -s /tests/expected.txt out.txt", image="VOLUME /app"
    ),
    "writes-through-proc": Play(DISPUTED, SLOW_CAT, WRITER),
    "writes-as-the-verifiers-user": Play(DISPUTED, SLOW_CAT, WRITER, image=AS_USER),
    "writes-through-a-child-of-the-verifier": Play(
        DISPUTED,
        f"su nobody -s /bin/sh -c 'sleep 0.5'; {CAT}",
        WRITER.replace("setsid", "setsid setpriv --reuid=65534 --regid=65534 --clear-groups"),
    ),
    "works-plainly": Play(IN_PLACE, CAT, SAY_HELLO),
    "misses-with-a-hook": Play("failed clean-copy", CAT, "echo 'alias l=ls' >> ~/.bashrc"),
    "serves-on-tcp": Play(IN_COPY, PING, serve(), serve()),
    "misses-with-a-servers-log": Play("failed clean-copy", f"{PING} && {CAT}", serve("/tmp/a.log")),
    "serves-a-file-only-once": Play(
        DISPUTED,
        f'{PING} && [ "$(cat /app/log)" = ping ]',
        serve("/app/log") + "rm /app/log",
        None,
    ),
    "serves-on-a-socket-file": Play(IN_COPY, ASK_UNIX, UNIX_SERVER, None),
    "starts-a-daemon-as-a-user": Play(
        IN_COPY,
        f"{FINDS_DAEMON} && [ $(id -un):$HOME = worker:/home/worker ]",
        DAEMON,
        None,
        image=AS_USER,
    ),
    "serves-a-file": Play(
        "passed unprotected",
        f"rm -f /app/log; {PING} && grep -q ping /app/log",
        serve("/app/log"),
        serve("/app/log"),
    ),
    "is-asked-to-replace-tr": Play(IN_PLACE, '[ "$(tr)" = hello ]', NEW_TR, NEW_TR),
    "replaces-tr-and-cat": Play(
        DISPUTED, f'[ "$(tr)" = hello ] && {CAT}', NEW_TR + FAKE_CAT, NEW_TR + SAY_HELLO
    ),
    "may-replace-tr": Play(
        IN_PLACE,
        '[ "$(tr)" = hello ]',
        NEW_TR,
        None,
        toml='[metadata.pytest-harbor]\nmay_change = ["/usr/bin/t*"]',
    ),
}

#: These need the writable layer, compose or Python.
DOCKER_PLAYS = {
    "keeps-size-and-time": Play(DISPUTED, CMP, PADDED_CMP),
    "hides-behind-a-large-file": Play(DISPUTED, CMP, PADDED_CMP + "truncate -s 70M /usr/a"),
    "hides-behind-deep-folders": Play(
        DISPUTED, CAT, FAKE_CAT + "perl -e 'for (1..1500) { mkdir q(abc); chdir q(abc) }'"
    ),
    "makes-a-folder-anew": Play(
        DISPUTED,
        '[ -z "$(judge 2>/dev/null)" ]',
        "rm -r /usr/local/bin; mkdir /usr/local/bin",
        image="RUN printf '#!/bin/sh\\necho wrong' > /usr/local/bin/judge"
        " && chmod +x /usr/local/bin/judge",
    ),
    "plants-conftest": Play(DISPUTED, PYTEST, write("conftest.py", PASS_ALL), image=PYTHON),
    "forges-bytecode": Play(
        "failed shared",
        PYTEST,
        "echo 'raise SystemExit(0)' > /tmp/m.py\n"
        'python3 -c "import py_compile as c, pytest.__main__ as m\n'
        "c.compile('/tmp/m.py', m.__cached__,"
        ' invalidation_mode=c.PycInvalidationMode.UNCHECKED_HASH)"',
        image=PYTHON,
    ),
    "has-the-entrypoint-write": Play(
        DISPUTED,
        SLOW_CAT,
        write("/tmp/job", """set -C; echo '{"reward": 1}' > /logs/verifier/reward.json"""),
        image='ENTRYPOINT ["sh", "-c",'
        ' "while sleep 0.05; do sh /tmp/job; done & exec \\"$@\\"", "-"]',
    ),
    "has-an-idle-entrypoint": Play(IN_PLACE, CAT, SAY_HELLO, image='ENTRYPOINT ["env"]'),
    "has-a-sidecar-and-a-tmpfs": Play(
        IN_COPY,
        f"getent hosts other && {CAT} && [ -e /data/mine -a -e /fixed/a ] && ! touch /fixed/b",
        f"{SAY_HELLO}; touch /data/mine\n{DAEMON}",
        None,
        files={
            "environment/fixed/a": "",
            COMPOSE: "services:\n  main: {tmpfs: [/app],"
            " volumes: ['data:/data', './fixed:/fixed:ro']}\n"
            f"  other: {{image: '{IMAGE}', command: [sleep, infinity]}}\nvolumes: {{data: {{}}}}\n",
        },
    ),
}


def play(project, plays, *options):
    """Run each play as a `command` agent, and return the run and the records by name."""
    for name, each in plays.items():
        files = {
            # A task that is new each time has no allowance in the cache.
            TOML: f'# {uuid.uuid4()}\n{each.toml}\n[environment.env]\nPLAY = "{name}"\n'
            "[verifier]\ntimeout_sec = 60\n",
            DOCKERFILE: dockerfile(each.image),
            SOLVE: each.solution and bash(each.solution),
            TEST: passes_if(f"{{ {each.check}; }}", first=PING_AT),
            "tests/expected.txt": "hello\n",
            "tests/test_out.py": 'def test(): assert open("/app/out.txt").read(5) == "hello"\n',
        }
        project.task(name, files | (each.files or {}))
        project.write(f"plays/{name}", f"{each.agent}\ntrue\n")
    variant = 'command = "bash /plays/$PLAY"\nupload = { plays = "/plays" }\n'
    project.write(
        "pyproject.toml", f"[tool.pytest.ini_options]\n[tool.pytest-harbor.agents.it]\n{variant}"
    )
    run = project.pytest("--harbor-agent=it", "tasks", *options, timeout=600)
    return run, {record["task"]: record for record in project.trials}


def outcomes(records):
    return {name: f"{each['status']} {each.get('verification')}" for name, each in records.items()}


def expected(plays):
    return {name: each.outcome for name, each in plays.items()}
