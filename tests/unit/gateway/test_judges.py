"""Which verifiers get a token in the key's place."""

from unittest.mock import Mock

import pytest

from gateways import KEY
from pytest_harbor.gateway.access import Gateway
from pytest_harbor.gateway.judges import Judge
from pytest_harbor.gateway.terms import ModelUse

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
    step, given = Mock(verifier=Mock(tests=[tmp_path])), {}
    judge = Judge(step, None, env | {"JUDGE_KEY": KEY}, ModelUse(tmp_path, has_gateway), tmp_path)
    judge.run(given.update, 10, TimeoutError())
    assert given["JUDGE_KEY"].startswith("sk-harbor-" if gets_token else KEY)
