"""Showing text that came from a task or an agent."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pytest_harbor import text as sinks
from pytest_harbor.masking import Secrets
from pytest_harbor.text import file_tail, printable, tail


@given(st.text())
def test_printable_text_cannot_steer_a_terminal(text):
    assert not set(printable(text + "\x1b]0;x\x07")) & set("\x1b\x07\r\x00\x9b")


SECRET = "sk-0123456789abcdef"
PIECES = [
    "::",
    ":",
    "#",
    "##",
    "[",
    "vso",
    "teamcity",
    "error",
    "\x1b[0m",
    *" \t\r\n\u200b\u2028\xa0",
]


@pytest.fixture
def secret(monkeypatch):
    monkeypatch.setattr(sinks, "SECRETS", Secrets())
    sinks.SECRETS.add("KEY", SECRET)
    return SECRET


@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_no_shown_line_is_a_command_to_a_ci_runner(text):
    for shown in (printable(text), tail(text.encode())):
        for line in shown.replace("\u200b", "").splitlines():
            assert not re.search(r"^\s*::|##(vso|teamcity)?\[", line)
    assert printable(printable(text)) == printable(text)


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("ok\n \t::error::x", "ok\n \t: :error::x"),
        ("a ##[error]x ###[b]", "a ## [error]x ### [b]"),
        ("##VSO[task.complete] ##teamcity[x]", "## VSO[task.complete] ## teamcity[x]"),
        ("#\u200b#[x]", "#\u200b# [x]"),
        ("a.py::test at ::1 ## Title a[1]", "a.py::test at ::1 ## Title a[1]"),
    ],
)
def test_a_command_is_broken_by_one_space_and_other_text_is_kept(text, shown):
    assert printable(text) == shown


def test_a_secret_with_a_colour_in_it_is_masked(secret):
    assert printable(f"\x1b[31m{secret[:5]}\x1b[0m{secret[5:]}") == "[masked]"


def test_tail_masks_a_secret_that_it_or_its_caller_cuts(secret, tmp_path):
    (tmp_path / "log").write_text(secret + "\n" * (65536 - 10))

    assert tail(f"{secret} end".encode(), width=12) == "    [masked] end"
    assert tail(f"{secret[5:]} and {secret[:-5]}".encode()) == "    [masked] and [masked]"
    assert file_tail(tmp_path / "log") == "    [masked]"
