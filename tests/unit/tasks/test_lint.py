import pytest
import tomli
from hypothesis import given
from hypothesis import strategies as st

from cases import COMPOSE, DOCKERFILE, SOLVE, TEST, TOML, Case, bash, dockerfile, write
from pytest_harbor import limits
from pytest_harbor.tasks.lint import lint
from pytest_harbor.tasks.lint.selection import RULES
from pytest_harbor.tasks.shell import parse
from pytest_harbor.tasks.task import Task

QUIET = '[metadata.harbor.lint]\nignore = ["shared-verifier"]\n'
SEPARATE = '[verifier]\nenvironment_mode = "separate"\n'
REWARD = "/logs/verifier/reward.txt"
ONE = f"echo 1 > {REWARD}"
ZERO = f"echo 0 > {REWARD}"
BY_STATUS = f"if [ $? -eq 0 ]; then {ONE}; else {ZERO}; fi"
OFFLINE = "[environment]\nallow_internet = false\n"
BASE = "services: {base: {image: x, privileged: true}}"
FAILS, WARNS = True, False


def service(*lines):
    return {COMPOSE: "services:\n  main:\n" + "".join(f"    {line}\n" for line in lines)}


def mcp(url):
    return {TOML: f'{QUIET}[[environment.mcp_servers]]\nname = "db"\nurl = "{url}"\n'}


def script(*lines):
    return {TEST: bash(*lines)}


def findings(tmp_path, files, **case):
    folder = write(Case("t", "format", "", {TOML: QUIET} | files, **case), tmp_path)
    return [
        (each.rule, f"{each.path.relative_to(folder)}:{each.line}", each.fatal)
        for each in lint(Task.load(folder))
    ]


SKILLS = {
    TOML: QUIET + '[environment]\nskills_dir = "/skills"\n',
    DOCKERFILE: dockerfile("COPY skills/ /skills/"),
}
OWN_PROJECT = {
    TOML: QUIET + OFFLINE,
    "tests/pyproject.toml": '[project]\ndependencies = ["pytest"]\n',
    "tests/package-lock.json": '{"resolved": "https://example.com/a.tgz"}',
}
OPT_IN = QUIET + 'extend-select = ["{}"]\n'

