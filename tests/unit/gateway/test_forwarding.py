"""What reaches the upstream, what comes back, and who may ask."""

import http.client
import json
import os
import socket
import threading

import pytest

import upstreams
from gateways import KEY, chat, gateway_to
from pytest_harbor import limits
from pytest_harbor.errors import ConfigError
from pytest_harbor.gateway.access import Gateway
from pytest_harbor.gateway.faults import ApiError, ModelCallLimitError
from pytest_harbor.gateway.upstreams import ANTHROPIC, GEMINI, OPENAI, Upstream

CHUNK = {"choices": [{"index": 0, "delta": {"content": "a"}}]}
LAST = {
    "choices": [{"finish_reason": "stop"}],
    "usage": {"prompt_tokens": 5, "completion_tokens": 2},
}


def test_the_bytes_pass_unchanged_and_the_key_takes_the_tokens_place(server, client):
    body = '{ "model" :"gpt-4o",\n"messages": [{"role": "user", "content": "é"}] }'.encode()
    server.answers.append(lambda handler: handler.reply(200, {"a": 1}, request_id="r1"))
    reply = client.post(body, anthropic_beta="b", x_api_key=client.token, cookie="c=1")
    assert (reply.status, reply.text, reply.headers["request-id"]) == (200, '{"a": 1}', "r1")
    (seen,) = server.seen
    assert (seen.path, seen.raw) == ("/v1/chat/completions", body)
    assert (seen.headers["authorization"], seen.headers["anthropic-beta"]) == (f"Bearer {KEY}", "b")
    assert client.token not in str(seen.headers)
    assert "cookie" not in seen.headers


def test_a_stream_is_passed_on_as_it_comes(server, client):
    was_read = threading.Event()

    def events():
        yield CHUNK
        assert was_read.wait(10)
        yield LAST

    server.answers.append(lambda handler: handler.stream(events()))
    with client.open() as response:
        assert json.loads(response.readline().removeprefix(b"data: ")) == CHUNK
        was_read.set()
        assert b"stop" in response.read()


def test_a_call_is_counted_though_its_client_has_left(server, tmp_path):
    has_left = threading.Event()

    def events():
        yield CHUNK
        has_left.wait(10)
        yield from [CHUNK] * 50 + [LAST]

    server.answers.append(lambda handler: handler.stream(events()))
    with gateway_to(server.url, tmp_path) as client:
        client.open().close()
        has_left.set()
    assert [each.completion_tokens for each in client.usage] == [2]


def test_a_stream_that_breaks_off_does_so_for_the_client_too(server, client):
    server.answers.append(lambda handler: handler.stream([CHUNK, None]))
    with pytest.raises(http.client.IncompleteRead):
        client.post()
    assert isinstance(client.ending(lambda: None), ApiError)


def test_a_token_works_for_its_own_trial_and_phase_only(server, client, tmp_path):
    with gateway_to(server.url, tmp_path) as other:
        assert client.post(authorization=f"Bearer {other.token}").status == 401
    assert client.post(authorization=f"Bearer {KEY}").status == 401
    assert client.post(authorization="").status == 401
    assert client.ending(lambda: None) is None
    assert client.post().status == 401
    assert server.seen == []


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("GET", "/chat/completions"),
        ("POST", "/files"),
        ("POST", "/chat/completions/../../organization/admin_api_keys"),
        ("POST", "/responses/resp_1/cancel"),
        ("POST", "/messages"),
    ],
)
def test_only_model_calls_are_passed_on(server, client, method, path):
    assert client.post(path=path, method=method).status == 404
    assert server.seen == []


def test_a_key_in_the_query_is_replaced_too(server, tmp_path):
    with gateway_to(server.url, tmp_path, GEMINI) as client:
        path = f"/models/gemini-2.5-flash:streamGenerateContent?alt=sse&key={client.token}"
        assert client.post({"contents": []}, path, authorization="").status == 200
    (seen,) = server.seen
    assert seen.path == "/v1beta/models/gemini-2.5-flash:streamGenerateContent?alt=sse"
    assert seen.headers["x-goog-api-key"] == KEY


def test_an_error_that_quotes_the_key_is_masked(server, client):
    server.answers.append(upstreams.failing(400, message=f"not with {KEY}"))
    assert "not with [masked]" in client.post().text


def test_a_redirect_does_not_take_the_key_elsewhere(server, client):
    with upstreams.upstream() as other:
        server.answers.append(upstreams.failing(307, {"location": other.url}, message="moved"))
        assert isinstance(client.ending(client.post), ApiError)
        assert other.seen == []


