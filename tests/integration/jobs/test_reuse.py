"""--harbor-reuse and --harbor-regrade."""

import subprocess
import uuid

import pytest

from cases import SAID_HELLO, SOLVE, TEST, TOML, bash, passes_if
from project import docker

VARIANT = """
[tool.pytest-harbor.agents.mine]
agent = "my_agent:Mine"
upload = { word = "/word" }
fingerprint = ["prompts/*"]
"""
AGENT = """
from pytest_harbor import Agent

class Mine(Agent):
    def run(self, instruction, environment, context):
        from helper import COPY

        environment.exec(COPY)
        context.record(tool="cp")
"""


def reused(project):
    return [bool(trial.get("reused")) for trial in project.trials]


def test_scored_trials_are_kept_and_start_no_container(project):
    project.task("fails", {SOLVE: bash(":")})
    project.task("passes")
    project.task("unscored", {TEST: bash(":")})
    project.run()
    project.write("conftest.py", "def pytest_harbor_env_started(task): print('up', task.name)")

    run = project.run(f"--harbor-reuse={project.job}", "--harbor-trials=2", "-s")

    run.assert_outcomes(passed=2, failed=2, errors=2)
    assert reused(project) == [True, False, True, False, False, False]
    assert str(run.stdout).count("up passes") == 1
    assert (project.job / project.trials[2]["folder"] / "verifier/reward.txt").is_file()
    run.stdout.fnmatch_lines(["*2 reused*"])


@pytest.mark.parametrize(
    ("file", "args"),
    [
        (None, []),
        ("tasks/hello/tests/.gitignore", []),
        ("tasks/hello/.shared/linked", []),
        ("word", []),
        ("my_agent.py", []),
        ("helper.py", []),
        ("commands/files.py", []),
        ("prompts/system.md", []),
        (None, ["--harbor-memory=512"]),
    ],
)
def test_any_changed_input_runs_the_trial_again(project, file, args):
    project.task()
    inputs = {
        "pyproject.toml": VARIANT,
        "my_agent.py": AGENT,
        "helper.py": "from commands.files import COPY\n",
        "commands/files.py": "COPY = 'cp /word out.txt'\n",
        "prompts/system.md": "Be brief.\n",
        "word": "hello\n",
    }
    for name, text in inputs.items():
        project.write(name, text)
    project.run(agent="mine").assert_outcomes(passed=1)
    project.write("unrelated.py", "")
    if file:
        project.write(file, inputs.get(file, "") + "# changed\n")

    project.run(f"--harbor-reuse={project.job}", *args, agent="mine").assert_outcomes(passed=1)

    assert reused(project) == [not (file or args)]
    assert project.trials[0]["numbers"]["tool_calls"] == 1


@pytest.mark.parametrize("pattern", ["promts/*", "/etc/*"])
def test_a_fingerprint_that_covers_nothing_is_refused(project, pattern):
    project.task()
    project.write("prompts/system.md", "")
    table = f'agent = "oracle"\nfingerprint = ["{pattern}"]'
    project.write("pyproject.toml", f"[tool.pytest-harbor.agents.mine]\n{table}")

    project.run(agent="mine").stderr.fnmatch_lines(["*fingerprint * matches nothing in *"])


def test_a_reused_trial_takes_the_name_that_its_task_has_now(project):
    project.task("same", folder="tasks/x")
    project.run()
    project.task("same", folder="tasks/y")

    project.run(f"--harbor-reuse={project.job}", "--harbor-trials=2")

    assert reused(project) == [True, False, False, False]
    assert [t["task"] for t in project.trials] == ["tasks/x/same"] * 2 + ["tasks/y/same"] * 2


def test_a_link_out_of_an_earlier_trial_is_not_copied(project):
    project.task()
    project.run()
    for name in ("outside", "agent/outside"):
        (project.trial / name).symlink_to(project.write("private", "text"))

    project.run(f"--harbor-reuse={project.job}")

    assert reused(project) == [True]
    assert not list(project.trial.rglob("outside"))


def test_another_image_or_host_value_runs_the_trial_again(project, monkeypatch):
    base = f"pytest-harbor-test-{uuid.uuid4().hex}"
    project.task("image", {TOML: f'[environment]\ndocker_image = "{base}"'})
    project.task("value", {TOML: '[environment.env]\nMODE = "${CASE_MODE}"'})

    for version in "12":
        text = f"FROM debian:bookworm-slim\nWORKDIR /app\nLABEL version={version}"
        subprocess.run(["docker", "build", "-qt", base, "-"], input=text, text=True, check=True)
        monkeypatch.setenv("CASE_MODE", version)
        earlier = [f"--harbor-reuse={project.job}"] if version == "2" else []
        project.run("--harbor-pass-env=CASE_MODE", *earlier).assert_outcomes(passed=2)

    docker("rmi", base)
    assert reused(project) == [False, False]


def test_a_masked_artifact_is_not_regraded(project, monkeypatch):
    monkeypatch.setenv("CASE_KEY", "hello")
    toml = """
        artifacts = ["/app/out.txt"]
        verifier = { environment_mode = "separate" }
        solution = { env = { KEY = "${CASE_KEY}" } }
    """
    project.task(files={TOML: toml})
    project.run("--harbor-pass-env=CASE_KEY").assert_outcomes(passed=1)

    run = project.pytest(f"--harbor-regrade={project.job}")

    run.assert_outcomes(errors=1)
    run.stdout.fnmatch_lines(["*no true copy of /app/out.txt: secrets were masked"])


def test_regrade_runs_todays_verifier_and_no_agent(project):
    toml = 'artifacts = ["/app/out.txt"]\n[verifier]\nenvironment_mode = "separate"\n'
    project.task("separate", {TOML: toml, TEST: passes_if("false")})
    project.task("uncovered", {TOML: toml})
    project.task("shared")
    project.run("--harbor-agent=nop")
    project.write("tasks/separate/tests/test.sh", passes_if(SAID_HELLO))
    project.write("tasks/separate/solution/solve.sh", bash("exit 1"))
    project.write("tasks/uncovered/task.toml", toml.replace('"]', '", "/app/more"]'))

    run = project.pytest(f"--harbor-regrade={project.job}")

    run.assert_outcomes(passed=1, failed=1, errors=4)
    scores = {t["agent"]: t["score"] for t in project.trials if t["task"] == "separate"}
    assert scores == {"oracle": 1, "nop": 0}
    run.stdout.fnmatch_lines(["*only a separate verifier*", "*did not collect /app/more*"])


@pytest.mark.parametrize("folder", ["tasks/b", "tasks/moved"])
def test_a_task_that_has_lost_its_name_is_unscored_in_a_regrade(project, folder):
    toml = 'artifacts = ["/app/out.txt"]\nverifier.environment_mode = "separate"\n'
    for name in "ab":
        project.task(name, {TOML: f'{toml}task.name = "org/{name}"'})
    project.run()
    (project.path / "tasks/b").rename(project.path / folder)
    project.write(f"{folder}/task.toml", "[task")

    run = project.pytest(f"--harbor-regrade={project.job}", "--harbor-gate=mean>=1")

    run.stdout.fnmatch_lines(["*TaskError in *not valid TOML*", "Gate*: inconclusive"])