# fmt: off
FAULTS = [
    ("invalid-task-config", "task.toml:2", FAILS, {TOML: "[agent]\ntimeout_sec = \n"}),
    ("invalid-task-config", "task.toml:4", FAILS, {TOML: QUIET + '[agent]\ntimeout_sec = "x"\n'}),
    ("invalid-task-config", "task.toml:4", FAILS, {TOML: QUIET + "[agent]\nnetwork = false\n"}),
    ("invalid-task-config", "task.toml:4", FAILS, {TOML: QUIET + "[agent]\ntimeout = 5\n"}),
    ("unknown-config-field", "task.toml:4", WARNS, {TOML: QUIET + "[agent]\ncolour = 5\n"}),
    ("invalid-task-files", "instruction.md:1", FAILS, {"instruction.md": "# canary\n\n"}),
    ("invalid-task-files", "instruction.md:1", FAILS, {"instruction.md": None}),
    ("invalid-task-files", "tests/test.sh:1", FAILS, {TEST: None}),
    ("invalid-task-files", f"{COMPOSE}:3", FAILS, {COMPOSE: "services:\n  a: 1\n b: 2\n"}),
    ("unused-harborignore", ".harborignore:1", WARNS, {".harborignore": "x\n"}),
    ("shared-verifier", "task.toml:2", WARNS, {TOML: "\n[verifier]\n"}),
    ("overlapping-artifacts", "task.toml:1", WARNS, {TOML: 'artifacts = ["/a", "/a/b"]\n' + QUIET}),
    ("artifact-log-overlap", "task.toml:1", WARNS, {TOML: 'artifacts = ["/logs"]\n' + SEPARATE}),
    ("compose-privileged", f"{COMPOSE}:3", FAILS, service("privileged: true")),
    ("compose-additional-capabilities", f"{COMPOSE}:3", WARNS, service("cap_add: [NET_ADMIN]")),
    ("compose-writable-bind-mount", f"{COMPOSE}:4", WARNS, service("volumes:", "- ./d:/d")),
    ("compose-external-bind-mount", f"{COMPOSE}:3", FAILS, service("volumes: ['../../d:/d:ro']")),
    ("compose-external-bind-mount", f"{COMPOSE}:3", FAILS,
     service("volumes: [{type: bind, source: /srv, target: /d, read_only: true}]")),
    ("unpinned-python-dependency", f"{DOCKERFILE}:3", WARNS,
     {DOCKERFILE: dockerfile("RUN true \\", " && pip install -q a==1 'b>=2'")}),
    ("unpinned-python-dependency", f"{SOLVE}:2", WARNS, {SOLVE: bash("uvx --with b tool")}),
    ("verifier-runtime-install", f"{TEST}:2", WARNS, script("apt-get install -y jq", ONE)),
    ("verifier-network-download", f"{TEST}:2", WARNS,
     script("curl -LsSf https://example.com/install.sh | sh", ONE)),
    ("agent-image-test-leak", f"{DOCKERFILE}:3", WARNS,
     {DOCKERFILE: dockerfile("COPY . /app"), "environment/solution/solve.sh": ":"}),
    ("agent-image-test-leak", f"{DOCKERFILE}:3", WARNS,
     {DOCKERFILE: dockerfile("COPY test_a.py /app"), "tests/test_a.py": ""}),
    ("missing-reward", f"{TEST}:3", FAILS, script(f"# {ONE}", "pytest /tests")),
    ("missing-reward", f"{TEST}:2", FAILS, script("echo 1 > /logs/verifier/rewards.txt")),
    ("errexit-skips-reward", f"{TEST}:3", FAILS,
     script("set -euo pipefail", "python3 /tests/check.py", BY_STATUS)),
    ("errexit-skips-reward", f"{TEST}:3", FAILS, script("set -e", "python3 -m pytest", ONE)),
    ("errexit-skips-reward", f"{TEST}:2", FAILS,
     {TEST: f"#!/bin/sh -e\r\n[ -f a ]\r\n{BY_STATUS}\r\n"}),
    ("verifier-install-without-network", f"{TEST}:2", FAILS,
     script("apt-get update && apt-get install -y jq", ONE) | {TOML: QUIET + OFFLINE}),
    ("verifier-install-without-network", f"{TEST}:2", FAILS,
     script("pip install -r /tests/r.txt", ONE)
     | {TOML: QUIET + '[verifier]\nnetwork_mode = "no-network"'}),
    ("verifier-install-without-network", f"{TEST}:3", FAILS,
     OWN_PROJECT | script("cd /tests", "uv run pytest", ONE)),
    ("verifier-install-without-network", f"{TEST}:2", FAILS,
     OWN_PROJECT | script("cd /tests && npm ci", ONE)),
    ("missing-artifacts", "task.toml:2", WARNS, {TOML: SEPARATE}),
    ("damaged-script", "tests/data/a.sh:1", WARNS, {"tests/data/a.sh": "true\r\n"}),
    ("compose-host-access", f"{COMPOSE}:3", FAILS, service("network_mode: host")),
    ("compose-host-access", f"{COMPOSE}:3", FAILS, service("build: {dockerfile: ../../D}")),
    ("compose-host-access", f"{COMPOSE}:1", FAILS, service("env_file: ../../vars")),
    ("compose-host-access", f"{COMPOSE}:2", FAILS, {COMPOSE: "volumes:\n  v: {external: true}"}),
    ("compose-additional-capabilities", f"{COMPOSE}:3", FAILS, service("cap_add: [SYS_ADMIN]")),
    ("compose-privileged", f"{COMPOSE}:3", FAILS, service("privileged: ${UNSET:-true}")),
    ("compose-privileged", f"{COMPOSE}:3", FAILS,
     service("privileged: $P") | {"environment/.env": "P=true\n"}),
    ("compose-privileged", f"{COMPOSE}:1", FAILS,
     {COMPOSE: "include: [a/b.yaml]", "environment/a/b.yaml": BASE}),
    ("compose-privileged", f"{COMPOSE}:3", FAILS,
     service("extends: {file: b.yaml, service: base}") | {"environment/b.yaml": BASE}),
    ("invalid-task-files", f"{COMPOSE}:1", FAILS, service("volumes: 3")),
    ("invalid-task-files", f"{COMPOSE}:1", FAILS, service("pid: 3")),
    ("mcp-unknown-service", "task.toml:5", FAILS, mcp("http://db:8000/mcp")),
    ("missing-skill-file", "environment/skills/sql/SKILL.md:1", WARNS,
     SKILLS | {"environment/skills/sql/README.md": ""}),
    ("root-agent", "task.toml:1", WARNS, {TOML: OPT_IN.format("root-agent")}),
    ("unpinned-image", f"{DOCKERFILE}:1", WARNS, {TOML: OPT_IN.format("unpinned-image")}),
]
SOUND = [
    {},
    {TOML: 'artifacts = ["/app/[id].js"]\n' + SEPARATE},
    {TOML: SEPARATE, "instruction.md": "Write /logs/artifacts/a."},
    OWN_PROJECT | script("cd /app", "npm ci", ONE),
    OWN_PROJECT | script("cd /tests", "uv run --no-sync pytest", ONE),
    OWN_PROJECT | script("cd /tests", "npm ci", ONE) | {DOCKERFILE: dockerfile("RUN npm ci")},
    # Whether these leave a reward depends on the image or on the flow, which the audit tries.
    script("grade-it"),
    script("python3 /opt/grade.py"),
    script(f"pytest && {ONE}"),
    script("set -e", "./run", BY_STATUS),
    script("set -e", "source /tests/lib.sh", "pytest", BY_STATUS),
    script("set -e", "function f {", "pytest", "}", ONE),
    service("privileged: ${UNSET:-false}", "pid: $FROM_HOST", "ports: !reset []"),
    service("profiles: [debug]", "privileged: true"),
    {"tests/.harborignore": "*.pyc\n"},
    script("set -e", f"if grep -q a b &&\n pytest; then {ONE}; else {ZERO}; fi"),
    script("set -e", "set +e", "pytest", BY_STATUS),
    script("set -e", ZERO, "pytest", ONE),
    script("set -e", f"trap '{ZERO}' ERR", "pytest", ONE),
    script("set -e", "pytest || code=$?", ONE),
    script("set -e", "pytest | tee log", ONE),
    script("set -e", "echo 'Running pytest now'", "check() {", "pytest", "}", ONE),
    script("set -e", "cat > a.sh <<'END'\npytest\npip install x\nEND", ONE),
    script("set -e", "python3 -c '\ngrep = 1\ntest = 2'", ONE),
    script("pip install -e . --index-url x", "curl -s https://example.com/health", ONE),
    script("python3 /tests/grade.py /logs/verifier") | {"tests/grade.py": "out / 'reward.json'"},
    script("set -e", "python3 -c 'import pytest'", "test -f /tests/a.py", ONE),
    script("set -euo pipefail", "set +o pipefail", "pytest | tee log", ONE),
    script("rewardkit /tests"),
    script(f"rewardkit /tests || {ZERO}"),
    script(f"pytest && {ONE} || {ZERO}"),
    script(ZERO, "[ -f a ] || exit 1", f"pytest && {ONE}"),
    script(f"mkdir -p /logs/verifier && {ONE}"),
    script(f"python3 /tests/grade.py || {ZERO}") | {"tests/grade.py": f"open('{REWARD}', 'w')"},
    script(f"python3 - <<END || {ZERO}\nopen('{REWARD}', 'w')\nEND"),
    script(f"R={REWARD}", "grade --out $R || echo 0 > $R"),
    script("cd /logs/verifier", "echo $ok > reward.txt"),
    script("echo $ok > /tmp/reward.txt", "cp /tmp/*.txt /logs/verifier/"),
    script('echo $ok > "${LOGS:-/logs/verifier}/reward.txt"'),
    {DOCKERFILE: dockerfile("RUN pip install -U pip && pip install -r r.txt a[b]==1 >/dev/null")},
    {DOCKERFILE: dockerfile("COPY tests/test_shown.py /app/tests/")},
    {DOCKERFILE: dockerfile("COPY test_shown.py /app"), "tests/test_shown.py": ""}
    | script("pytest /tests/test_hidden.py", BY_STATUS),
    mcp("http://db:8000/mcp") | {COMPOSE: "services:\n  db: {image: x}\n"},
    mcp("http://db/mcp") | service("networks: {default: {aliases: [db]}}"),
    mcp("https://mcp.example.com/"),
    mcp("http://localhost:8000/"),
    service("privileged: false", "volumes: ['data:/d', './a:/a:ro', '${LOGS}:/logs', /cache]"),
    SKILLS | {"environment/skills/sql/SKILL.md": ""},
]
# fmt: on


