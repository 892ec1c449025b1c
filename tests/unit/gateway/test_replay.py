"""Recording calls, and answering from the recording."""

import json

import pytest

from gateways import chat, gateway_to
from pytest_harbor import limits
from pytest_harbor.errors import ConfigError
from pytest_harbor.gateway import recording
from pytest_harbor.gateway.faults import ReplayError, TrialBudgetError
from pytest_harbor.gateway.terms import RECORDING_FILE, Prices
from pytest_harbor.results.merging import merge
from pytest_harbor.results.summary import Summary, TrialRecord
from pytest_harbor.results.trial import now
from upstreams import failing

TOOLS = [{"type": "function", "function": {"name": "Bash", "description": "Runs a command."}}]


def saying(text):
    usage = {"prompt_tokens": 5, "completion_tokens": 2}
    reply = {"choices": [{"message": {"content": text}}], "usage": usage}
    return lambda handler: handler.reply(200, reply)


def said(reply):
    return json.loads(reply.text)["choices"][0]["message"]["content"]


@pytest.fixture
def replaying(server, tmp_path):
    """Record some requests, whose answers are their numbers, and open a replay of them."""

    def record(*requests, instruction=""):
        server.answers += map(saying, map(str, range(len(requests))))
        with gateway_to(server.url, tmp_path) as client:
            for request in requests:
                while client.post(request).status != 200:
                    pass
        client.recorded()
        server.seen.clear()
        path = tmp_path / RECORDING_FILE
        return gateway_to(server.url, tmp_path, key="", recording=path, instruction=instruction)

    return record


def test_a_conversation_is_stored_once_and_read_back_whole(client, tmp_path):
    texts = [f"{number} {'word ' * 200}" for number in range(39)]
    requests = [chat(*texts[:count], tools=TOOLS * 9) for count in range(1, 40, 2)]
    requests.append(chat(texts[0], *texts[21:]))  # Its middle was dropped.
    for request in requests:
        client.post(request)
    assert [call.request.body for call in client.recorded()] == requests
    stored = (tmp_path / RECORDING_FILE).read_text()
    assert (stored.count("\n"), stored.count("word"), stored.count("Runs a")) == (21, 39 * 200, 9)


def test_past_its_size_limit_a_recording_stops_and_the_calls_go_on(client, monkeypatch):
    monkeypatch.setattr(limits, "RECORDING_BYTES", 9000)
    assert {client.post(chat(str(number) * 9000)).status for number in range(3)} == {200}
    assert (len(client.recorded()), len(client.usage)) == (1, 3)
    assert client.gateway.calls.recorder.is_cut


