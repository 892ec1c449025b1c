"""Reading the four APIs, streamed or not."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import scripted_model
from gateways import KEY, chat, gateway_to
from pytest_harbor.gateway import transcript
from pytest_harbor.gateway.dialects import Request, endpoint_at
from pytest_harbor.gateway.replies import Response
from pytest_harbor.gateway.terms import RECORDING_FILE, Prices
from pytest_harbor.gateway.upstreams import ANTHROPIC, GEMINI, OPENAI
from pytest_harbor.masking import SECRETS
from pytest_harbor.results.trajectory import StepMetrics, Trajectory, TrajectoryAgent

TOOLS = [{"name": "Bash"}]
USER = {"role": "user", "content": "Hi"}
GENERATE = "/v1beta/models/gemini-2.5-flash:generateContent"
#: For each API: its vendor, its path, a first request, and the price of 60 + 40 + 10 tokens.
APIS = {
    "messages": (ANTHROPIC, "/v1/messages", chat(model="claude-haiku-4-5"), 114),
    "chat": (OPENAI, "/chat/completions", chat(), 300),
    "responses": (OPENAI, "/responses", {"model": "gpt-5", "input": [USER]}, 180),
    "gemini": (GEMINI, GENERATE, {"contents": [{"parts": [{"text": "Hi"}]}]}, 44.2),
}
each_api = pytest.mark.parametrize("api", APIS)


def result_of(api, use):
    return {
        "messages": {
            "role": "user",
            "content": [{"type": "tool_result", "tool_use_id": use.id, "content": "ok"}],
        },
        "chat": {"role": "tool", "tool_call_id": use.id, "content": "ok"},
        "responses": {"type": "function_call_output", "call_id": use.id, "output": "ok"},
        "gemini": {"parts": [{"functionResponse": {"name": use.name, "response": {"o": "ok"}}}]},
    }[api]


def response_of(reply, dialect):
    is_stream = reply.headers["content-type"] == "text/event-stream"
    return Response.read(200, is_stream, [reply.text.encode()], dialect)


@each_api
@pytest.mark.parametrize("stream", [False, True])
def test_usage_and_a_trajectory_come_from_the_wire(server, tmp_path, api, stream):
    vendor, path, first, price = APIS[api]
    path = path.replace(":g", ":streamG") if stream else path
    dialect, request = endpoint_at(path).dialect, first | {"tools": TOOLS, "stream": stream}
    with gateway_to(server.url, tmp_path, vendor) as client:
        whole = response_of(client.post(request, path), dialect).whole(dialect)
        (use,) = dialect.answer(whole).uses
        history = [*request[dialect.history_key], *dialect.output(whole), result_of(api, use)]
        client.post(request | {dialect.history_key: history}, path)

    cost = pytest.approx(price / 1e6)
    assert [list(each.model_dump().values()) for each in client.usage] == [[100, 10, 40, cost]] * 2
    prompt, work, end = transcript.steps_of(client.recorded())
    assert (prompt.source, prompt.message, end.message) == ("user", "Hi", "Done.")
    assert work.tool_calls[0].arguments == {"command": scripted_model.SOLVES_HELLO}
    assert "ok" in work.observation.results[0].content


def test_half_a_character_does_not_cost_the_trajectory(server, tmp_path):
    with gateway_to(server.url, tmp_path) as client:
        client.post(chat("cut \ud83d"))
    assert '"cut ?"' in transcript.steps_of(client.recorded())[0].model_dump_json()


def test_a_variants_prices_are_for_its_own_model_and_an_unlisted_one_has_none(server, tmp_path):
    prices = Prices(input=1, cached=0.5, output=3)
    with gateway_to(server.url, tmp_path, model="mine", prices=prices) as client:
        for model in ("mine", "gpt-4o", "claude-haiku-4-5", "unlisted"):
            client.post(chat(model=model))
    costs = [each.cost_usd and round(each.cost_usd * 1e6) for each in client.usage]
    assert costs == [110, 300, 114, None]


def test_a_stream_without_usage_has_unknown_tokens(server, client):
    server.answers.append(lambda handler: handler.stream([{"choices": []}, "[DONE]"]))
    assert client.ending(client.post) is None
    assert client.usage == [StepMetrics()]


def test_one_unknown_call_makes_the_total_unknown_whatever_the_steps_say():
    known = StepMetrics(prompt_tokens=1, cost_usd=1)
    step = {"step_id": 1, "source": "agent", "metrics": {"cost_usd": 5, "completion_tokens": 3}}
    own = Trajectory(agent=TrajectoryAgent(name="a", version="1"), steps=[step])
    usage = transcript.with_usage(own, [known, StepMetrics(prompt_tokens=2)]).usage
    assert (usage.n_input_tokens, usage.n_output_tokens, usage.cost_usd) == (3, 3, None)


def in_pieces(api, pieces):
    """The events of a reply whose text, and then whose tool's arguments, come in `pieces`."""
    parts = ['{"a": "', *(json.dumps(piece)[1:-1] for piece in pieces), '"}']
    if api == "messages":
        yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text"}}
        yield from ({"index": 0, "delta": {"text": piece}} for piece in pieces)
        yield {"index": 1, "content_block": {"type": "tool_use", "name": "f", "input": {}}}
        yield from ({"index": 1, "delta": {"partial_json": part}} for part in parts)
        yield {"type": "message_stop"}
    elif api == "chat":
        calls = [{"id": "1", "function": {"name": "f"}}]
        calls += [{"function": {"arguments": part}} for part in parts]
        deltas = [{"content": piece} for piece in pieces]
        deltas += [{"tool_calls": [call | {"index": 0}]} for call in calls]
        yield from ({"choices": [{"index": 0, "delta": delta}]} for delta in deltas)
        yield "[DONE]"
    elif api == "responses":
        yield from ({"type": "response.output_text.delta", "delta": piece} for piece in pieces)
        text = {"role": "assistant", "content": [{"text": "".join(pieces)}]}
        call = {"type": "function_call", "name": "f", "arguments": "".join(parts)}
        yield from ({"type": "response.output_item.done", "item": item} for item in (text, call))
        yield {"type": "response.completed", "response": {}}
    else:
        yield from ({"candidates": [{"content": {"parts": [{"text": each}]}}]} for each in pieces)
        call = {"functionCall": {"name": "f", "args": {"a": "".join(pieces)}}}
        yield {"candidates": [{"content": {"parts": [call]}, "finishReason": "STOP"}]}


