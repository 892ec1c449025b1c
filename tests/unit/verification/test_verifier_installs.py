"""A verifier's failed install is told from the agent's miss by facts."""

import pytest

from pytest_harbor.verification.installs import Installs

APT = "apt-get update && apt-get install -y -qq python3-pytest curl\n"
UV = "curl -LsSf https://astral.sh/uv/0.9.7/install.sh | sh\n"
UVX = "uvx \\\n  -w pytest==8.4.1 \\\n  pytest --ctrf /logs/verifier/ctrf.json /tests/t.py\n"
PIP = "pip install pytest==8.4.1\n"
REPORTS = "pytest --junitxml=/logs/verifier/junit.xml\n"
NO_APT = "E: Unable to locate package python3-pytest\n"
NO_PIP = "ERROR: No matching distribution found for {}\n"
NO_UV = "error: Failed to fetch: `https://index/pytest/`\n"
NO_NPM = "npm error code ENOTFOUND\n"
NO_FILE = "/tests/test.sh: line 2: /app/mytool: No such file or directory\n"
STARTED = "===== test session starts =====\n"


def missing(program):
    return f"/tests/test.sh: line 3: {program}: command not found\n"


@pytest.mark.parametrize(
    ("shell", "output", "evidence"),
    [
        (APT + "pytest-3 /tests", NO_APT + missing("pytest-3"), "pytest-3 was never installed"),
        (UV + UVX, missing("curl") + missing("uvx"), "uvx was never installed"),
        (UVX, "error: Failed to fetch: `https://index/pytest/`\n", "wrote no /logs/verifier/ctrf"),
        (PIP + REPORTS, NO_PIP.format("pytest==8.4.1"), "wrote no /logs/verifier/junit.xml"),
        (PIP, "/usr/bin/python3: No module named pytest\n", "pytest was never installed"),
        ("npm i -g mocha@10 >/dev/null 2>&1; mocha", missing("mocha"), "mocha was never"),
    ],
)
def test_a_failed_install_is_found_only_if_the_container_confirms_it(shell, output, evidence):
    assert evidence in Installs(shell).failure(output, lambda command: False).evidence
    assert Installs(shell).failure(output, lambda command: True) is None


@pytest.mark.parametrize(
    ("shell", "output"),
    [
        pytest.param(APT + "mytool", NO_APT + missing("mytool"), id="the agent's program"),
        pytest.param(PIP + "python -m app", "/bin/python: No module named app\n", id="its module"),
        pytest.param("pip install . && " + REPORTS, NO_PIP.format("x"), id="its project"),
        pytest.param("pip install -e app\n" + REPORTS, NO_PIP.format("app"), id="editable"),
        pytest.param(PIP + "pip install /app\n" + REPORTS, NO_PIP.format("x"), id="its dependency"),
        pytest.param(PIP + REPORTS, "Segmentation fault\n", id="its crash"),
        pytest.param(PIP + REPORTS, STARTED + NO_PIP.format("pytest"), id="its words"),
        pytest.param(PIP + REPORTS, NO_APT, id="another installer's words"),
        pytest.param("# pip install pytest\npytest", missing("pytest"), id="a comment"),
        pytest.param(APT + "/app/mytool", NO_APT + NO_FILE, id="its program, by path"),
        pytest.param("pip install -r requirements.txt", NO_PIP.format("pytest"), id="its list"),
        pytest.param("pip install -r /tests/requirements.txt .", NO_PIP.format("x"), id="mixed"),
        pytest.param("cd /tests; cd /app; npm ci", NO_NPM, id="its lock file"),
        pytest.param("uv run " + REPORTS, "  No solution found when resolving", id="its pins"),
    ],
)
def test_the_agents_miss_stays_a_miss(shell, output):
    installs = Installs(shell, {"requirements.txt": "pytest==8.4.1\n"})
    assert installs.failure(output, lambda command: False, "Write /app/mytool.") is None


@pytest.mark.parametrize(
    ("shell", "output", "is_certain"),
    [
        ("apt-get update && apt-get install -y python3-pytest && pytest-3", NO_APT, False),
        ("apt-get install -y ripgrep; rg a", NO_APT + missing("rg"), False),
        ('P="jq python3-pytest"; apt-get install $P; pytest-3', missing("pytest-3"), True),
        ("apt-get install $(cat /tests/list) && pytest-3", NO_APT, False),
        ("pip install -r /tests/requirements.txt && pytest", NO_PIP.format("pytest"), False),
        ("cd /tests; pip install -r requirements.txt; pytest", missing("pytest"), True),
        ("uvx --with pytest pytest /tests", NO_UV, False),
        ("cd /tests; uv run " + REPORTS, NO_UV, False),
        ("cd /tests && npm ci && npm test", NO_NPM, False),
        ("npm ci && npm test", missing("npm"), False),
        (PIP + "python app.py && " + REPORTS, NO_PIP.format("pytest"), False),
    ],
)
def test_a_failure_that_rests_on_printed_words_is_not_certain(shell, output, is_certain):
    installs = Installs(shell, {"requirements.txt": "# Pinned.\npytest==8.4.1\n"})
    assert installs.failure(output, lambda command: False).is_certain == is_certain


def test_an_installers_words_do_not_count_if_its_packages_are_there():
    assert Installs(APT + "./app").failure(NO_APT, lambda command: "dpkg -s" in command) is None
