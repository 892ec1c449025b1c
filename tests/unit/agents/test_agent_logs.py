"""The parsers, on output of Claude Code 2.1.358 and Codex 0.177.4 against the scripted model.

Fields of Claude Code's lines that no parser reads were left out of the recordings.
"""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_harbor.agents.faults import McpServerError
from pytest_harbor.agents.logs import claude_code, codex, steps
from pytest_harbor.agents.program_run import ProgramRun
from pytest_harbor.results.trajectory import StepMetrics, TrajectoryAgent

LOGS = Path(__file__).parents[2] / "support" / "agent_logs"
READERS = {"claude-code": claude_code.read, "codex": codex.read}

both = pytest.mark.parametrize("program", READERS)


def lines(program, name):
    return (LOGS / f"{program}-{name}.jsonl").read_bytes().splitlines()


def events(program, log):
    return [event for line in log for event in READERS[program](line)]


def trajectory(program, log, usage=None):
    agent = TrajectoryAgent(name=program, version="1")
    return steps.trajectory(events(program, log), "Do it.", agent, usage or {})


def ending(program, log, code, servers=(), has_called_model=True):
    """The name of the error with which a program ends that prints `log` and exits with `code`."""

    def run_command(command, stdout, stderr):
        stdout(b"\n".join(log))
        return code

    with TemporaryDirectory() as folder:
        context = Mock(logs_dir=Path(folder), has_called_model=has_called_model)
        context.mcp_servers = [SimpleNamespace(name=name) for name in servers]
        run = ProgramRun(READERS[program], context, "log.txt")
        try:
            error = run.error_at_exit(program, run.run(Mock(run_command=run_command), None), "")
        except McpServerError as raised:
            error = raised
    return error and type(error).__name__


def test_claude_codes_steps_and_skills():
    whole = trajectory("claude-code", lines("claude-code", "solved"))
    assert [call.function_name for call in whole.tool_calls] == ["Bash", "Skill", "mcp__s__ping"]
    assert (whole.turns, whole.skills_used, whole.steps[-1].message) == (4, ["sql"], "Done.")
    assert whole.steps[3].observation.results[0].content == "pong"


def test_codexs_steps():
    whole = trajectory("codex", lines("codex", "solved"))
    assert [call.function_name for call in whole.tool_calls] == ["shell", "mcp__h__ping"]
    assert [step.observation.results[0].content for step in whole.steps[1:3]] == ["hi\n", "pong"]
    assert (whole.turns, whole.steps[-1].message) == (3, "Done.")


def test_a_step_takes_the_usage_of_its_reply_from_the_wire():
    log = [json.dumps({"type": "assistant", "message": {"id": n, "content": []}}) for n in "ab"]
    usage = StepMetrics(prompt_tokens=7)
    whole = trajectory("claude-code", map(str.encode, log), {"b": usage})
    assert [step.metrics for step in whole.steps] == [None, None, usage]


def test_blocks_of_one_reply_are_one_step():
    def block(**content):
        return json.dumps({"type": "assistant", "message": {"id": "a", "content": [content]}})

    log = [
        block(type="thinking", thinking="Hm."),
        block(type="text", text="Half an emoji: \ud83d"),
        block(type="tool_use", id="1", name="Read"),
        '{"type":"user","message":{"content":[{"type":"tool_result","tool_use_id":"1"}]}}',
        block(type="tool_use", id="2", name="Read"),
    ]
    _, step = trajectory("claude-code", map(str.encode, log)).steps
    assert (step.reasoning_content, step.message) == ("Hm.", "Half an emoji: ?")
    assert len(step.tool_calls) == 2


@both
def test_only_without_the_gateway_a_programs_own_word_of_a_failed_call_counts(program):
    solved, failure = lines(program, "solved"), lines(program, "401")[1:]
    assert ending(program, solved[:-1] + failure, 1) == "NonZeroAgentExitCodeError"
    assert ending(program, solved[:-1] + failure, 1, has_called_model=False) == "ApiError"
    recovered = solved[:-1] + failure + solved[-1:]
    assert ending(program, recovered, 1, has_called_model=False) == "NonZeroAgentExitCodeError"
    assert ending(program, recovered, 0, has_called_model=False) is None


def test_only_one_of_our_servers_and_only_the_first_line_ends_a_run_early():
    solved = lines("claude-code", "solved")
    assert ending("claude-code", solved, 0, ["h", "d"]) == "McpServerError"
    assert ending("claude-code", solved, 0, ["h", "s"]) is None
    assert ending("claude-code", solved[1:] + solved, 0, ["h", "d"]) is None


@both
def test_a_program_that_printed_no_event_never_started(program):
    assert ending(program, [b"Segmentation fault"], 0) == "AgentCommandError"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


def damage(value, draw):
    if not (value and isinstance(value, dict | list)) or not draw(st.integers(0, 5)):
        return draw(JSON)
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value[key] = damage(value[key], draw)
    return value


@both
@given(st.data())
def test_any_log_gives_a_well_formed_trajectory(program, data):
    recorded = [line for name in ("solved", "401") for line in lines(program, name)]
    log = data.draw(st.lists(st.sampled_from(recorded), max_size=12))
    for line in data.draw(st.lists(st.sampled_from(recorded), max_size=4)):
        log += [json.dumps(damage(json.loads(line), data.draw)).encode(), line[:-3]]
    written = json.loads(trajectory(program, log).to_json())["steps"]
    assert [step["step_id"] for step in written] == list(range(1, len(written) + 1))
    for step in written:
        calls = [call["tool_call_id"] for call in step.get("tool_calls", ())]
        for result in step.get("observation", {}).get("results", ()):
            assert result["source_call_id"] in calls
    assert ending(program, log, 1)
