"""Which items there are. None of this needs an engine."""

import os

import pytest

from cases import TOML


@pytest.fixture(autouse=True)
def no_engine(monkeypatch, tmp_path):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")


def collected(project, *args):
    run = project.run("--collect-only", "-q", *args)
    return [line for line in run.outlines if "::" in line]


def test_one_item_for_each_task_agent_and_trial(project):
    project.task("a")
    project.task("b", folder="tasks/nested/deeper")

    assert collected(project, "tasks", "--harbor-agent=nop", "--harbor-trials=2") == [
        f"tasks/{task}/task.toml::{slot}"
        for task in ("a", "nested/deeper/b")
        for slot in ("oracle-1", "oracle-2", "nop-1", "nop-2")
    ]
    assert not (project.path / "jobs").exists()


@pytest.mark.parametrize(
    ("args", "expected"),
    [
        (["tasks/a"], ["a"]),
        (["tasks/a/task.toml"], ["a"]),
        (["tasks/build/task.toml::oracle-1"], ["build"]),
        (["tasks", "tasks/a"], ["a", "build", "c"]),
        (["-k", "sqlite"], ["c"]),
        (["-k", "tricky and databases"], ["c"]),
        (["-m", "not harbor"], []),
        (["--ignore=tasks/build"], ["a", "c"]),
        (["--harbor-limit=2"], ["a", "build"]),
        (["--harbor-limit=1", "-k", "sqlite"], ["c"]),
    ],
)
def test_selection(project, args, expected):
    project.task("a")
    project.task("build")
    project.task(
        "c", {TOML: '[metadata]\ntags=["sqlite"]\ncategory="databases"\ndifficulty="tricky"'}
    )

    assert sorted(item.split("/")[1] for item in collected(project, *args)) == expected


def test_a_category_named_build_is_not_skipped(project):
    project.task("cmake", folder="tasks/build")

    assert collected(project) == ["tasks/build/cmake/task.toml::oracle-1"]


def test_tasks_outside_the_rootdir_get_ids_of_their_own(project, tmp_path):
    project.write("pytest.ini", "[pytest]")
    paths = [project.task(name, folder=tmp_path) for name in ("a", "b")]

    assert len(set(collected(project, "-c", "pytest.ini", *paths))) == 2


def test_shards_hold_each_trial_once(project):
    for name in "abc":
        project.task(name)
    everything = collected(project, "--harbor-trials=3")

    shards = [collected(project, "--harbor-trials=3", f"--harbor-shard={n}/2") for n in (1, 2)]

    assert sorted(shards[0] + shards[1]) == everything
    assert [len(shard) for shard in shards] == [5, 4]


def test_a_plain_run_shows_and_spends_nothing(project):
    project.task()
    project.write("pytest.ini", "[pytest]\nharbor_agents = oracle\nharbor_gates = mean>=1")
    project.write(
        "test_own.py",
        "import sys, pytest\n"
        "def test_light(): assert not {'pydantic', 'docker'} & set(sys.modules)\n"
        "@pytest.mark.harbor('tasks/hello')\n"
        "def test_marked(harbor_result): assert False\n",
    )

    run = project.pytest("--strict-markers", "-q")

    run.assert_outcomes(passed=1, skipped=1)
    assert "harbor" not in str(run.stdout).lower()
    assert not (project.path / "jobs").exists()


def test_the_configuration_file_applies_unless_an_option_is_given(project):
    project.task()
    project.write(
        "pyproject.toml", '[tool.pytest.ini_options]\nharbor_agents = ["nop"]\nharbor_trials = 2'
    )

    run = project.pytest("--harbor", "--collect-only", "-q")

    assert run.outlines[:3] == [f"tasks/hello/task.toml::nop-{n}" for n in (1, 2)] + [""]
    assert collected(project, "--harbor-trials=1") == ["tasks/hello/task.toml::oracle-1"]


