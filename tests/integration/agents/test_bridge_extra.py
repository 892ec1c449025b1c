import pytest

# As if Harbor were not installed, whether it is or not.
NO_HARBOR = 'import sys\nsys.modules["harbor"] = None\n'


@pytest.mark.parametrize(
    "args",
    [
        ["--harbor-agent=harbor:terminus-2"],
        ["--harbor-agent=custom:Mine"],
        ["--harbor-agent=nop", "--harbor-env=harbor:daytona"],
    ],
)
def test_without_the_extra_the_error_says_how_to_install_it(project, args):
    project.task()
    project.write("conftest.py", NO_HARBOR)
    project.write("custom.py", "from harbor import BaseAgent\n")
    result = project.pytest(*args)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*Python 3.12*pip install '/path/to/pytest-harbor[[]harbor]'*"])


def test_a_misspelt_agent_in_a_job_file_gets_the_nearest_built_in_one(project):
    project.task()
    project.write("conftest.py", NO_HARBOR)
    project.write("job.yaml", "agents:\n  - name: claude-cod\ndatasets:\n  - path: tasks\n")
    result = project.pytest("--harbor-config=job.yaml")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(
        [
            "*harbor:claude-cod cannot be loaded*pip install*",
            "*built-in agents are claude-code, codex, nop, oracle. Did you mean claude-code?",
        ]
    )


def test_without_the_kubernetes_extra_the_error_says_how_to_install_it(project):
    project.task()
    project.write("conftest.py", 'import sys\nsys.modules["websocket"] = None\n')
    result = project.run("--harbor-env=kubernetes")
    result.stderr.fnmatch_lines(["*pip install '/path/to/pytest-harbor[[]kubernetes]'*"])