@pytest.mark.parametrize("leave", ["write_text", "symlink_to", "mkdir"])
def test_a_container_cannot_forge_a_recording(tmp_path, leave):
    path = tmp_path / RECORDING_FILE
    getattr(path, leave)(*["elsewhere"] * (leave != "mkdir"))
    recording.Recorder().publish(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_conversations_are_told_apart_in_any_order_and_with_other_tool_output(server, replaying):
    server.answers.append(failing(500))
    recorded = [chat("Main"), chat("Sub"), chat("Sub", "1", "ls"), chat("Main", "0", "12 files")]
    with replaying(*recorded) as client:
        again = [chat("Sub"), chat("Main"), chat("Main", "0", "13 files"), chat("Sub", "1", "-")]
        assert [said(client.post(request)) for request in again] == ["1", "0", "3", "2"]
        assert "has no reply to this call" in str(client.ending(lambda: client.post(chat("Sub"))))
    assert [(each.prompt_tokens, each.cost_usd) for each in client.usage] == [(5, 0)] * 4
    assert server.seen == []


@pytest.mark.parametrize(
    ("then", "later"),
    [
        ("Today is 2026-05-01.", "Today is 2027-11-30."),
        ("Friday, May 1, 2026", "Tuesday, November 30, 2027"),
        ("The month is May 2026.", "The month is November 2027."),
        ("Fri May  1 09:00:01 UTC 2026", "Tue Nov 30 23:10:59 UTC 2027"),
        ("at 2026-05-01T09:00:01.5+02:00", "at 2027-11-30T23:10:59Z"),
        ("/installed-agent/home-0a1b2c3d/x", "/installed-agent/home-12345678/x"),
        ("root@3f2a9c1b7d4e:/app#", "root@abcdefabcdef:/app#"),
        ("0b6f3c1e-1111-4222-8333-abcdefabcdef", "77777777-aaaa-4bbb-9ccc-000000000000"),
        ("OS Version: Linux 6.1.0-18-amd64\n", "OS Version: Linux 5.15.0-1051-azure\n"),
    ],
)
def test_it_survives_another_day_machine_and_ids(replaying, then, later):
    with replaying(chat(then, user="a")) as client:
        assert said(client.post(chat(later, user="b"))) == "0"


def system(text):
    return {"messages": [{"role": "system", "content": text}, *chat("Go.")["messages"]]}


@pytest.mark.parametrize(
    ("change", "shown"),
    [
        (system("Use 5 words."), "the system prompt:\n    - 'Use 3 words.'\n    + 'Use 5 words.'"),
        ({"messages": [*system("Use 3 words.")["messages"], {"content": "Now."}]}, "user's prompt"),
        ({"model": "gpt-5"}, "the model:\n    - 'gpt-4o'\n    + 'gpt-5'"),
        ({"tools": []}, "the tools:"),
        ({"reasoning_effort": "high"}, "the settings:"),
        ({"logit_bias": {"1": -100}}, "the settings:"),
        ({"a_setting_of_next_year": 1}, "the settings:"),
    ],
)
def test_an_old_answer_says_nothing_about_a_new_prompt(replaying, change, shown):
    recorded = chat(tools=TOOLS) | system("Use 3 words.")
    with replaying(recorded) as client:
        error = client.ending(lambda: client.post(recorded | change))
    assert isinstance(error, ReplayError)
    assert shown in str(error)


def test_a_later_prompt_counts_where_tools_have_messages_of_their_own(replaying):
    with replaying(chat("A", "x", "Now B.", tools=TOOLS)) as client:
        error = client.ending(lambda: client.post(chat("A", "x", "Now C.", tools=TOOLS)))
    assert "Now C." in str(error)


def test_a_date_in_the_instruction_is_no_other_day(replaying):
    with replaying(chat("Due 2026-05-01."), instruction="Due 2026-06-01.") as client:
        error = client.ending(lambda: client.post(chat("Due 2026-06-01.")))
    assert "a date or an id in the instruction" in str(error)


@pytest.mark.parametrize("content", ["{", "[]", '{"call": 1, "parts": {}}', "\udcff"])
def test_a_damaged_recording_is_named(tmp_path, content):
    (tmp_path / RECORDING_FILE).write_text(content, errors="surrogateescape")
    for read in (recording.read, recording.upstream_in):
        with pytest.raises(ReplayError, match=f"{RECORDING_FILE} is damaged"):
            read(tmp_path / RECORDING_FILE)


def test_a_replay_is_not_added_to_the_job_that_it_repeats():
    def job(name, replayed):
        trial = TrialRecord(task="a", agent="it", number=1, status="passed", replayed=replayed)
        return Summary(job_name=name, job_id=name, started_at=now(), trials=[trial])

    with pytest.raises(ConfigError, match="a replay repeats"):
        merge([job("real", False), job("again", True)])


def after_a_tool(output, words):
    use = {"role": "assistant", "tool_calls": [{"id": "1", "function": {"name": "Bash"}}]}
    rest = [use, {"role": "tool", "content": output}, {"role": "user", "content": words}]
    return chat(tools=TOOLS) | {"messages": [*chat()["messages"], *rest]}


@pytest.mark.parametrize(
    ("then", "later", "is_same"),
    [
        ("Check it.", "Check it.", True),
        ("Check it.", "Give up.", False),
        ("At most 10000000.", "At most 99999999.", False),
        ("Go.", "Go. <system-reminder>a.txt has changed</system-reminder>", True),
    ],
)
def test_the_users_words_after_a_tools_result_are_a_prompt(replaying, then, later, is_same):
    with replaying(after_a_tool("1 file", then)) as client:
        error = client.ending(lambda: client.post(after_a_tool("2 files", later)))
    assert error is None if is_same else later in str(error)


def test_a_replay_stops_where_the_budget_stopped_the_recording(server, tmp_path):
    def ending(**terms):
        with gateway_to(server.url, tmp_path, **terms) as client:
            error = client.ending(lambda: [client.post(chat(str(n))) for n in range(5)])
        client.recorded()
        return type(error), len(client.usage)

    assert ending(prices=Prices(input=10_000, output=0), budget=2) == (TrialBudgetError, 2)
    for _ in range(2):  # The second replays the first one's own recording.
        assert ending(recording=tmp_path / RECORDING_FILE) == (TrialBudgetError, 2)
