"""What counts as a trace of a clean run, and when `changes.json` says that it is cut."""

import stat
from types import SimpleNamespace

import pytest

from pytest_harbor.environments.bulk_files import File
from pytest_harbor.environments.tracking import Change
from pytest_harbor.verification.diffs import describe
from pytest_harbor.verification.traces import ended_processes, is_own_log, moved_files


def added(text):
    return Change(None, File(stat.S_IFREG | 0o644).holding(text.encode()))


def test_written_and_removed_files_have_moved_but_not_bytecode_or_our_logs():
    then = {"/same": added("a"), "/state": added("1"), "/gone": added("a")}
    now = {"/same": added("a"), "/state": added("2"), "/new": added("")}
    now |= {"/app/__pycache__/a.pyc": added("a"), "/logs/agent/a": added("a")}
    assert moved_files(then, now) == {"/state", "/gone", "/new"}


@pytest.mark.parametrize(
    ("path", "text", "is_log"),
    [
        ("/tmp/server.log", "ab", True),
        ("/app/nohup.out", "ab", True),
        ("/tmp/server.log", "b", False),
        ("/app/named.log", "ab", False),
        ("/app/catalog.jsonl", "ab", False),
    ],
)
def test_a_servers_own_log_only_grows_and_is_not_named_by_the_tests(path, text, is_log):
    assert is_own_log(path, {path: added("a")}, {path: added(text)}, {"named.log"}) == is_log


def test_a_sleep_that_ends_is_no_trace():
    assert ended_processes(["a", "b", "sleep 1", "/bin/sleep 2"], ["b", "c"]) == ["a"]


@pytest.mark.parametrize(
    ("text", "is_cut"),
    [("a\n", False), ("\0", False), ("a\n" * 6000, True), ("a" * 300_000, True)],
    ids=["short", "binary", "many-lines", "large"],
)
def test_a_text_too_long_for_a_diff_sets_truncated(text, is_cut):
    tracker = SimpleNamespace(
        has_original_at_hand=lambda path: True, read_originals=dict.fromkeys, read=dict
    )
    assert describe({"/app/a": added(text)}, tracker, "/app").truncated == is_cut