@pytest.mark.parametrize(
    "asked",
    [
        {"tools": [{"type": "web_search_20250305", "name": "web_search"}]},
        {"tools": [{"type": "mcp", "server_url": "https://example.com"}]},
        {"tools": {"googleSearch": {}}},
        {"messages": [{"role": "user", "tools": [{"type": "web_search"}]}]},
        {"web_search_options": {}},
        {"plugins": [{"id": "web"}]},
        {"model": "openai/gpt-4o:online"},
    ],
    ids=str,
)
def test_the_providers_web_search_is_off_where_the_network_is_restricted(server, tmp_path, asked):
    own_tool = {"type": "function", "function": {"name": "web_search"}}
    with gateway_to(server.url, tmp_path, allows_web=False) as client:
        assert "restricts the network" in client.post(chat(**asked)).text
        assert server.seen == []
        assert client.post(chat(tools=[own_tool, {"name": "mcp__web_search"}])).status == 200
    with gateway_to(server.url, tmp_path) as client:
        assert client.post(chat(**asked)).status == 200


def test_garbage_and_a_stalled_request_cost_nothing_else(server, client):
    address = client.url.hostname, client.url.port
    head = f"POST /v1/chat/completions HTTP/1.1\r\nHost: a\r\nAuthorization: {client.token}\r\n"
    with socket.create_connection(address) as stalled, socket.create_connection(address) as noise:
        stalled.sendall(f"{head}Content-Length: 99\r\n\r\n{{".encode())
        noise.sendall(bytes(range(256)))
        assert b" 400 " in noise.recv(100)
        for body in (b"\xff", b"[]", b"[" * 100_000):
            assert client.post(body).status == 400
        assert client.ending(client.post) is None
    assert len(server.seen) == 1


def test_a_request_past_the_limit_is_refused_before_it_is_read(server, client):
    size = str(limits.MODEL_CALL_BYTES + 1)
    error = client.ending(lambda: client.post(b"{", content_length=size))
    assert isinstance(error, ModelCallLimitError)
    assert "64 MiB" in str(error)
    assert server.seen == []


def test_a_large_request_arrives_whole(server, client):
    assert client.post(chat("é" * limits.MIB)).status == 200
    assert json.loads(server.seen[0].raw) == chat("é" * limits.MIB)


def test_the_hosts_certificates_apply(tmp_path, monkeypatch):
    tls, authority = upstreams.certificate(tmp_path)
    with upstreams.upstream(tls) as server:
        with gateway_to(server.url, tmp_path) as client:
            assert "CERTIFICATE_VERIFY_FAILED" in str(client.ending(client.post))
        monkeypatch.setenv("SSL_CERT_FILE", str(authority))
        with gateway_to(server.url, tmp_path) as client:
            assert client.post().status == 200


def test_the_hosts_proxy_applies_upstream_and_not_to_the_gateway(server, tmp_path, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", server.url)
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "example.org")
    with gateway_to("http://localhost:9", tmp_path) as client:
        assert client.post().status == 200
    assert server.seen[0].path == "http://localhost:9/v1/chat/completions"
    assert os.environ["no_proxy"] == "example.org,127.0.0.1"


API_KEY, TOKEN = {"ANTHROPIC_API_KEY": "made-up-a1b2c3"}, {"ANTHROPIC_AUTH_TOKEN": "made-up-d4e5f6"}
PROXY = {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}


@pytest.mark.parametrize(
    ("host", "variant", "sent"),
    [
        (API_KEY | TOKEN, {}, {"x-api-key": "made-up-a1b2c3"}),
        (API_KEY | TOKEN | PROXY, {}, {"authorization": "Bearer made-up-d4e5f6"}),
        (TOKEN | PROXY, API_KEY, {"x-api-key": "made-up-a1b2c3"}),
        (API_KEY, PROXY | {"ANTHROPIC_API_KEY": ""}, {}),
    ],
)
def test_only_the_key_that_is_meant_for_an_upstream_is_sent(monkeypatch, host, variant, sent):
    for name, value in host.items():
        monkeypatch.setenv(name, value)
    assert Upstream.of(ANTHROPIC, variant).authentication == sent


@pytest.mark.parametrize("url", ["model/v1", "ftp://a", "http://", "http://a:port"])
def test_what_is_no_url_is_named(url):
    with pytest.raises(ConfigError, match="OPENAI_BASE_URL must be a URL"):
        Upstream.of(OPENAI, {"OPENAI_BASE_URL": url})


def test_no_variable_of_a_variant_holds_a_key(monkeypatch):
    for name, value in (API_KEY | TOKEN | PROXY).items():
        monkeypatch.setenv(name, value)
    env = {"MINE": "x-api-key: made-up-a1b2c3", "URL": "http://127.0.0.1:9/", "OTHER": "1"} | TOKEN
    upstream = Upstream.of(ANTHROPIC, env)
    gateway = Gateway([upstream])
    token, url = gateway.token(upstream), gateway.url_in_container(upstream)
    assert gateway.variables(env | {"NO_PROXY": "db"}) == {
        **dict.fromkeys(["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"], token),
        **dict.fromkeys(["ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "URL"], url),
        **dict.fromkeys(["NO_PROXY", "no_proxy"], "db,127.0.0.1"),
        "MINE": f"x-api-key: {token}",
        "OTHER": "1",
    }
