import json

import pytest

from cases import TEST, passes_if
from pytest_harbor.errors import ConfigError
from pytest_harbor.jobs.harbor_config import option_values
from pytest_harbor.tasks.job_file import JobFile
from repositories import Repository, collected

LIST = ("--harbor-config=job.yaml", "--collect-only", "-q")
ECHO = """
from pytest_harbor import Agent

class Echo(Agent):
    def run(self, instruction, environment, context):
        said = f"{instruction.split()[-1]} {self.model} {self.config.kwargs['word']} $MOOD"
        environment.exec(f"echo {said} > /app/out.txt")
"""


def test_a_job_file_runs(project, monkeypatch):
    monkeypatch.setenv("MY_MOOD", "glad")
    project.task(files={TEST: passes_if("grep -qx 'please a/b hi glad' /app/out.txt")})
    project.task("elsewhere", folder="other")
    project.write("echo.py", ECHO)
    project.write(
        "job.yaml",
        """\ufeff
job_name: nightly
n_attempts: 2
orchestrator: {type: local, n_concurrent_trials: 2, quiet: false}
environment: {type: docker, force_build: false, delete: true, override_memory_mb: 128}
metrics: [{type: mean}]
extra_instructions: [Say please]
agents:
  - {import_path: "echo:Echo", model_name: a/b, kwargs: {word: hi}, env: {MOOD: "${MY_MOOD}"}}
datasets:
  - path: tasks
""".replace("\n", "\r\n"),
    )
    result = project.pytest("--harbor-config=job.yaml")
    result.assert_outcomes(passed=2)
    assert project.job.name == "nightly"
    config = json.loads((project.job / "config.json").read_text())
    assert config["n_concurrent_trials"] == 2
    assert config["environment"]["override_memory_mb"] == 128


def test_flags_override_the_file_and_the_file_overrides_the_configuration(project):
    for name in ("one", "two"):
        project.task(name)
    project.write("pytest.ini", "[pytest]\nharbor_trials = 3\nharbor_agents = oracle\n")
    project.write("job.yaml", "n_attempts: 2\nagents: [{name: nop}]\ntasks: [{path: tasks/one}]\n")
    assert collected(project.pytest(*LIST)) == [f"tasks/one/task.toml::nop-{n}" for n in (1, 2)]
    flags = ("--harbor-trials=1", "--harbor-agent=oracle", "tasks/two")
    assert collected(project.pytest(*LIST, *flags)) == ["tasks/two/task.toml::oracle-1"]


def test_set_ups_of_one_agent_stay_apart(project):
    project.task()
    agents = [{"name": "nop", "model_name": m, "env": {"A": a}} for m, a in ("x1", "y1", "x2")]
    project.write("job.json", json.dumps({"agents": agents}))
    found = collected(project.pytest("--harbor-config=job.json", *LIST[1:]))
    assert [line.partition("::")[2] for line in found] == ["nop@x-1", "nop@y-1", "nop.2@x-1"]


def test_datasets_are_fetched_and_filtered(project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    repo = Repository(tmp_path / "bench")
    commit = repo.add(*(f"tasks/{name}" for name in ("a1", "a2", "a3", "a4", "b1")))
    filters = {"task_names": ["a*"], "exclude_task_names": ["a1"], "n_tasks": 2}
    job = {
        "datasets": [{"repo": f"{repo.url}@main"} | filters],
        "tasks": [{"git_url": repo.url, "git_commit_id": commit, "path": "tasks/b1"}],
    }
    project.write("job.yaml", json.dumps(job))
    expected = [f"harbor-datasets/bench/{name}/task.toml::oracle-1" for name in ("b1", "a2", "a3")]
    assert collected(project.pytest(*LIST)) == expected


def test_keys_that_cannot_be_honoured_are_refused_by_name(project):
    project.task()
    project.write(
        "job.yaml",
        "n_atempts: 0\nverifier: {disable: true}\nenvironment: {delete: false}\n"
        "agents: [{name: nop, override_timeout_sec: 5}]\norchestrator: {type: queue}\n",
    )
    result = project.pytest("--harbor-config=job.yaml")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    keys = (
        "n_atempts, orchestrator.type, agents.override_timeout_sec, environment.delete,"
        " verifier.disable."
    )
    assert f"job.yaml has keys that pytest-harbor cannot honour: {keys}" in result.stderr.str()
    assert not (project.path / "jobs").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "is missing"),
        ("", "a table of keys"),
        ("a: [", "not valid YAML"),
        ("n_attempts: 0", "n_attempts"),
        ("datasets: [{version: 2.0}]", "either a name"),
        ("agents: nop", "agents"),
    ],
)
def test_a_broken_file_is_named(tmp_path, text, message):
    path = tmp_path / "job.yaml"
    if text is not None:
        path.write_text(text)
    with pytest.raises(ConfigError, match=f"job.yaml.*{message}"):
        JobFile.read(path)


def test_our_own_provider_gets_its_options_as_text(project):
    job = {"environment": {"type": "kubernetes", "kwargs": {"registry": "localhost:5000"}}}

    values = option_values(JobFile.read(project.write("job.json", json.dumps(job))), project.path)

    assert (values["env"], values["env_options"]) == ("kubernetes", ("registry=localhost:5000",))
