"""Properties of everything that reads untrusted bytes."""

import io
import json
import math
import os
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cases import COMPOSE, TOML, Case, write
from pytest_harbor.environments.unpacking import Allowance, Download
from pytest_harbor.errors import DownloadLimitError, TaskError, TrialError
from pytest_harbor.masking import Secrets
from pytest_harbor.results.job import JobFolder
from pytest_harbor.results.outcome import total
from pytest_harbor.results.rewards import parse_rewards
from pytest_harbor.tasks import files, scripts
from pytest_harbor.tasks.config import EnvironmentTable, TaskConfig
from pytest_harbor.tasks.step import without_canary
from pytest_harbor.tasks.task import Task
from pytest_harbor.tasks.toml import validate
from pytest_harbor.text import printable

finite = st.floats(allow_nan=False, allow_infinity=False)


@given(st.dictionaries(st.text(), finite, min_size=1), finite, st.sampled_from(["", "\ufeff"]))
def test_rewards_survive_being_written(rewards, number, bom):
    assert parse_rewards("reward.json", (bom + json.dumps(rewards)).encode()) == rewards
    assert parse_rewards("reward.txt", f"{bom} {number}\r\n".encode()) == {"reward": number}


@given(st.sampled_from(["reward.json", "reward.txt"]), st.binary() | st.text().map(str.encode))
def test_any_reward_file_gives_finite_numbers_or_a_clear_error(name, content):
    with suppress(TrialError):
        assert all(map(math.isfinite, parse_rewards(name, content).values()))


@pytest.mark.parametrize(
    "content",
    ["1", "{}", "[1]", '{"a": "1"}', '{"a": NaN}', '{"a": 1e999}', '{"a": {"b": 1}}', "[" * 99999],
    ids=lambda content: content[:20],
)
def test_json_that_is_no_reward(content):
    with pytest.raises(TrialError, match="object of finite numbers"):
        parse_rewards("reward.json", content.encode())


@given(st.lists(st.text("ab", min_size=6, max_size=9), max_size=3), st.lists(st.text("abc")))
def test_chunk_borders_make_no_difference_to_masking(values, chunks):
    secrets = Secrets()
    for value in values:
        secrets.add("NAME", value)

    masked = b"".join(secrets.mask_stream(chunk.encode() for chunk in chunks)).decode()

    assert masked == secrets.mask("".join(chunks))
    assert not any(value in masked for value in values)


@given(st.text(st.characters(categories=["L", "Po"]), min_size=3), st.integers(10**6, 10**9))
def test_masking_keeps_json_valid(text, number):
    secret, secrets = f"sk-{text}", Secrets()
    for value in (secret, str(number), json.dumps({"key": secret})):
        secrets.add("KEY", value)
    document = json.dumps([f"a {secret} b", number, number * 10, {"key": secret}])

    assert json.loads(secrets.mask(document))[0] == "a [masked] b"


names = st.lists(st.sampled_from(["a", "b", "..", ".", ""]), max_size=4).map("/".join)
kinds = st.sampled_from([tarfile.REGTYPE, tarfile.DIRTYPE, tarfile.SYMTYPE, tarfile.LNKTYPE])


def unpack(members, target, **options):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, kind, link in [("", tarfile.DIRTYPE, ""), *members]:
            member = tarfile.TarInfo(f"top/{name}")
            member.type, member.linkname = kind, link
            archive.addfile(member)
    buffer.seek(0)
    with tarfile.open(fileobj=buffer, mode="r|") as archive:
        Download(target, Secrets(), **options).unpack(archive.next(), archive)


@given(st.lists(st.tuples(names, kinds, names), max_size=8))
def test_no_archive_writes_or_points_outside_its_folder(members):
    with tempfile.TemporaryDirectory() as scratch:
        target = Path(scratch, "x/y/z/target").resolve()

        unpack(members, target)

        for path in files.walk(Path(scratch).resolve()):
            assert path in target.parents or Path(os.path.realpath(path)).is_relative_to(target)


def test_excludes_and_the_file_limit(tmp_path):
    paths = ["a.o", "src/a.o", "src/a.c", "cache/x", "src/cache/y", "top.txt", "src/top.txt"]
    members = [(name, tarfile.REGTYPE, "") for name in paths]
    members.insert(0, ("src", tarfile.DIRTYPE, ""))

    unpack(members, tmp_path / "out", exclude=["*.o", "cache/", "./top.txt"])

    assert sorted(path.name for path in tmp_path.glob("out/**/*")) == ["a.c", "src", "top.txt"]
    with pytest.raises(DownloadLimitError):
        unpack(members, tmp_path / "more", allowance=Allowance(files=3))


@given(st.text())
def test_printable_text_cannot_steer_a_terminal(text):
    assert not set(printable(text + "\x1b]0;x\x07")) & set("\x1b\x07\r\x00\x9b")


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


def test_an_infinite_timeout_is_no_limit(project):
    toml = """
        agent = { timeout_sec = inf }
        verifier = { timeout_sec = inf, collect = [{ command = "true", timeout_sec = inf }] }
        [environment]
        build_timeout_sec = inf
        healthcheck = { command = "true", timeout_sec = inf }
    """
    project.task(files={TOML: toml, COMPOSE: "services:\n  main: {}\n"})

    project.run("--harbor-timeout-multiplier=2").assert_outcomes(passed=1)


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


@pytest.mark.parametrize(
    ("shell", "runs"),
    [
        ("/tests/lib/h.sh", True),
        ('. "$(dirname "$0")/lib/h.sh"', True),
        ("RUN true && bash -e /h.sh", True),
        ("cmp /app/h.sh /tests/data/h.sh", False),
        ("COPY h.sh /", False),
        ("bash /path.sh", False),
        ("$(a)" * 50 + " h.sh", False),
    ],
)
def test_running_a_script_is_told_from_reading_it(shell, runs):
    assert scripts.runs(shell, "h.sh") == runs


def test_usage_that_is_partly_unknown_is_unknown():
    assert (total([1, 2]), total([1, None]), total([])) == (3, None, None)


def test_each_line_of_a_key_file_is_masked():
    secrets = Secrets()
    secrets.add("KEY", "a" * 20 + "\n" + "b" * 20)

    assert secrets.mask("a" * 20 + " " + "b" * 20) == "[masked] [masked]"


def test_jobs_started_together_get_folders_of_their_own(tmp_path):
    assert len({JobFolder.create(tmp_path, None).path for _ in range(5)}) == 5
