import os

import pytest

import upstreams
from gateways import gateway_to
from pytest_harbor.gateway.upstreams import VENDORS


@pytest.fixture(autouse=True)
def _no_settings_of_the_host(monkeypatch):
    ours = {name for vendor in VENDORS.values() for name in (*vendor.keys, *vendor.urls)}
    for name in ours | {name for name in os.environ if name.lower().endswith("_proxy")}:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def server():
    with upstreams.upstream() as running:
        yield running


@pytest.fixture
def client(server, tmp_path):
    with gateway_to(server.url, tmp_path) as opened:
        yield opened
