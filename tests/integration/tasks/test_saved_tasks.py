"""Tasks that are linked, zipped or checked out on Windows, in real containers."""

import os

from cases import DOCKERFILE, HELLO, SOLVE, TEST, TOML, bash, dockerfile, passes_if
from pytest_harbor.paths import remove_tree


def link(task, name, target):
    remove_tree(task / name)
    (task / name).symlink_to(target)


def outcomes(project):
    return {trial["task"]: trial["status"] for trial in project.trials}


def test_saved_tasks_run_or_are_refused_and_none_is_a_miss(project):
    windows = {name: "\ufeff" + text.replace("\n", "\r\n") for name, text in HELLO.items()}
    zipped = dict.fromkeys(windows, 0o600)
    project.task("windows (1)", windows, modes=zipped)
    project.task("expected-output", windows | {"tests/expected.txt": "hello\r\n"}, modes=zipped)
    fixture = {
        "tests/sample.sh": "#!/bin/sh\r\n",
        TEST: passes_if("[ $(wc -c < /tests/sample.sh) = 11 ]", "[ ! -x /tests/sample.sh ]"),
    }
    project.task("fixture", fixture, modes=dict.fromkeys(fixture, 0o644))
    project.task("near-name", {SOLVE: None, "solution/Solve.sh": HELLO[SOLVE]})
    project.task("latin-1", folder=os.fsdecode(b"tasks/caf\xe9"))
    folders = project.task("linked-folders")
    for name in ("environment", "tests", "solution"):
        link(folders, name, f"../windows (1)/{name}")
    files = project.task("linked-files")
    for name in HELLO:
        link(files, name, project.path / "tasks/windows (1)" / name)

    run = project.run("tasks", "-pno:cacheprovider")

    assert outcomes(project) == {
        **dict.fromkeys(["windows (1)", "fixture", "linked-folders", "linked-files"], "passed"),
        **dict.fromkeys(["expected-output", "near-name", "latin-1"], "error"),
    }
    run.stdout.fnmatch_lines(["*expected.txt has CRLF line endings*"])
    (log,) = project.job.glob("fixture__*/trial.log")
    assert "tests/test.sh: made it executable" in log.read_text()


def test_a_script_that_the_agent_must_mend_arrives_as_it_is(project):
    files = {
        DOCKERFILE: dockerfile("COPY run.sh .", 'CMD ["/app/run.sh"]'),
        "environment/run.sh": "#!/bin/sh\r\necho up\r\n",
        SOLVE: bash(r"sed -i 's/\r//' run.sh; chmod +x run.sh"),
        TEST: passes_if("/app/run.sh"),
    }
    project.task(files=files, modes={"environment/run.sh": 0o644})

    project.run("--harbor-agent=nop")

    assert {each["agent"]: each["score"] for each in project.trials} == {"oracle": 1, "nop": 0}


def test_a_linked_compose_environment_gets_its_own_copy_of_a_linked_mount(project):
    shared = project.write("shared/data/word", "hello\n").parent
    compose = "services: {main: {volumes: ['./data:/data']}}"
    solve = bash("cp /data/word out.txt; echo changed > /data/word")
    first = project.task("first", {"environment/docker-compose.yaml": compose})
    link(first, "environment/data", "../../../shared/data")
    link(project.task("second", {SOLVE: solve, TOML: ""}), "environment", "../first/environment")

    project.run("tasks/second").assert_outcomes(passed=1)

    assert (shared / "word").read_text() == "hello\n"
