"""The parsers, on output of Claude Code 2.1.358 and Codex 0.177.4 against the scripted model.

Fields of Claude Code's lines that no parser reads were left out of the recordings.
"""

import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_harbor.agents.logs import claude_code, codex, steps, verdict
from pytest_harbor.results.trajectory import TrajectoryAgent

LOGS = Path(__file__).parents[2] / "support" / "agent_logs"
READERS = {"claude-code": claude_code.read, "codex": codex.read}

both = pytest.mark.parametrize("program", READERS)


def lines(program, name):
    return (LOGS / f"{program}-{name}.jsonl").read_bytes().splitlines()


def events(program, log):
    return [event for line in log for event in READERS[program](line)]


def trajectory(program, log):
    agent = TrajectoryAgent(name=program, version="1")
    return steps.trajectory(events(program, log), "Do it.", agent)


def ending(program, log, code):
    error = verdict.at_exit(events(program, log), code, program, "")
    return error and type(error).__name__


def test_claude_codes_steps_skills_and_totals():
    whole = trajectory("claude-code", lines("claude-code", "solved"))
    assert [call.function_name for call in whole.tool_calls] == ["Bash", "Skill", "mcp__s__ping"]
    assert (whole.turns, whole.skills_used, whole.steps[-1].message) == (4, ["sql"], "Done.")
    assert whole.steps[3].observation.results[0].content == "pong"
    usage = whole.usage
    assert (usage.n_input_tokens, usage.n_cache_tokens, usage.n_output_tokens) == (400, 160, 40)
    assert usage.cost_usd == 0.000456


def test_codexs_steps_and_totals():
    whole = trajectory("codex", lines("codex", "solved"))
    assert [call.function_name for call in whole.tool_calls] == ["shell", "mcp__h__ping"]
    assert [step.observation.results[0].content for step in whole.steps[1:3]] == ["hi\n", "pong"]
    assert (whole.turns, whole.steps[-1].message) == (3, "Done.")
    usage = whole.usage
    assert (usage.n_input_tokens, usage.n_cache_tokens, usage.n_output_tokens) == (300, 120, 30)
    assert usage.cost_usd is None


def test_codexs_session_counts_tokens_after_each_reply():
    counts = codex.read_session(lines("codex", "session"))
    assert [count.totals.total_prompt_tokens for count in counts] == [100, 200, 300]
    early = b'{"payload":{"thread_token_usage":{"input_tokens":7,"output_tokens":1}}}'
    assert [count.totals.total_prompt_tokens for count in codex.read_session([early])] == [7]


@both
def test_what_a_killed_program_did_not_state_is_unknown(program):
    whole = trajectory(program, lines(program, "solved")[:-1])
    assert whole.tool_calls
    assert (whole.usage.cost_usd, whole.usage.n_output_tokens) == (None, None)


def test_an_interrupted_claude_code_states_its_cost():
    assert trajectory("claude-code", lines("claude-code", "interrupted")).usage.cost_usd == 0.000114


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
@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("400", "ApiError"),
        ("401", "AgentAuthenticationError"),
        ("429", "ApiRateLimitError"),
        ("500", "ApiError"),
        ("no-credit", "ApiUsageLimitError"),
        ("no-model", "ModelNotFoundError"),
        ("unreachable", "ApiError"),
    ],
)
def test_a_failed_request_is_classed(program, name, error):
    failure = lines(program, name)
    assert ending(program, failure, 1) == error
    # Later on, a request that is refused for its content may be the agent's doing.
    late = lines(program, "solved")[:-1] + failure[-2:]
    assert ending(program, late, 1) == ("NonZeroAgentExitCodeError" if name == "400" else error)


@both
def test_a_failure_counts_only_as_the_last_word_of_a_program_that_gave_up(program):
    solved, failure = lines(program, "solved"), lines(program, "401")[1:]
    assert ending(program, solved[:-1] + failure + solved[-1:], 0) is None
    assert ending(program, solved[:-1] + failure + solved[-1:], 1) == "NonZeroAgentExitCodeError"
    assert ending(program, solved[:-1] + failure, 137) == "NonZeroAgentExitCodeError"
    assert verdict.at_timeout(events(program, solved[:-1] + failure)) is None


def test_only_a_rejected_key_or_one_of_our_servers_ends_a_run_early():
    def early(name, servers=(), program="claude-code"):
        faults = (
            verdict.before_reply(each, servers) for each in events(program, lines(program, name))
        )
        return next((type(fault).__name__ for fault in faults if fault), None)

    assert early("401") == "AgentAuthenticationError"
    assert early("solved", ["h", "d"]) == "McpServerError"
    assert early("solved", ["h", "s"]) is None
    assert early("429") is None
    assert early("401", program="codex") is None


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
