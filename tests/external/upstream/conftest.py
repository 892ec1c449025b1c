import json
import ssl
import subprocess
import sys
from pathlib import Path

import pytest

import scripted_model
from cases import DOCKERFILE, dockerfile
from project import docker

# Rewardkit needs a newer Python than bookworm's, so it comes from the next Debian release.
_PYTHON_TOOLS = dockerfile(
    "RUN find /etc/apt/sources.list* -type f -exec sed -i s/bookworm/trixie/g {} +"
    " && apt-get update && apt-get install --yes --no-install-recommends python3-venv",
    "COPY ca.pem /opt/ca.pem",
    "RUN export PIP_CERT=/opt/ca.pem SSL_CERT_FILE=/opt/ca.pem VIRTUAL_ENV=/opt/tools"
    " && python3 -m venv /opt/tools && /opt/tools/bin/pip install uv"
    " && /opt/tools/bin/uv pip install --no-cache harbor-rewardkit==0.2.3 mini-swe-agent==2.4.6"
    " && ln -s /opt/tools/bin/rewardkit /opt/tools/bin/mini-swe-agent /usr/local/bin",
    "ENV LITELLM_LOCAL_MODEL_COST_MAP=True",
)


@pytest.fixture(autouse=True)
def _no_telemetry(monkeypatch):
    monkeypatch.setenv("HARBOR_TELEMETRY", "0")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")


@pytest.fixture(scope="session")
def python_tools():
    """A task's files for an image with Rewardkit and mini-swe-agent. It is built once."""
    import certifi

    trusted = Path(ssl.get_default_verify_paths().cafile or certifi.where()).read_bytes()
    return {DOCKERFILE: _PYTHON_TOOLS, "environment/ca.pem": trusted}


class Model:
    def __init__(self, url, log):
        self.url = url
        self._log = log

    @property
    def prompts(self):
        lines = self._log.read_text(encoding="utf-8").splitlines() if self._log.exists() else []
        return [scripted_model.text_of(json.loads(line)["body"]) for line in lines]


@pytest.fixture
def model(tmp_path_factory, monkeypatch):
    """The scripted model, where both the host and containers reach it, set as OpenAI's API."""
    host = docker("network", "inspect", "bridge", "-f", "{{(index .IPAM.Config 0).Gateway}}")
    log = tmp_path_factory.mktemp("model") / "requests.jsonl"
    command = [sys.executable, scripted_model.__file__, "--host", host.strip(), "--log", log]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        url = f"{server.stdout.readline().strip()}/v1"
        monkeypatch.setenv("OPENAI_BASE_URL", url)
        monkeypatch.setenv("OPENAI_API_BASE", url)
        monkeypatch.setenv("OPENAI_API_KEY", "made-up-key-4b7e1d09")
        yield Model(url, log)
        server.terminate()
