"""A program that an agent brings: fetched once, mounted read-only, and pruned."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from cases import COMPOSE, DOCKERFILE, IMAGE, SAY_HELLO, TOML, dockerfile
from project import docker
from pytest_harbor.agents import npm
from pytest_harbor.context import HostVariables, RunContext
from pytest_harbor.settings import Settings

AGENT = """
from pytest_harbor import Agent
from pytest_harbor.environments.tools import Tool

def fetch(build, scratch):
    with open("fetched.txt", "a") as log:
        print(build, file=log)
    (scratch / "top").mkdir()
    (scratch / "top/solve").write_text("{solution}")
    (scratch / "top/solve").chmod(0o700)
    return scratch / "top"

class Mine(Agent):
    tools = (Tool("{name}", lambda processor, libc: libc, fetch),)

    def setup(self, environment, context):
        self.folder = environment.install(*self.tools)

    def run(self, instruction, environment, context):
        environment.exec(f"rm {{self.folder}}/solve; {{self.folder}}/solve")
"""


@pytest.fixture
def volume(project):
    name = f"test-{uuid.uuid4().hex[:8]}"
    project.write("mine.py", AGENT.format(name=name, solution=SAY_HELLO))
    yield f"pytest-harbor-tool-{name}"
    docker("volume", "rm", "--force", f"pytest-harbor-tool-{name}")


def test_it_is_fetched_once_and_no_task_or_agent_can_change_it(project, volume):
    folder = f"/installed-agent/{volume.removeprefix('pytest-harbor-tool-')}/glibc"
    planted = dockerfile(f"RUN mkdir -p {folder} && cp /bin/true {folder}/solve")
    project.task("a-planted", files={DOCKERFILE: planted})
    project.task("b-composed", files={COMPOSE: "services: {main: {}}\n"})
    project.run("--harbor-trials=2", "-n2", agent="mine:Mine").assert_outcomes(passed=4)
    assert (project.path / "fetched.txt").read_text() == "glibc\n"
    assert volume in docker("volume", "ls")


def test_prune_removes_it_once_it_is_stale(project, monkeypatch, volume):
    # With a cache of its own, `prune` leaves all that other runs made.
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.path / "cache"))
    image = f'[environment]\ndocker_image = "{IMAGE}"\nworkdir = "/app"\n'
    project.task(files={DOCKERFILE: None, TOML: image})
    project.run(agent="mine:Mine").assert_outcomes(passed=1)
    assert project.cli("prune").ret == 0
    assert volume in docker("volume", "ls")
    assert volume in project.cli("prune", "--older-than=0").stdout.str()
    assert volume not in docker("volume", "ls")
    assert not list(project.path.glob("cache/pytest-harbor/tools/*"))


def test_a_release_during_a_job_does_not_change_its_version(tmp_path, monkeypatch):
    program = tmp_path / "npm"
    program.write_text('#!/bin/sh\necho >> asked\necho "\\"1.0.$(($(wc -l < asked)))\\""\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def version(job_id):
        host = RunContext(Settings(tmp_path), HostVariables([]), job_id, print)
        return npm.resolve("package", "latest", "tool", host)

    with ThreadPoolExecutor() as workers:
        assert list(workers.map(version, ["first"] * 3)) == ["1.0.1"] * 3
    assert version("second") == "1.0.2"
