"""The work and memory that a program's output takes grow no faster than it does."""

import cProfile
import json
import pstats
import tracemalloc
from types import SimpleNamespace

import pytest

from pytest_harbor.agents.context import AgentContext
from pytest_harbor.agents.logs import claude_code, codex, steps
from pytest_harbor.agents.program_run import ProgramRun
from pytest_harbor.masking import Secrets
from pytest_harbor.results.trajectory import TrajectoryAgent

TEXT = "word " * 40


def claude_code_step(name):
    call = {"type": "tool_use", "id": name, "name": "Bash", "input": {"command": "ls"}}
    result = {"type": "tool_result", "tool_use_id": name, "content": TEXT}
    yield {"type": "assistant", "message": {"id": name, "content": [call]}}
    yield {"type": "user", "message": {"content": [result]}}


def codex_step(name):
    item = {"id": name, "type": "command_execution", "command": "ls"}
    yield {"type": "item.started", "item": item}
    yield {"type": "item.completed", "item": item | {"aggregated_output": TEXT}}


def replay(folder, read, step, count, stream):
    """The session's trajectory, with the function calls and bytes of memory that it took."""
    lines = (json.dumps(event) for number in range(count) for event in step(str(number)))
    output = "\n".join(lines).encode()
    profile = cProfile.Profile()

    def run_command(command, stdout, stderr):
        with profile:
            for start in range(0, len(output), 8192):
                stdout(output[start : start + 8192])
        return 0

    secrets = Secrets()
    secrets.add("KEY", "made-up-key")
    environment = SimpleNamespace(mcp_servers=[])
    task = SimpleNamespace(config=SimpleNamespace(environment=environment))
    variables = SimpleNamespace(secrets=secrets)
    context = AgentContext(task, None, "Do it.", folder, None, [], variables, stream=stream)
    session = ProgramRun(read, context, "log.txt")
    tracemalloc.start()
    try:
        session.run(SimpleNamespace(run_command=run_command), None)
        with profile:
            whole = steps.trajectory(session.events, "", TrajectoryAgent(name="a", version="1"), {})
        return whole, pstats.Stats(profile).total_calls, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("read", "step", "streams", "turns"),
    [
        (claude_code.read, claude_code_step, True, 10_000),
        (codex.read, codex_step, True, 10_000),
        (codex.read, codex_step, False, 10_000),
    ],
    ids=["claude-code-streamed", "codex-streamed", "codex"],
)
def test_ten_times_the_steps_take_ten_times_as_much(tmp_path, read, step, streams, turns):
    shown = []
    stream = shown.append if streams else None
    replay(tmp_path, read, step, 10, None)  # Builds the models.
    _, few_calls, little_memory = replay(tmp_path, read, step, 1_000, stream)
    whole, calls, memory = replay(tmp_path, read, step, 10_000, stream)

    assert whole.turns == turns
    assert len(shown) == (22_000 if streams else 0)
    assert calls < 11 * few_calls
    assert memory < 12 * little_memory
