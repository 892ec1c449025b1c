"""Slips in task files, job files and an agent's calls."""

import pytest

from cases import TEST, passes_if
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.errors import ConfigError
from pytest_harbor.tasks.job_file import JobFile


def test_a_variants_file_goes_into_the_folder_that_it_names(project):
    project.task(files={TEST: passes_if("[ -f /opt/notes.txt ]")})
    project.write("notes.txt", "text")
    variant = 'command = "true"\nupload = { "notes.txt" = "/opt" }'
    project.write("pyproject.toml", f"[tool.pytest-harbor.agents.it]\n{variant}\n")
    project.run(agent="it").assert_outcomes(passed=1)


def test_a_calls_arguments_must_be_a_mapping():
    context = AgentContext(None, None, "", None, None, [], None)
    with pytest.raises(TypeError, match=r"as a mapping.*not str"):
        context.record(tool="bash", arguments="echo hi")
    assert not context.recorded


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("job.yaml", "agents: [{name: nop}]\nagents: [{name: oracle}]", "'agents' twice; merge"),
        ("job.yaml", "agents: [{name: nop, 'name': oracle}]", "'name' twice"),
        ("job.json", '{"n_attempts": 1, "n_attempts": 2}', "'n_attempts' twice"),
        ("job.json", '{"datasets": [{"name": "a", "version": 1.10}]}', "version.*in quotes"),
    ],
)
def test_a_job_file_loses_nothing_in_silence(project, name, text, message):
    with pytest.raises(ConfigError, match=f"(?s){name}.*{message}"):
        JobFile.read(project.write(name, text))


def test_a_version_is_read_as_written_and_a_merged_key_may_be_overridden(project):
    text = """
datasets: [&one {name: a, version: 1.10}, {<<: *one, version: 2}]
agents: [{name: codex, kwargs: {version: 0.10, temperature: 0.10}}]
"""
    job = JobFile.read(project.write("job.yaml", text))
    assert [(each.name, each.version) for each in job.datasets] == [("a", "1.10"), ("a", "2")]
    assert job.agents[0].kwargs == {"version": "0.10", "temperature": 0.1}
