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
    assert evidence in Installs(shell).failure(output, lambda command: False)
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
    ],
)
def test_the_agents_miss_stays_a_miss(shell, output):
    assert Installs(shell).failure(output, lambda command: False) is None