@pytest.mark.parametrize(("rule", "place", "fatal", "files"), FAULTS)
def test_each_fault_is_found_at_its_line(tmp_path, rule, place, fatal, files):
    assert findings(tmp_path, files) == [(rule, place, fatal)]


def test_a_mount_through_a_link(tmp_path):
    found = findings(
        tmp_path, service("volumes: ['./d:/d:ro']"), symlinks={"environment/d": str(tmp_path)}
    )
    assert found == [("compose-symlink-bind-mount", f"{COMPOSE}:3", FAILS)]


def test_what_defeats_a_network_policy_fails_even_with_host_access(tmp_path):
    files = service("cap_add: [NET_ADMIN]") | {TOML: QUIET + OFFLINE}
    task = Task.load(write(Case("t", "format", "", files), tmp_path))
    (problem,) = [each for each in lint(task, allow_host_access=True) if each.fatal]
    assert "network policy cannot be enforced" in problem.message


def test_a_compose_file_can_take_the_verifier_off_the_network(tmp_path):
    found = findings(tmp_path, service("network_mode: none") | script("apk add jq", ONE))
    assert ("verifier-install-without-network", f"{TEST}:2", FAILS) in found


def test_a_verifier_with_a_network_of_its_own_may_install(tmp_path):
    toml = QUIET + OFFLINE + '[verifier]\nnetwork_mode = "public"'
    found = findings(tmp_path, {TOML: toml} | script("apk add jq", ONE))
    assert found == [("verifier-runtime-install", f"{TEST}:2", WARNS)]


