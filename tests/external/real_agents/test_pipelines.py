"""The manual's commands that call Claude Code, typed as they stand."""

import re
import shutil

import pytest
import yaml
from agent_project import CLAUDE, shell

from manual import ROOT, blocks, type_in


@pytest.fixture(autouse=True)
def _task(project, agents):
    task = shutil.copytree(ROOT / "example_tasks/hello-world", project.path / "tasks/hello-world")
    with open(task / "instruction.md", "a", encoding="utf-8") as instruction:
        instruction.write(shell("echo 'Hello, world!' > /app/hello.txt"))
    pinned = f'agent = "{CLAUDE}"\nversion = "{CLAUDE.version}"\n'
    project.write("pyproject.toml", f"[tool.pytest-harbor.agents.{CLAUDE}]\n{pinned}")
    agents.connect(CLAUDE)


def github():
    """The commands that check the tasks and that gate the agent, and a pull request's options."""
    text = blocks("docs/ci.md", "yaml")[0]
    steps = [step for job in yaml.safe_load(text)["jobs"].values() for step in job["steps"]]
    oracle, agent = (step["run"] for step in steps if step.get("run", "").startswith("pytest "))
    return oracle, agent, re.search(r'PYTEST_ADDOPTS=(.*?)"', text)[1]


def gitlab():
    text = blocks("docs/ci.md", "yaml")[1]
    oracle, agent = (yaml.safe_load(text)[job]["script"][-1] for job in ("oracle", "agent"))
    return oracle, agent, re.search(r'PYTEST_ADDOPTS="(.*?)"', text)[1]


@pytest.mark.parametrize("pipeline", [github, gitlab])
def test_a_pipeline_passes_on_main_and_fails_a_change_that_breaks_the_agent(
    project, monkeypatch, pipeline
):
    shutil.copytree(project.path / "tasks/hello-world", project.path / "tasks/again")
    oracle, agent, of_a_change = pipeline()
    assert type_in(project, f"{oracle}\n{agent}").ret == 0
    baseline = re.search(r"--harbor-baseline=(\S+)", of_a_change)[1]
    project.write(baseline, (project.path / "jobs/agent/summary.json").read_text("utf-8"))

    shutil.rmtree(project.path / "jobs")
    for instruction in project.path.glob("tasks/*/instruction.md"):
        instruction.write_text("Do nothing.")
    monkeypatch.setenv("PYTEST_ADDOPTS", of_a_change)
    change = type_in(project, agent)

    assert change.ret == 1
    change.stdout.fnmatch_lines(["Gate no-regression: failed"])
    assert "no-regression" in (project.path / "junit.xml").read_text("utf-8")


@pytest.mark.parametrize(("page", "block"), [("README.md", 1), ("docs/from-harbor.md", 0)])
def test_a_first_run(project, page, block):
    command = re.sub(r"^harbor run .*", "", blocks(page, "sh")[block])

    assert type_in(project, command).ret == 0
    assert [trial["status"] for trial in project.trials] == ["passed"] * 3
