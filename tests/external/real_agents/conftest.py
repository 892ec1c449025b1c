import os

import pytest
from agent_project import AgentProject

import scripted_model


@pytest.fixture
def agents(project, monkeypatch):
    for name in ("ANTHROPIC_AUTH_TOKEN", "CLAUDE_CODE_OAUTH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("NPM_CONFIG_USERCONFIG", _NPM_SETTINGS)
    monkeypatch.setenv("NPM_CONFIG_CACHE", _NPM_CACHE)
    with scripted_model.serving(log=project.path / "requests.jsonl") as url:
        yield AgentProject(project, monkeypatch, url)


# pytester moves HOME.
_NPM_SETTINGS = os.environ.get("NPM_CONFIG_USERCONFIG") or os.path.expanduser("~/.npmrc")
_NPM_CACHE = os.environ.get("NPM_CONFIG_CACHE") or os.path.expanduser("~/.npm")
