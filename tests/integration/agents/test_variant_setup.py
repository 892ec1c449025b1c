"""A variant's `setup`, as a layer on the real engine's images."""

import uuid

from cases import COMPOSE, DOCKERFILE, IMAGE, TEST, TOML

REWARD = "#!/bin/bash\n{}\necho $((1 - $?)) > /logs/verifier/reward.txt\n"
AS_A_USER = (
    f"FROM {IMAGE}\nRUN useradd worker && install -d -o worker /app\nUSER worker\nWORKDIR /app"
)


def variant(project, setup):
    command = "cp /installed /logs/agent; whoami > /logs/agent/user; echo hello > /app/out.txt"
    table = f"setup = '''\n# {uuid.uuid4()}\n{setup}'''\ncommand = '{command}'"
    project.write("pyproject.toml", f"[tool.pytest-harbor.agents.mine]\n{table}")


def test_it_runs_once_for_each_image_and_only_for_the_agents_container(project):
    project.task("offline", {TOML: '[environment]\nnetwork_mode = "no-network"\n'})
    project.task("user", {DOCKERFILE: AS_A_USER})
    project.task(
        "compose",
        {
            COMPOSE: "services: {other: {image: pytest-harbor-main, command: sleep 99}}",
            TOML: '[[artifacts]]\nsource = "/installed"\nservice = "other"\n',
        },
    )
    separate = '[verifier]\nenvironment_mode = "separate"\n'
    project.task("separate", {TOML: separate, TEST: REWARD.format("[ ! -e /installed ]")})
    variant(project, 'echo "$(whoami) $RANDOM$RANDOM" \\\n > /installed')

    run = project.run("tasks", "--harbor-trials=2", "-n2", agent="mine")

    run.assert_outcomes(passed=8)
    made = {path.read_text() for path in project.job.glob("*/agent/installed")}
    assert len(made) == 2
    assert all(each.startswith("root ") for each in made)
    assert {path.read_text() for path in project.job.glob("user*/agent/user")} == {"worker\n"}
    assert not list(project.job.glob("compose*/artifacts/**/installed"))


def test_a_failure_shows_its_output_and_is_not_scored(project):
    project.task()
    variant(project, "echo cannot $((6 * 7)); false\necho going on")

    run = project.run("tasks", "--harbor-trials=2", agent="mine")

    run.assert_outcomes(errors=2)
    run.stdout.fnmatch_lines(["*building the agent's `setup` failed:", "*cannot 42*"])