@each_api
@settings(max_examples=25)
@given(pieces=st.lists(st.text(min_size=1), min_size=1, max_size=5), size=st.integers(1, 99))
def test_however_a_stream_is_cut_it_reads_and_replays_the_same(api, pieces, size):
    dialect = endpoint_at(APIS[api][1]).dialect
    wire = "".join(map(scripted_model.frame, in_pieces(api, pieces))).encode()
    chunks = [wire[start : start + size] for start in range(0, len(wire), size)]
    response = Response.read(200, True, chunks, dialect)
    answer, text = dialect.answer(response.whole(dialect)), "".join(pieces)
    assert (answer.text, [use.arguments for use in answer.uses]) == (text, [{"a": text}])
    assert len(response.events) <= 5
    assert Response.read(200, True, response.encoded(), dialect) == response


@each_api
def test_a_secret_is_masked_though_it_was_streamed_in_pieces(server, tmp_path, api):
    vendor, path, request, _ = APIS[api]
    SECRETS.add("MY_KEY", "made-up-7f3e9a10")
    events = in_pieces(api, ["made-up-7", "f3e", "9a10"])
    server.answers.append(lambda handler: handler.stream(events))
    with gateway_to(server.url, tmp_path, vendor) as client:
        assert "9a10" in client.post(request | {"system": KEY}, path).text
    client.recorded()
    assert "made-up" not in (tmp_path / RECORDING_FILE).read_text()


KEYS = """type role content text parts tools messages input contents choices delta message index
    tool_calls function arguments candidates functionCall output item response usage error
    content_block tool_use tool_result message_stop finish_reason plugins system"""
WORDS = st.sampled_from(KEYS.split())
JSON = st.recursive(
    st.none() | st.integers(0, 1) | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=4),
    max_leaves=12,
)


@given(st.lists(st.dictionaries(WORDS, JSON), min_size=1, max_size=2))
def test_json_of_any_shape_can_be_read(values):
    for _, path, _, _ in APIS.values():
        request = Request(endpoint_at(path), path, values[0])
        dialect = request.dialect
        assert {turn.role for turn in request.turns} <= {"system", "user", "assistant", "tool"}
        assert dialect.web_access(request.body, request.model) is None
        for response in (Response(200, body=values[0]), Response(200, dialect.merged(values))):
            assert isinstance(response.error, dict | None)
            assert dialect.answer(response.whole(dialect) or {}).role == "assistant"