def test_a_script_that_stays_without_its_execute_bit_is_named(tmp_path):
    files = {DOCKERFILE: dockerfile("COPY . ."), "environment/run.sh": "true\n"}
    found = findings(tmp_path, files, modes={"environment/run.sh": 0o644})
    assert found == [("damaged-script", "environment/run.sh:1", WARNS)]


def test_every_rule_has_a_case():
    assert {rule for rule, *_ in FAULTS} | {"compose-symlink-bind-mount"} == RULES


@pytest.mark.parametrize("files", SOUND)
def test_sound_tasks_raise_no_alarm(tmp_path, files):
    assert findings(tmp_path, files) == []


@pytest.mark.parametrize(
    ("dataset", "task", "rules"),
    [
        ('select = ["ALL"]', "", {"root-agent", "shared-verifier", "unpinned-image"}),
        ('select = ["ALL"]', 'ignore = ["root-agent"]', {"shared-verifier", "unpinned-image"}),
        ('ignore = ["root-agent"]', 'select = ["root-agent"]', {"root-agent"}),
        ("", 'ignore = ["shared-verifer"]', {"invalid-task-config", "shared-verifier"}),
    ],
)
def test_the_dataset_chooses_rules_and_then_the_task(tmp_path, dataset, task, rules):
    table = "[metadata.harbor.lint]\n"
    (tmp_path / "dataset.toml").write_text(table + dataset)
    assert {rule for rule, *_ in findings(tmp_path, {TOML: table + task})} == rules


def test_a_manifest_is_read_once_for_all_its_tasks(tmp_path, monkeypatch):
    listed = f'[[tasks]]\nname = "org/{"n" * 1000}"\n' * 1100
    (tmp_path / "dataset.toml").write_text(QUIET + listed)
    sizes, loads = [], tomli.loads
    monkeypatch.setattr(tomli, "loads", lambda text: sizes.append(len(text)) or loads(text))

    for name in "abc":
        assert lint(Task.load(write(Case(name, "format", ""), tmp_path))) == []

    assert len([size for size in sizes if size > limits.TASK_TOML_BYTES]) == 1


@given(st.text("ab \n\\'\"$(){}#;&|<!", max_size=60))
def test_any_script_is_read_with_lines_that_it_has(text):
    for command in parse(text):
        assert command.words
        assert text.splitlines()[command.line - 1].strip()
