"""Reading task.toml and the instruction, whatever they hold."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cases import TOML, Case, write
from pytest_harbor.errors import TaskError
from pytest_harbor.tasks.config import EnvironmentTable, TaskConfig
from pytest_harbor.tasks.step import without_canary
from pytest_harbor.tasks.task import Task
from pytest_harbor.tasks.toml import validate


@given(st.text().filter(lambda text: "canary" not in text.lower()))
def test_only_leading_canary_and_blank_lines_leave_an_instruction(text):
    assert without_canary(f"\n \n  Go{text}") == f"  Go{text}"
    assert without_canary(f" <!-- Canary 1 -->\n# CANARY\n\nGo{text}") == f"Go{text}"


keys = st.sampled_from([*TaskConfig.model_fields, *EnvironmentTable.model_fields, "name", "memory"])
values = st.recursive(
    st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3),
)


@given(st.dictionaries(keys, values, max_size=3))
def test_any_table_gives_a_task_or_a_clear_error(table):
    try:
        task = Task(Path("nowhere"), validate(TaskConfig, table, "task.toml"))
    except TaskError as error:
        message = str(error)
    else:
        message = "task.toml: " + str([task.keywords, task.warnings, *task.problems()])
    assert message.startswith("task.toml: ")


def load(folder, toml, **case):
    return Task.load(write(Case("task", "format", "", {TOML: toml}, **case), folder))


@pytest.mark.parametrize(
    ("toml", "problem"),
    [
        ('[environment]\nNetwork-Mode = "no-network"', "Network-Mode; did you mean network_mode"),
        ('network_mode = "no-network"', "looks like a network setting"),
        ("[enviroment]\nallow_internet = false", "looks like a network setting"),
        ('[agent]\nallowed_hosts = ["a.example"]', 'needs network_mode = "allowlist"'),
        ('[agent]\nnetwork_mode = "allowlist"\nallowed_hosts = ["a.example:80"]', "leave out"),
        (
            '[agent]\nnetwork_mode = "allowlist"\nallowed_hosts = ["10.99.0.1/24"]',
            "host bits set; write 10.99.0.0/24",
        ),
        ('[environment]\nmemory = "2GB"', "followed by G, M or K"),
        ('[environment]\nmemory = "2G"\nmemory_mb = 1', "disagree"),
        ('artifacts = [{source = "/a", destination = "../b"}]', "relative path"),
        ('[[steps]]\nname = "../up"', "cannot be a folder's name"),
        ('[[steps]]\nname = "A"\n[[steps]]\nname = "a"', "a name of its own"),
        ("[agent]\ntimeout_sec = nan", "agent.timeout_sec: .* greater than 0"),
        ('[environment]\nworkdir = "app"', 'such as "/app"'),
        ('[task]\nname = "no-org"', "org/name"),
        ("a = 1".encode("utf-16"), "save it as UTF-8"),
        ("#" * (2 << 20), "larger than the limit of 1 MiB"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_refused_settings(tmp_path, toml, problem):
    with pytest.raises(TaskError, match=problem):
        load(tmp_path, toml).check()


@pytest.mark.parametrize(
    "toml",
    [
        '[environment]\nos = "Windows"\nworkdir = "C:/app"',
        'environment.mcp_servers = [{name = "a", url = "u", headers = {Max-Tokens = "5"}}]',
    ],
)
def test_settings_that_harbor_accepts(tmp_path, toml):
    assert list(load(tmp_path, toml).problems()) == []


def test_legacy_keys_and_inheritance(tmp_path):
    toml = """
        version = "1.0"
        agent = { allowed_tools = [], user = 1000 }
        verifier = { timeout_sec = 5 }
        environment = { memory = "1.5g", storage = "2048K", allow_internet = false }
        steps = [{ name = "one" }, { name = "two", agent = { network_mode = "public" } }]
    """
    task = load(tmp_path, toml)

    assert (task.config.environment.memory_mb, task.config.environment.storage_mb) == (1536, 2)
    assert [step.agent_network.mode for step in task.steps] == ["no-network", "public"]
    assert {(step.agent_user, step.verifier.timeout_sec) for step in task.steps} == {("1000", 5)}
    assert len(task.warnings) == 1


@pytest.mark.parametrize(
    ("target", "problem"),
    [("../../outside", "outside the task"), ("..", "circle"), ("absent", "broken")],
)
def test_links_in_tests_must_stay_in_the_task(tmp_path, target, problem):
    (tmp_path / "outside").touch()

    with pytest.raises(TaskError, match=problem):
        load(tmp_path, "", symlinks={"tests/link": target}).check()
