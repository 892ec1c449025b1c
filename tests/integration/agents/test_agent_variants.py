"""The usual mistakes in choosing and setting up an agent."""

import pytest

SERVER = '{ name = "s", url = "http://mcp:8000/sse", header = {} }'


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('agent = "codx"', "*no agent 'codx'*Did you mean codex?*"),
        (
            'agent = "codex"\nkwarg = {}',
            "*agents.it] has an unknown key kwarg; did you mean kwargs?",
        ),
        (f'agent = "nop"\nmcp_servers = [{SERVER}]', "*mcp_servers.header; did you mean headers?"),
        (
            'command = "true"\nkwargs.turns = 1',
            "*agents.it] has kwargs, which its agent would ignore*",
        ),
        ('agent = "oracle"\nkwargs.turns = 1', "*has kwargs*"),
        ('agent = "codex"\nenv.OPENAI_BASE_URL = "gateway/v1"', "*OPENAI_BASE_URL must be a URL*"),
        ('agent = "claude-code"\nkwargs.reasoning_effort = "hgih"', "*'hgih'; use one of low, *"),
    ],
    ids=["agent", "key", "server-key", "command-kwargs", "oracle-kwargs", "url", "effort"],
)
def test_a_mistake_in_a_variant_is_a_usage_error(project, table, message):
    project.task()
    project.write("pyproject.toml", f"[tool.pytest-harbor.agents.it]\n{table}\n")
    run = project.run(agent="it")
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stderr.fnmatch_lines([message])
