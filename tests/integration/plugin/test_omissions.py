"""No test, task or gate is left out without a word."""

import json
import os
import xml.etree.ElementTree as ET

import pytest

LIST = ("--collect-only", "-q")
TEST = "def test(): assert False\n"
GATE = "[tool.pytest.ini_options]\nharbor_gates = ['mean>=1']\n"
PRINT_IGNORED = """
import json
from pytest_harbor.plugin.shield import ignored_tasks

collect_ignore = ["tasks/dist"]

def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if "removed" not in item.nodeid]

def pytest_collection_finish(session):
    (session.config.rootpath / "ignored.json").write_text(json.dumps(ignored_tasks(session.config)))
"""


def items(run):
    return [line.partition("/task.toml")[0] for line in run.outlines if "::" in line]


def test_a_plain_run_is_as_without_the_plugin(project):
    project.task("real", {"tests/test_outputs.py": TEST, "environment/app/test_app.py": TEST})
    for name in ("config.json", "job.log", "a__abcdefg/trial.log", "a__abcdefg/agent/test_a.py"):
        project.write(f"jobs/killed/{name}", TEST)
    for name in ("task.toml", "worker/task.toml", "batch/config.json", "batch/job.log"):
        project.write(name, "retries = 3")
    project.write("worker/test_worker.py", TEST)
    project.write("batch/test_batch.py", TEST)
    project.write(
        "test_imports.py",
        "import sys\ndef test(): assert 'harbor' not in str([type(f) for f in sys.meta_path])",
    )

    run = project.pytest("-q", "--tb=no")

    run.assert_outcomes(failed=2, passed=1)
    assert "harbor" not in str(run.stdout).lower()


def test_tests_in_a_sealed_folder_are_an_error_unless_ignored(project):
    trap = "open('sprung', 'w')"
    project.task("a", {"checks/test_own.py": trap, "build/test_old.py": trap})
    for name in ("lesson/instruction.md", "lesson/tests/test.sh", "lesson/tests/test_own.py"):
        project.write(name, trap)
    for name in ("config.json", "job.log", "a__abcdefg/trial.log", "test_own.py"):
        project.write(f"out/{name}", trap)

    run = project.pytest()

    run.assert_outcomes(errors=3)
    run.stdout.fnmatch_lines(
        [
            "lesson/tests/test_own.py looks like a test, but is in *lesson, * Harbor task.*",
            "out/test_own.py looks like a test, * Harbor job.*",
            "tasks/a/checks/test_own.py looks like a test, *",
        ]
    )
    assert items(project.run(*LIST, "tasks", "--ignore=tasks/a/checks")) == ["tasks/a"]
    assert not (project.path / "sprung").exists()


def test_a_project_inside_a_task_is_told_so(project):
    folder = project.task()
    project.write(folder / "tools/pytest.ini", "")
    project.write(folder / "tools/test_own.py", TEST)
    os.chdir(folder / "tools")

    run = project.pytest()

    run.assert_outcomes(errors=1)
    run.stdout.fnmatch_lines(["test_own.py looks like a test, but is in *hello, *"])


def test_each_task_is_run_or_named(project):
    ran = ["build/cmake/deep", "build/make", "good", "outer", "venv"]
    named = [
        *(".hidden/a", "by-glob", "by-id", "by-path/a", "dist/a", "linked", "node_modules/a/b"),
        *("outer/inner", "removed", "x.egg/a/b/c"),
    ]
    for place in sorted({*ran, *named, "by-keyword"} - {"linked"}):
        project.task(os.path.basename(place), folder=f"tasks/{os.path.dirname(place)}")
    project.task("elsewhere", folder=".drafts")
    project.write("tasks/build/test_generated.py", TEST)
    (project.path / "tasks/linked").symlink_to("../submodule/linked")
    project.write("conftest.py", PRINT_IGNORED)
    skips = ("--ignore=tasks/by-path", "--ignore-glob=*-glob", "--deselect=tasks/by-id")

    run = project.run(*LIST, "tasks", *skips, "-k", "not by-keyword")

    assert sorted(items(run)) == [f"tasks/{place}" for place in ran]
    ignored = json.loads((project.path / "ignored.json").read_text())
    assert ignored == [f"tasks/{place}" for place in named]


def test_a_misspelt_testpath_and_a_link_saved_as_text_are_named(project):
    project.task("good")
    project.task("lost", folder="more")
    project.write("tasks/lost", "../more/lost")
    project.write("conftest.py", PRINT_IGNORED)

    run = project.run(*LIST, "-o", "testpaths=task? mroe")

    assert items(run) == ["tasks/good"]
    assert json.loads((project.path / "ignored.json").read_text()) == ["mroe", "tasks/lost"]


def test_what_a_job_files_dataset_passes_over_is_named(project):
    project.task("good")
    project.task("a", folder="tasks/.hidden")
    (project.path / "tasks/broken").symlink_to("../gone")
    project.write("job.yaml", "datasets: [{path: tasks}]")
    project.write("conftest.py", PRINT_IGNORED)

    run = project.run(*LIST, "--harbor-config=job.yaml")

    assert items(run) == ["tasks/good"]
    ignored = json.loads((project.path / "ignored.json").read_text())
    assert ignored == ["tasks/.hidden/a", "tasks/broken"]


