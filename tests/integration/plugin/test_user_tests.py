"""The marker, fixtures, hooks and variants, inside an ordinary test suite."""

import json

import pytest

from cases import FAKE_SECRET, SOLVE, TEST, TOML, bash
from project import PYTEST

TRAJECTORY = {
    "agent": {"name": "mine", "version": "1"},
    "steps": [
        {
            "step_id": 1,
            "source": "agent",
            "message": "",
            "tool_calls": [
                {"tool_call_id": "1", "function_name": "Skill", "arguments": {"skill": "sql"}}
            ],
        }
    ],
    "final_metrics": {"total_cost_usd": 0.5},
}


@pytest.fixture
def variant(project, monkeypatch):
    monkeypatch.setenv("MY_KEY", "made-up-key")
    project.task()
    project.write("skills/sql/SKILL.md", "Use SQL.")
    project.write(
        "agent.sh",
        bash(
            "cat > /app/told; echo $HARBOR_MODEL $KEY; ls $HARBOR_SKILLS_DIR/*",
            f"echo '{json.dumps(TRAJECTORY)}' > /logs/agent/trajectory.json",
            "echo hello > out.txt; exit 3",
        ),
    )
    project.write(
        "pyproject.toml",
        """
        [tool.pytest-harbor.agents.mine]
        command = "my-agent"
        model = "acme/small"
        upload = { "agent.sh" = "/usr/local/bin/my-agent" }
        env = { KEY = "${MY_KEY}" }
        skills = ["skills/sql"]
        extra_instruction = "Be brief."

        [tool.pytest-harbor.agents.absent]
        command = "not-installed"

        [tool.pytest-harbor.agents.misspelt]
        command = "true"
        skill = []
        """,
    )


def test_a_marked_test_with_a_command_agent(project, variant):
    project.write(
        "test_own.py",
        """
import pytest

@pytest.mark.harbor("tasks/hello", agents=["mine"], trials=2)
def test_result(harbor_result, harbor_env, harbor_task, harbor_agent):
    assert harbor_result.passed and "exited with code 3" in harbor_result.error
    assert harbor_result.trajectory.skills_used == ["sql"]
    assert harbor_result.metrics["cost"] == 0.5
    assert (harbor_task.name, harbor_agent.model) == ("hello", "acme/small")
    said = (harbor_result.folder / "agent/command.txt").read_text()
    assert said == "acme/small [masked]\\nSKILL.md\\n"
    assert harbor_result.env.exec("cat told").stdout.endswith("out.txt.\\n\\n\\nBe brief.")
    assert harbor_env.exec("cat told").return_code == 1

@pytest.mark.harbor("tasks/hello", agents=["mine", "nop"], instruction="-Why?", verify=False)
def test_probe(harbor_result):
    assert harbor_result.score is None
    assert harbor_result.env.exec("ls /tests").return_code

def test_ordinary():
    pass
""",
    )

    run = project.pytest("--harbor", "--strict-markers", "-v")
    run.assert_outcomes(passed=5)
    run.stdout.fnmatch_lines(["*test_result?mine-2? PASSED*", "*test_probe?nop-1? PASSED*"])
    assert (run.ret, project.trials) == (0, [])

    only_nop = project.run("test_own.py", agent="nop")
    only_nop.assert_outcomes(passed=2, skipped=1)
    assert only_nop.ret == 0


def test_a_misspelt_agent_in_a_marker_is_no_skip(project, variant):
    project.write(
        "test_own.py",
        "import pytest\n"
        "@pytest.mark.harbor('tasks/hello', agents=['mien'])\n"
        "def test(harbor_result): pass",
    )

    run = project.run("test_own.py", agent="mine")

    run.assert_outcomes(errors=1)
    run.stdout.fnmatch_lines(["*test_own.py::test: there is no agent 'mien'*Did you mean mine?*"])


def test_faulty_variants(project, variant):
    project.run(agent="absent").stdout.fnmatch_lines(["*not-installed: command not found"])
    assert project.trials[0]["status"] == "error"

    project.run(agent="misspelt").stderr.fnmatch_lines(
        ["*agents.misspelt? has an unknown key*skill*"]
    )


