"""Which verifiers get a token in the key's place."""

from unittest.mock import Mock

import pytest

from gateways import KEY, Client
from pytest_harbor.agents.command import CommandAgent
from pytest_harbor.agents.config import AgentConfig
from pytest_harbor.context import HostVariables
from pytest_harbor.gateway.access import Gateway
from pytest_harbor.gateway.faults import ReplayError
from pytest_harbor.gateway.judges import Judge, verifier_env
from pytest_harbor.gateway.terms import ModelUse
from pytest_harbor.trials.model_calls import exposed_keys
from summaries import job, outcome, using
from upstreams import failing

CURL = "curl https://api.openai.com/v1/responses"


@pytest.mark.parametrize(
    ("env", "script", "has_gateway", "gets_token"),
    [
        ({}, "", True, True),
        ({"OPENAI_API_BASE": "http://127.0.0.1:9/v1/"}, "", True, True),
        ({"OPENAI_BASE_URL": "https://api.openai.com/v1"}, "", True, True),
        ({}, "url=${OPENAI_BASE_URL:-https://api.openai.com/v1}", True, True),
        ({"OPENAI_BASE_URL": "http://sidecar/v1"}, "", True, False),
        ({}, CURL, True, False),
        ({}, "", False, False),
    ],
)
def test_a_judge_gets_a_token_if_it_would_use_it_here(
    tmp_path, monkeypatch, env, script, has_gateway, gets_token
):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:9/v1")
    monkeypatch.setattr(Gateway, "connect", Mock())
    (tmp_path / "test.sh").write_text(script)
    step, given = Mock(verifier=Mock(tests=[tmp_path], env={})), {}
    judge = Judge(step, None, env | {"JUDGE_KEY": KEY}, ModelUse(tmp_path, has_gateway), tmp_path)
    judge.run(given.update, 10, TimeoutError())
    assert given["JUDGE_KEY"].startswith("sk-harbor-" if gets_token else KEY)


def step_with(**env):
    return Mock(verifier=Mock(tests=[], env=env))


def test_a_judges_own_key_goes_through_the_gateway(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key-of-the-agent")
    monkeypatch.setenv("JUDGE_KEY", KEY)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    gateways = []
    monkeypatch.setattr(Gateway, "connect", lambda self, *_, **__: gateways.append(self))

    def script(env):
        assert env["OPENAI_API_KEY"].startswith("sk-harbor-")
        Client(gateways[0], *gateways[0]._tokens, tmp_path).post()

    server.answers.append(failing(400))
    step, models = step_with(OPENAI_API_KEY="${JUDGE_KEY}"), ModelUse(tmp_path)
    Judge(step, None, {"OPENAI_API_KEY": KEY}, models, tmp_path).run(script, 10, TimeoutError())
    assert server.seen[0].headers["authorization"] == f"Bearer {KEY}"
    assert "was refused" in str(*models.judge_faults)


@pytest.mark.parametrize("stated", ["sk-dummy-of-a-test", "${UNSET_KEY:-sk-dummy-of-a-test}"])
def test_a_key_that_the_task_spells_out_is_no_judge(tmp_path, stated):
    env, models, given = {"OPENAI_API_KEY": "sk-dummy-of-a-test"}, ModelUse(tmp_path), {}
    Judge(step_with(OPENAI_API_KEY=stated), None, env, models, tmp_path).run(given.update, 9, None)
    assert (given, models.judge_costs) == (env, [])


@pytest.mark.parametrize(
    ("stated", "is_recorded", "gets_stand_in"),
    [("${K}", False, True), ("${K:-}", True, True), ("${K:-}", False, False)],
)
def test_a_replayed_judge_needs_no_key(tmp_path, stated, is_recorded, gets_stand_in):
    models = Mock(recording=lambda *_: Mock(is_file=lambda: is_recorded))
    env = verifier_env(step_with(OPENAI_API_KEY=stated), Mock(variables=HostVariables([])), models)
    assert (env["OPENAI_API_KEY"] != stated) == gets_stand_in


def test_a_judge_that_goes_around_the_gateway_is_not_replayed(tmp_path, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    env = {"OPENAI_API_KEY": KEY, "OPENAI_BASE_URL": "http://sidecar/v1"}
    with pytest.raises(ReplayError, match="goes around"):
        Judge(step_with(), None, env, Mock(), tmp_path).run(Mock(), 9, None)


@pytest.mark.parametrize(
    ("model", "env", "has_gateway", "is_exposed"),
    [
        (None, {"ANTHROPIC_API_KEY": KEY}, True, False),
        (None, {"HEADER": f"Bearer {KEY}"}, True, False),
        (None, {"OPENAI_API_KEY": "sk-dummy-of-a-test"}, False, False),
        (None, {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": "http://sidecar"}, False, True),
        ("openai/gpt-5", {"ANTHROPIC_API_KEY": KEY}, True, False),
        ("other/model", {"ANTHROPIC_API_KEY": KEY}, False, True),
    ],
)
def test_a_variants_key_is_kept_on_the_host_or_named(
    monkeypatch, model, env, has_gateway, is_exposed
):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-key-of-another")
    config = AgentConfig(name="it", agent="command", command="true", model=model, env=env)
    agent = CommandAgent(config, Mock(settings=Mock(no_gateway=False)))
    assert (bool(agent.model_upstream), bool(exposed_keys(agent))) == (has_gateway, is_exposed)


def test_a_trial_with_no_judge_adds_nothing_to_the_judges_cost():
    def decided(**fields):
        summary = job({"judged": [using(judge_cost=2)], "other": [using() | fields]})
        return outcome(summary, "sum(judge_cost)<=5")

    all_known = outcome(job({"judged": [using(judge_cost=2)]}), "sum(judge_cost)<=5")
    assert decided(without_judge=True) == all_known != decided()
