"""What failed calls and budgets mean for a trial."""

import threading
import time
from email.utils import formatdate

import pytest

from gateways import chat, gateway_to
from pytest_harbor.errors import AgentError, CannotRunError, Effect
from pytest_harbor.gateway import access, faults
from pytest_harbor.gateway.faults import Outcome
from pytest_harbor.gateway.terms import Prices
from pytest_harbor.jobs.budget import Ledger
from upstreams import failing, scripted

NOW = {"retry-after": "0"}
#: A dollar a call, which has 100 tokens in.
DOLLAR = Prices(input=10_000, output=0)


def streaming(*events):
    return lambda handler: handler.stream(events)


@pytest.mark.parametrize(
    ("answer", "at_first", "later"),
    [
        (failing(401), "AgentAuthenticationError", "AgentAuthenticationError"),
        (failing(400, message="API key not valid."), *["AgentAuthenticationError"] * 2),
        (failing(402), "ApiUsageLimitError", "ApiUsageLimitError"),
        (failing(429, NOW, code="insufficient_quota"), "ApiUsageLimitError", "ApiUsageLimitError"),
        (failing(400, message="Your credit balance is too low"), *["ApiUsageLimitError"] * 2),
        (failing(403), "AgentAuthenticationError", "ApiError"),
        (failing(404), "ModelNotFoundError", "ApiError"),
        (failing(429, NOW), "ApiRateLimitError", "ApiRateLimitError"),
        (failing(400, type="budget_exceeded"), "ApiUsageLimitError", "ApiUsageLimitError"),
        (failing(403, metadata={"reasons": ["violence"]}), "ApiError", "ApiError"),
        *((failing(status), "ApiError", "ApiError") for status in (408, 409, 499)),
        (lambda h: h.reply(200, {"choices": [{"error": {"code": 502}}]}), "ApiError", "ApiError"),
        (streaming({"choices": [{"finish_reason": "error"}]}), "ApiError", "ApiError"),
        (failing(529), "ApiError", "ApiError"),
        (streaming({"error": {"type": "overloaded_error"}}), "ApiError", "ApiError"),
        (streaming({"choices": [{"delta": {"content": "Half"}}]}), "ApiError", "ApiError"),
        (lambda handler: handler.reply(200, "<html>"), "ApiError", "ApiError"),
        (failing(400, message="prompt is too long"), "ApiError", "AgentError"),
        (failing(400, message="bad: Your credit balance"), "ApiError", "AgentError"),
        (streaming({"error": {"code": "context_length_exceeded"}}), "ApiError", "AgentError"),
    ],
)
def test_an_agent_that_gives_up_after_a_failed_call(server, tmp_path, answer, at_first, later):
    def ending(*answers):
        def work():
            for _ in answers:
                client.post()
            raise AgentError("I give up")

        server.answers[:] = answers
        with gateway_to(server.url, tmp_path, model="gpt-4o") as client:
            return type(client.ending(work)).__name__

    assert (ending(answer), ending(scripted, answer)) == (at_first, later)


def test_a_failed_last_call_is_no_score_though_the_agent_ends_well(server, client):
    server.answers += [scripted, failing(500, message="boom")]
    error = client.ending(lambda: [client.post(), client.post()])
    assert (type(error), error.effect) == (faults.ApiError, Effect.RETRIED)
    assert f"{server.url}/v1 failed" in str(error)


def test_an_agent_that_got_past_a_failure_is_scored(server, client):
    server.answers += [failing(500), scripted, failing(404)]
    paths = ["/chat/completions", "/chat/completions", "/responses/input_tokens"]
    assert client.ending(lambda: [client.post(path=path) for path in paths]) is None


def test_a_model_of_the_agents_own_choice_stops_no_other_trial(server, tmp_path):
    server.answers.append(failing(404))
    with gateway_to(server.url, tmp_path, model="gpt-5") as client:
        assert client.ending(client.post) is None


def test_an_unreachable_upstream_is_an_outside_fault(server, tmp_path):
    server.shutdown()
    server.server_close()
    with gateway_to(server.url, tmp_path) as client:
        assert client.post().status == 502
        assert isinstance(client.ending(lambda: None), faults.ApiError)


def test_a_rejected_key_ends_an_agent_that_would_retry(server, client):
    server.default, over = failing(401), threading.Event()
    error = client.ending(lambda: (client.post(), over.wait()), limit=20)
    over.set()
    assert error.effect is Effect.STOPS_AGENT
    assert "check OPENAI_API_KEY" in str(error)


FAULT = faults.ApiError("down")


