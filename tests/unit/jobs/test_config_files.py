"""Settings that pytest would pass over."""

import pytest
from _pytest.config.findpaths import load_config_dict_from_file
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_harbor.errors import ConfigError
from pytest_harbor.jobs.config_files import Entry, Keys
from pytest_harbor.plugin.options import OPTIONS

OURS = [name for option in OPTIONS for name in option.ini_names]
KEYS = Keys(OURS, ["harbor_gates", "harbor_fail_under"], [*OURS, "addopts", "harbor_mine"])
TABLE = "[tool.pytest.ini_options]\n"


def check(file, text):
    file.write_text(text, encoding="utf-8")
    KEYS.check_file(file, load_config_dict_from_file(file) or {})


@pytest.mark.parametrize(
    "key",
    [
        *("harbor_gats", "harbour_gates", "harbor-gates", "HARBOR_GATES", "habror_gates"),
        *("harborgates", "pytest_harbor_gates", '"--harbor-gates"', "gates", "harbor.gates"),
    ],
)
def test_a_misspelt_gate_is_refused(tmp_path, key):
    with pytest.raises(
        ConfigError, match=r"pyproject.toml: there is no setting harbor|harbor_gate"
    ):
        check(tmp_path / "pyproject.toml", f"{TABLE}{key} = ['mean>=1']")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", "harbor_gates = ['mean>=1']"),
        ("pyproject.toml", "[tool.ruff]\nharbor_gates = ['mean>=1']"),
        ("pyproject.toml", "[[tool.mypy.overrides]]\nharbour_fail_under = 1"),
        ("pyproject.toml", "[pytest]\nharbor_trials = 3"),
        ("pyproject.toml", "[tool.pytest.ini-options.x]\naddopts = '--harbor-gate=mean>=1'"),
        ("pyproject.toml", "[tool.harbor]\ngates = ['mean>=1']"),
        ("pyproject.toml", "[tool.pytest_harbor]\nfail-under = 1"),
        ("pyproject.toml", f"{TABLE}adopts = '--harbor-fail-under=1'"),
        ("pyproject.toml", f"{TABLE}harbor_gates=[]\n[tool.pytest-harbor]\nharbor_gates=['a']"),
        ("pytest.ini", "[tool:pytest]\nharbor_gates = mean>=1"),
        ("pytest.ini", "[pytest]\nmarkers =\n  slow\n  harbor_gates = mean>=1"),
        ("tox.ini", "[pytest]\n[testenv]\nharbor_gates =\n  mean>=1"),
        ("setup.cfg", "[tool:pytest]\n[harbor]\ngates: mean>=1"),
    ],
)
def test_a_misplaced_setting_is_refused(tmp_path, name, text):
    with pytest.raises(ConfigError, match=rf"{name}: .*(Write|mean) (harbor_|addopts)"):
        check(tmp_path / name, text)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", f"{TABLE}harbor_gates = ['a']\nharbor_mine = 1\nother_plugin = 1"),
        ("pyproject.toml", f"{TABLE}addopts = '--harbor-trials=3'"),
        ("pyproject.toml", "[tool.coverage.report]\nfail_under = 90"),
        ("pyproject.toml", "[tool.deploy]\nharbor_registry = 'a'\nharbor_gateway = 'b'"),
        ("pyproject.toml", "[tool.poetry.dependencies]\npytest-harbor = '*'\nharbor-agents = '*'"),
        ("pyproject.toml", "[tool.pytest-harbor.agents.a.env]\nHARBOR_ENV = 'a'"),
        ("pyproject.toml", "[tool.pytest-harbor.agents.my-harbor]\nagent = 'nop'"),
        ("pyproject.toml", "[tool.pytest-harbor.agents.harbor]\nagent = 'nop'"),
        ("pytest.ini", "[pytest]\n# harbor_gats = a\nmarkers =\n  harbor_agent: a marker"),
        ("pytest.ini", "[pytest]\naddopts =\n  --harbor-trials=3\n  --harbor-gate=mean>=1"),
        ("tox.ini", "[pytest]\n[testenv]\ncommands =\n  pytest\n  --harbor-gate=mean>=1"),
    ],
)
def test_a_sound_file_is_accepted(tmp_path, name, text):
    check(tmp_path / name, text)

    assert (tmp_path / name).read_text(encoding="utf-8") == text


@settings(derandomize=True, max_examples=50)
@given(st.sampled_from(["harbor_gates", "harbor_fail_under", "harbor_baseline"]), st.data())
def test_a_gate_that_lacks_any_one_character_is_recognised(name, data):
    at = data.draw(st.integers(0, len(name) - 1))

    meant = Entry("pytest", name[:at] + name[at + 1 :], "1").meant_as(OURS)

    assert name.startswith(meant)


def test_a_misspelt_addopts_is_told_its_name(tmp_path):
    with pytest.raises(ConfigError, match="Did you mean addopts"):
        check(tmp_path / "pyproject.toml", f"{TABLE}addopt = '--harbor-gate=mean>=1'")
