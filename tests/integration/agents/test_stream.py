"""`--harbor-stream`."""

import re

import pytest

from cases import FAKE_SECRET, SAY_HELLO, SOLVE, bash
from project import docker

VARIANT = """
[tool.pytest-harbor.agents.mine]
command = '''
echo "key $MY_KEY"; printf %s "${MY_KEY:0:15}"; sleep 1; echo "${MY_KEY:15}"
printf '\\033[2Jcleared\\n%0190d%s\\nno newline' 0 "$MY_KEY"
'''
env = { MY_KEY = "${MY_KEY}" }
"""
AGENT = """
from pytest_harbor import Agent

class Mine(Agent):
    def run(self, instruction, environment, context):
        context.record("Let me\\nlook.", tool="ls", arguments={"path": "/"}, result="app")
"""


def shown(run):
    return re.findall(r"^harbor: \[hello \S+\] (.*)", run.stdout.str(), re.MULTILINE)


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
def test_a_line_shows_while_the_agent_still_runs(project, workers):
    waits = "echo waiting in $HOSTNAME; until [ -e /tmp/go ]; do sleep 0.1; done"
    project.task(files={SOLVE: bash(waits, SAY_HELLO)})
    with project.start("--harbor-agent=oracle", "--harbor-stream", workers) as running:
        line = next(line for line in running.stdout if "waiting in" in line)
        assert line.startswith("harbor: [hello oracle-1] ")
        docker("exec", line.split()[-1], "touch", "/tmp/go")
        assert "1 passed" in running.stdout.read()


def test_a_commands_output_shows_without_secrets_or_escapes(project, monkeypatch):
    monkeypatch.setenv("MY_KEY", FAKE_SECRET)
    project.task()
    project.write("pyproject.toml", VARIANT)
    run = project.run("--harbor-stream", agent="mine")
    assert shown(run) == [
        "key [masked]",
        "[masked]",
        "cleared",
        "0" * 190 + "[masked]",
        "no newline",
    ]


def test_a_python_agents_steps_show_only_when_asked_for(project):
    project.task()
    project.write("mine.py", AGENT)
    run = project.run("--harbor-stream", agent="mine:Mine")
    assert shown(run) == ["Let me look.", '> ls {"path": "/"}', "< app"]
    assert shown(project.run(agent="mine:Mine")) == []
