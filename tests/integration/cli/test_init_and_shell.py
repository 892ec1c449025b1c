import json
import os
import pty
import shlex
import subprocess
import sys

import pytest

from cases import COMPOSE, DOCKERFILE, IMAGE, TOML, dockerfile
from project import docker

SHELL = [sys.executable, "-c", "from pytest_harbor.cli import main; main()", "shell"]


@pytest.mark.parametrize("options", [[], ["--steps=2"], ["--separate-verifier", "--steps=2"]])
def test_a_new_task_is_sound(project, options):
    assert project.cli("init", "tasks/new", *options).ret == 0

    project.pytest("--harbor-lint").assert_outcomes(passed=1, warnings=0)
    project.run("--harbor-agent=nop")

    assert {(t["agent"], t["score"]) for t in project.trials} == {("oracle", 1), ("nop", 0)}
    for trial in project.trials:
        report = json.loads(min((project.job / trial["folder"]).rglob("ctrf.json")).read_text())
        (test,) = report["results"]["tests"]
        assert (test["name"], test["status"]) == ("test_outputs.test_greeting", trial["status"])


def test_init_never_overwrites(project):
    mine = project.write("task/instruction.md", "mine")

    run = project.cli("init", "task")

    assert run.ret == 4
    assert "never overwritten" in run.stderr.str()
    assert (list(mine.parent.iterdir()), mine.read_text()) == ([mine], "mine")


@pytest.mark.parametrize("name", ["a[1]", "a::b"])
def test_init_refuses_a_name_that_pytest_cannot_be_given(project, name):
    run = project.cli("init", name)

    assert (run.ret, (project.path / name).exists()) == (4, False)
    assert "choose a name without them" in run.stderr.str()


@pytest.mark.parametrize("name", ["my task", "-a", "@a"])
def test_init_prints_a_command_that_works(project, name):
    printed = project.cli("init", "--", name).outlines
    (command,) = [shlex.split(line) for line in printed if "--harbor-lint" in line]

    project.pytest(*command[1:]).assert_outcomes(passed=1)


def piped(task, script, *options):
    return subprocess.run(
        [*SHELL, task, *options], input=script, capture_output=True, text=True, timeout=240
    )


def test_the_shell_can_solve_and_verify_and_is_then_removed(project):
    script = "/solution/solve.sh; /tests/test.sh; cat /logs/verifier/reward.txt; hostname; exit 7"

    done = piped(project.task(), script, "--with-tests", "--with-solution")

    reward, container = done.stdout.split()
    assert (done.returncode, reward) == (7, "1")
    assert not docker("ps", "-aq", f"--filter=id={container}")


def test_the_shell_sees_what_the_agent_sees(project):
    task = project.task(
        files={
            TOML: '[agent]\nuser = "nobody"\n',
            DOCKERFILE: dockerfile(),
            COMPOSE: f"services:\n  db:\n    image: {IMAGE}\n    command: sleep infinity\n",
        }
    )
    done = piped(task, "whoami; pwd; getent hosts db >/dev/null && echo db; ls -d /tests /solution")
    assert done.stdout.split() == ["nobody", "/app", "db"]


def test_the_shell_is_a_terminal(project):
    ours, theirs = pty.openpty()
    with subprocess.Popen([*SHELL, project.task()], stdin=theirs, stdout=theirs) as shell:
        os.close(theirs)
        seen = b""
        while b"/app#" not in seen:
            seen += os.read(ours, 1024)
        os.write(ours, b"[[ -t 0 && $- == *i* ]] && exit 5 || exit 1\n")
        assert shell.wait(120) == 5
    os.close(ours)


def test_the_shell_names_the_users_that_exist(project):
    done = piped(project.task(), "", "--user=nobody-such")
    assert done.returncode == 4
    assert "no user 'nobody-such'; give --user a number, or one of: root, " in done.stderr
    assert piped(project.path / "tasks/hello", "id -u", "--user=4321:5").stdout == "4321\n"


def test_the_shell_takes_a_step_or_names_those_that_exist(project):
    project.cli("init", "two", "--steps=2")
    assert "it has: step-1, step-2" in piped("two", "", "--step=nosuch").stderr
    assert (
        "step-2.txt" in piped("two", "cat /solution/*", "--step=step-2", "--with-solution").stdout
    )
    assert "leave out --step" in piped(project.task(), "", "--step=nosuch").stderr


def test_the_shell_refuses_what_is_no_task(project):
    done = piped(project.path, "")
    assert (done.returncode, "is not a task" in done.stderr) == (4, True)