@pytest.mark.parametrize("workers", ["0", "2"])
def test_no_engine_is_one_error_before_any_trial(project, workers):
    project.task()

    run = project.run("--harbor-trials=3", "-n", workers)

    assert run.ret == pytest.ExitCode.USAGE_ERROR
    assert f"{run.stdout}{run.stderr}".count("no Docker engine answers at DOCKER_HOST=") == 1
    assert not (project.path / "jobs").exists()


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--harbor-agent=orcale"], "*no agent 'orcale'*Did you mean oracle?*"),
        (["--harbor-agent=absent:Agent"], "*cannot be imported*"),
        (["--harbor-trials=0"], "*--harbor-trials takes N, a whole number from 1, not '0'"),
        (["--harbor-memory=2G"], "*--harbor-memory takes MB, a whole number from 0, not '2G'"),
        (["-oharbor_cpus=-1"], "*harbor_cpus takes N, a number from 0, not *"),
        (["tasks/hello/tests"], "*opens no file in a task or job folder. Name the task's folder"),
        (["--harbor-threshold=nan"], "*--harbor-threshold takes X*"),
        (["--harbor-env=dokcer"], "*not a provider. Choose docker*"),
        (["--harbor-job-name=../up"], "*plain name*"),
        (["--harbor-reuse=nowhere"], "*must be a job folder*"),
        (["--harbor-baseline", "tasks"], "*write --harbor-baseline=tasks, with an equals sign*"),
        (["-n2", "--dist=each"], "*every trial on every worker*"),
        (["--harbor-shard=3/2"], "*--harbor-shard takes I/N*"),
        (["--harbor-shard=1/2", "--harbor-fail-under=1"], "*a gate cannot judge one shard*"),
    ],
)
def test_usage_errors(project, args, message):
    project.task()

    run = project.run(*args)

    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stderr.fnmatch_lines([message])
    assert not (project.path / "jobs").exists()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('harbor_trials = "three"', "*pyproject.toml: harbor_trials *'three'*"),
        ('harbor_keep = "nope"', "*pyproject.toml: harbor_keep has a wrong value*"),
        ("harbor_gates = [0.8]", "*pyproject.toml: harbor_gates *"),
        ('harbor_gatez = ["mean>=1"]', "*pyproject.toml: there is no setting harbor_gatez*"),
        ('harbor-gates = ["mean>=1"]', "*there is no setting harbor-gates*"),
        (
            'harbor_gate = "mean>=0"\nharbor_gates = "mean>=1"',
            "*only one of harbor_gates*",
        ),
        ('[tool.pytest-harbor]\ngates = ["mean>=1"]', "*holds only agents, not gates*"),
    ],
)
def test_a_mistake_in_the_configuration_stops_the_run(project, table, message):
    project.task()
    project.write("pyproject.toml", f"[tool.pytest.ini_options]\n{table}")

    run = project.run()

    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stderr.fnmatch_lines([message])


@pytest.mark.parametrize("name", ["harbor_gate", "harbor_gates", "harbor_fail_under"])
def test_an_empty_override_lifts_a_configured_gate(project, name):
    project.task()
    project.write("pytest.ini", f"[pytest]\n{name} = {'mean>=1' if 'gate' in name else 1}")
    lifts = ("-oharbor_gates=", "-oharbor_fail_under=")

    assert collected(project, "--harbor-shard=1/1", *lifts) == ["tasks/hello/task.toml::oracle-1"]


def test_a_lint_that_finds_no_task_does_not_pass(project):
    project.task()
    project.write("tests/test_own.py", "def test(): pass")

    run = project.pytest("--harbor-lint", "tests")

    assert run.ret == pytest.ExitCode.NO_TESTS_COLLECTED
    run.stdout.fnmatch_lines(["*no task was linted*"])
    assert project.pytest("--harbor-lint", "-n2").ret == 0


def test_a_gate_without_an_agent_is_refused(project):
    project.write("test_own.py", "def test(): pass")

    assert project.pytest("--harbor-gate=mean>=1").ret == pytest.ExitCode.USAGE_ERROR


def test_a_run_that_finds_no_task_does_not_pass(project):
    project.write("test_own.py", "def test(): pass")

    run = project.run()

    assert run.ret == pytest.ExitCode.TESTS_FAILED
    run.stdout.fnmatch_lines(["no task was selected*"])


@pytest.mark.parametrize(
    ("args", "advice"),
    [
        (["tasks"], "tasks run only with an agent"),
        (["tasks/hello/task.toml"], "tasks run only with an agent"),
        (["tasks", "--harbor"], "set harbor_agents, or give --harbor-agent"),
    ],
)
def test_a_run_with_nothing_to_do_says_what_is_missing(project, args, advice):
    project.task()

    run = project.pytest(*args)

    assert run.ret != 0
    assert advice in f"{run.stdout}{run.stderr}"


def test_the_command_sends_harbors_users_to_pytest(project):
    run = project.cli("run", "-p", "tasks")

    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stderr.fnmatch_lines(["*pytest --harbor-agent=NAME PATH"])


class TestNothingRunsOnTheHost:
    @pytest.fixture(autouse=True)
    def traps(self, project):
        self.sprung = project.path / "sprung"
        trap = f"open({str(self.sprung)!r}, 'w').close()\ndef test(): pass\n"
        names = ["conftest.py", "tests/conftest.py", "tests/test_outputs.py", "tests/__init__.py"]
        project.task("test-it", dict.fromkeys([*names, "solution/test_more.py"], trap))
        project.task("no-toml", {TOML: None, "tests/test_other.py": trap})
        for name in ("job.log", "config.json", "t/agent/conftest.py", "t/agent/test_planted.py"):
            project.write(f"jobs/old/{name}", trap)

    @pytest.mark.parametrize("agent", [[], ["--harbor-agent=nop", "--collect-only"]])
    @pytest.mark.parametrize(
        ("cwd", "args"),
        [
            (".", ["--doctest-modules"]),
            (".", ["tasks", "tasks/test-it", "jobs/old/t/agent"]),
            (".", ["tasks/test-it/tests/test_outputs.py"]),
            (".", ["-c", "paths.ini"]),
            ("tasks/test-it", []),
            ("tasks/test-it/tests", []),
        ],
    )
    def test_route(self, project, agent, cwd, args):
        project.write("paths.ini", "[pytest]\ntestpaths = tasks/test-it tasks/*/tests")
        os.chdir(project.path / cwd)

        run = project.pytest(*agent, *args)

        assert run.ret != pytest.ExitCode.INTERNAL_ERROR
        assert not self.sprung.exists()