def test_hooks_and_an_overridden_factory(project):
    project.task(files={SOLVE: bash("cat /first /second > out.txt")})
    project.write(
        "conftest.py",
        """
import pytest

@pytest.fixture
def harbor_env_factory(harbor_env_factory):
    def start(*args):
        env = harbor_env_factory(*args)
        env.exec("printf hel > /first")
        return env
    return start

def pytest_harbor_env_started(env, task):
    env.exec("echo lo > /second")

def pytest_harbor_metrics(result):
    return {"length": len(result.env.exec("cat out.txt").stdout)}

def pytest_harbor_job_finished(summary):
    with open("finished", "a") as file:
        print([trial.numbers["length"] for trial in summary.trials], file=file)
""",
    )

    run = project.run("-n", "2", "--harbor-trials=2", "--harbor-gate=mean(length)<=6")

    assert run.ret == 0
    assert (project.path / "finished").read_text() == "[6.0, 6.0]\n"


def test_a_python_agent_is_cut_off_at_its_timeout_and_its_bugs_fail_the_run(project):
    project.write(
        "mine.py",
        """
import time
from pytest_harbor import Agent

class Mine(Agent):
    def run(self, instruction, environment, context):
        if context.task.name == "bug":
            raise KeyError("my bug")
        while environment.exec("[ -e /tests ]").return_code:
            time.sleep(0.1)
        environment.exec("echo hello > out.txt")
""",
    )
    project.task("bug")
    slow_test = bash("sleep 1; grep -sc hello out.txt || echo 0") + "\n"
    project.task(
        "late",
        {TOML: "[agent]\ntimeout_sec = 1", TEST: f"({slow_test}) > /logs/verifier/reward.txt"},
    )

    run = project.run("--harbor-gate=mean>=0", agent="mine:Mine")

    run.assert_outcomes(passed=1, xfailed=1, errors=1)
    assert [(t["error"], t.get("score")) for t in project.trials] == [
        ("KeyError", None),
        ("AgentTimeoutError", 0),
    ]


def test_other_plugins_do_not_cut_across_trials(project):
    project.task(files={SOLVE: bash("sleep 1.5")})
    project.write(
        "test_own.py",
        "import pytest\n@pytest.mark.harbor('tasks/hello')\n"
        "def test(harbor_result): assert harbor_result.passed",
    )
    others = ["--timeout=1", "--reruns=2", "--cov=.", "--randomly-seed=1", "-n", "2"]

    run = project.pytester.run(*PYTEST, "--harbor-agent=oracle", *others)

    assert run.parseoutcomes()["failed"] == 2
    run.stdout.no_fnmatch_line("*Timeout (*")
    assert (project.job / "job.log").read_text().count(" start ") == 2


def test_secrets_are_masked_in_a_log_file(project, monkeypatch):
    monkeypatch.setenv("CASE_KEY", FAKE_SECRET)
    project.task()
    table = 'agent = "chatty:Chatty"\nenv = { KEY = "${CASE_KEY}" }'
    project.write("pyproject.toml", f"[tool.pytest-harbor.agents.mine]\n{table}")
    project.write(
        "chatty.py",
        """
import logging
from pytest_harbor import Agent

class Chatty(Agent):
    def run(self, instruction, environment, context):
        try:
            raise ValueError(self.config.env["KEY"])
        except ValueError as error:
            logging.exception("sent %s", error)
""",
    )

    project.run("--log-file=log.txt", agent="mine")

    log = (project.path / "log.txt").read_text()
    assert "sent [masked]" in log
    assert "ValueError: [masked]" in log
    assert FAKE_SECRET not in log


def test_two_markers_on_one_test_are_refused(project):
    marker = "@pytest.mark.harbor('tasks/{}')\n".format
    project.write(
        "test_own.py", f"import pytest\n{marker('a')}{marker('b')}def test(harbor_env): 0"
    )

    project.pytest("--harbor").stdout.fnmatch_lines(["*has two harbor markers*"])