@pytest.mark.parametrize(
    ("outcomes", "is_scored"),
    [
        ([], True),
        ([Outcome(0, 1, 1), Outcome(10, 10, 10, FAULT), Outcome(20, 21, 21)], True),
        ([Outcome(0, 1, 1), Outcome(10, 10, 10, FAULT), Outcome(40, 41, 41)], False),
        ([Outcome(10, 10, 10, FAULT), Outcome(20, 99)], True),
        ([Outcome(10, 10, 10, FAULT), Outcome(90, 99)], False),
        ([Outcome(0, 1, 1), Outcome(70, 70)], True),
        ([Outcome(0, 1, 1), Outcome(20, 20)], False),
    ],
    ids=["no-call", "blip", "outage", "streaming", "late-stream", "thinking", "silent"],
)
def test_a_timeout_is_scored_unless_the_upstream_took_its_time(outcomes, is_scored):
    assert (faults.verdict(outcomes, (0, 100), True, is_late=True) is None) == is_scored
    assert faults.verdict(outcomes, (0, 100), False, is_late=False) is None


def test_a_rate_limit_holds_back_the_other_trials_of_that_upstream(server, client, tmp_path):
    server.answers.append(failing(429, {"retry-after-ms": "400"}))
    started = time.monotonic()
    assert client.post().status == 429
    with gateway_to(server.url, tmp_path) as other:
        assert other.ending(other.post) is None
    assert time.monotonic() - started >= 0.4


@pytest.mark.parametrize("wait", ["300", formatdate(time.time() + 3600, usegmt=True)], ids=len)
def test_a_trial_that_waits_out_its_time_is_no_score(server, client, tmp_path, wait):
    server.answers.append(failing(429, {"retry-after": wait}))
    client.post()
    with gateway_to(server.url, tmp_path, key="made-up-key-of-another") as unrelated:
        assert unrelated.post().status == 200
    with gateway_to(server.url, tmp_path) as other:
        assert isinstance(other.ending(other.post, limit=0.3), faults.ApiRateLimitError)
    assert len(server.seen) == 2


def test_a_call_that_is_cut_off_has_an_unknown_cost(server, tmp_path, monkeypatch):
    monkeypatch.setattr(access, "_DRAIN_SEC", 0)
    over = threading.Event()
    server.answers.append(lambda handler: handler.stream(iter(lambda: over.wait() and None, 0)))
    with gateway_to(server.url, tmp_path) as client:
        client.open().close()
    over.set()
    assert [each.cost_usd for each in client.usage] == [None]
    assert [call.response for call in client.recorded()] == [None]


def test_a_trials_budget_is_checked_before_each_call(server, tmp_path):
    with gateway_to(server.url, tmp_path, prices=DOLLAR, budget=3, spent_before=1) as client:
        error = client.ending(lambda: [client.post(chat(stream=True)) for _ in range(9)])
    assert (type(error), error.effect) == (faults.TrialBudgetError, Effect.SCORED)
    assert len(server.seen) == 2


def test_a_jobs_budget_is_shared_call_by_call(server, tmp_path):
    def opened(name):
        meter = Ledger(tmp_path, 2.5).meter(name, "trial")
        return gateway_to(server.url, tmp_path, prices=DOLLAR, job_budget=meter)

    with opened("a") as first, opened("b") as second:
        assert [each.post().status for each in (first, second, first)] == [200] * 3
        assert "the budget of $2.5 is spent ($3)" in str(second.ending(second.post))
    assert len(server.seen) == 3


def test_a_budget_does_not_go_on_past_an_unknown_price(server, tmp_path):
    with gateway_to(server.url, tmp_path, budget=1) as client:
        error = client.ending(lambda: [client.post(chat(model="own")) for _ in range(2)])
    assert isinstance(error, CannotRunError)
    assert len(server.seen) == 1


def test_a_403_costs_one_trial_once_another_has_had_a_reply_with_that_key(server, client, tmp_path):
    client.post()
    server.default = failing(403)
    with gateway_to(server.url, tmp_path) as same:
        assert type(same.ending(same.post)) is faults.ApiError
    with gateway_to(server.url, tmp_path, key="made-up-key-of-another") as other:
        assert other.ending(other.post).effect is Effect.STOPS_AGENT


@pytest.mark.parametrize(
    ("calls", "is_sound"),
    [
        ([("A", 503), ("B", 200)], False),
        ([("A", 200), ("A", 503), ("B", 200)], False),
        ([("A", 503), ("B", 200), ("A", 200)], True),
        ([("A", 400), ("B", 400)], False),
        ([("A", 400), ("B", 200)], True),
        ([], True),
    ],
)
def test_a_judges_failed_call_must_be_repeated(server, tmp_path, calls, is_sound):
    server.answers += [scripted if status == 200 else failing(status) for _, status in calls]
    with gateway_to(server.url, tmp_path, is_judge=True) as client:
        for text, _ in calls:
            client.post(chat(text))
    assert (faults.unanswered(client.gateway.calls.outcomes) is None) == is_sound