def test_a_root_that_looks_like_a_task_hides_no_test(project):
    for name in ("instruction.md", "environment/Dockerfile", "tests/test.sh", "tests/test_a.py"):
        project.write(name, TEST)

    project.pytest().stdout.fnmatch_lines(["tests/test_a.py looks like a test, *"])


def test_a_folder_name_is_no_workflow_command(project):
    project.task("a\n::error::##[b")

    assert items(project.run(*LIST)) == ["tasks/a%0A%3A:error%3A:%23#[b"]


@pytest.mark.parametrize("workers", ["0", "2"])
def test_a_name_that_is_not_utf8_harms_no_other_task(project, workers):
    project.task("good")
    try:
        project.task(os.fsdecode(b"caf\xe9"))
    except OSError:
        pytest.skip("this file system takes only UTF-8 names")
    project.task("inside", folder=os.fsdecode(b"tasks/cat\xe9gorie"))

    run = project.run("-n", workers, "--junitxml=junit.xml")

    assert run.ret == pytest.ExitCode.TESTS_FAILED
    scores = {trial["node_id"].split("/")[1]: trial.get("score") for trial in project.trials}
    assert (scores["good"], scores["caf%E9"]) == (1, None)
    assert sorted(trial["status"] for trial in project.trials) == ["error", "error", "passed"]
    assert len(list(ET.parse(project.path / "junit.xml").iter("testcase"))) == 3
    assert "tasks/caf%E9/" in (project.path / ".pytest_cache/v/cache/lastfailed").read_text()


def test_an_argument_that_xdist_cannot_send_is_refused(project):
    run = project.run("-n2", os.fsdecode(b"tasks/caf\xe9"))

    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stderr.fnmatch_lines(["*tasks/caf* is not UTF-8, so -n cannot pass it on*"])


@pytest.mark.parametrize(
    ("other", "text", "path"),
    [
        ("pytest.ini", "", "tasks"),
        ("tasks/tox.ini", "[pytest]", "tasks"),
        ("tasks/hello/setup.cfg", "[tool:pytest]\nharbor_gates = mean>=0", "tasks/hello"),
    ],
)
def test_a_file_that_displaces_the_gate_is_refused(project, other, text, path):
    project.task()
    project.write("pyproject.toml", GATE)
    project.write(other, text)

    run = project.run(*LIST, path)

    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stderr.fnmatch_lines([f"*pyproject.toml sets harbor_gates, *pytest reads *{other}.*"])


def test_a_second_file_is_allowed_where_no_gate_is_lost_by_accident(project):
    project.task(folder="evals")
    project.write("pyproject.toml", GATE)
    project.write("evals/pyproject.toml", GATE)

    run = project.run(*LIST)

    assert run.ret == pytest.ExitCode.INTERRUPTED
    run.stdout.fnmatch_lines(["*evals/pyproject.toml sets harbor_gates, *"])
    assert project.run(*LIST, "-cpyproject.toml", "evals").ret == 0
    assert project.run(*LIST, "--harbor-no-gates", "evals").ret == 0
    os.chdir("evals")
    assert project.run(*LIST).ret == 0


@pytest.mark.parametrize(
    ("args", "addopts", "message"),
    [
        (["--harbor", "-oharbour_gates=mean>=1"], "-pno:warnings", "*-o: there is no setting*"),
        (["-oharbor_fail_under=1"], "", "*a gate needs trials*"),
        ([], "--harbor-gate=mean>=1", "*a gate needs trials*"),
        (["@args.txt"], "", "*a gate needs trials*"),
        (["--harbor"], "--harbor-no-gates", "*works only on the command line*"),
        (["--harbor", "-oharbor_no_gates=1"], "", "*works only on the command line*"),
        (["--harbor", "--harbor-score-range=1..0"], "", "*takes LOW..HIGH*"),
        (
            ["--harbor", "--harbor-no-gates", "--harbor-shard=1/2", "--harbor-fail-under=1"],
            "",
            "*a gate cannot judge one shard*",
        ),
    ],
)
def test_a_gate_from_outside_the_file_is_not_lost(project, monkeypatch, args, addopts, message):
    if "@args.txt" in args and pytest.version_tuple < (8, 2):
        pytest.skip("pytest reads arguments from a file since 8.2")
    project.write("args.txt", "--harbor-baseline=agent:nop")
    monkeypatch.setenv("PYTEST_ADDOPTS", addopts)

    run = project.pytest(*args)

    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stderr.fnmatch_lines([message])


def test_no_gates_lifts_the_configured_ones(project):
    project.task()
    project.write("pyproject.toml", GATE + "harbor_fail_under = 1\nharbor_baseline = 'absent'")

    assert items(project.run(*LIST, "--harbor-shard=1/1", "--harbor-no-gates")) == ["tasks/hello"]
