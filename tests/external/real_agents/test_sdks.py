"""The vendors' own SDKs through the gateway, over TLS, streamed or not, and replayed."""

import json
import os
import subprocess
import sys

import pytest

import upstreams
from gateways import KEY, gateway_to
from pytest_harbor.gateway.upstreams import VENDORS

MODELS = {
    "anthropic": "claude-haiku-4-5",
    "openai": "gpt-5",
    "gemini": "gemini-2.5-flash",
}
ASKING = """
USER = [{"role": "user", "content": "Hi"}]

def anthropic(model, **where):
    from anthropic import Anthropic
    messages, asked = Anthropic(**where).messages, dict(model=model, max_tokens=9, messages=USER)
    yield messages.create(**asked).content[0].text
    with messages.stream(**asked) as stream:
        yield stream.get_final_text()

def openai(model, **where):
    from openai import OpenAI
    client = OpenAI(**where)
    chat, respond = client.chat.completions.create, client.responses.create
    yield chat(model=model, messages=USER).choices[0].message.content
    yield "".join(c.choices[0].delta.content for c in chat(model=model, messages=USER, stream=True))
    yield respond(model=model, input="Hi").output_text
    yield list(respond(model=model, input="Hi", stream=True))[-1].response.output_text

def gemini(model, base_url=None, api_key=None):
    from google import genai
    with genai.Client(api_key=api_key, http_options={"base_url": base_url}) as client:
        yield client.models.generate_content(model=model, contents="Hi").text
        pieces = client.models.generate_content_stream(model=model, contents="Hi")
        yield "".join(piece.text for piece in pieces)
"""
AGENT = """
import asking
from pytest_harbor import Agent

class Asks(Agent):
    def run(self, instruction, environment, context):
        vendor, model = self.model.split("/")
        assert context.base_url.startswith("http://127.0.0.1:")
        said = getattr(asking, vendor)(model, base_url=context.base_url, api_key=context.api_key)
        if set(said) == {"Done."}:
            environment.exec("echo hello > /app/out.txt")
"""


@pytest.fixture
def server(tmp_path, monkeypatch):
    tls, authority = upstreams.certificate(tmp_path)
    monkeypatch.setenv("NODE_EXTRA_CA_CERTS", str(authority))
    with upstreams.upstream(tls) as running:
        yield running


def test_a_python_agent_gets_cost_a_trajectory_and_a_replay(project, server, monkeypatch):
    project.task()
    project.write("asking.py", ASKING)
    project.write("mine.py", AGENT)
    for vendor in VENDORS.values():
        monkeypatch.setenv(vendor.key_variable, KEY)
        monkeypatch.setenv(vendor.url_variable, server.url + vendor.base_path)
    agents = [f"--harbor-agent=mine:Asks@{vendor}/{model}" for vendor, model in MODELS.items()]

    project.pytest(*agents).assert_outcomes(passed=3)
    numbers = [trial["numbers"] for trial in project.trials]
    assert [(each["turns"], each["tokens"]) for each in numbers] == [(2, 220), (4, 440), (2, 220)]
    assert all(each["cost"] > 0 for each in numbers)
    assert all(KEY in str(request.headers) for request in server.seen)

    project.pytest(*agents, f"--harbor-replay={project.job}").assert_outcomes(passed=3)
    assert len(server.seen) == 8


@pytest.mark.parametrize("vendor", MODELS)
def test_each_sdk_finds_the_gateway_in_a_containers_variables(server, tmp_path, vendor):
    script = f"{ASKING}\nimport json; print(json.dumps([*{vendor}({MODELS[vendor]!r})]))"
    with gateway_to(server.url, tmp_path, VENDORS[vendor]) as client:
        inside = client.gateway.url_in_container(client.upstream)
        variables = client.gateway.variables({}).items()
        env = {name: value.replace(inside, client.url.geturl()) for name, value in variables}
        # An SDK that missed the variables would fail here, and not call its vendor.
        env |= {"HTTPS_PROXY": "http://127.0.0.1:9", "PATH": os.defpath}
        printed = subprocess.check_output([sys.executable, "-c", script], env=env)
    assert set(json.loads(printed)) == {"Done."}
    assert len(client.usage) == len(json.loads(printed))
