"""Showing text that came from a task or an agent."""

from hypothesis import given
from hypothesis import strategies as st

from pytest_harbor.text import printable


@given(st.text())
def test_printable_text_cannot_steer_a_terminal(text):
    assert not set(printable(text + "\x1b]0;x\x07")) & set("\x1b\x07\r\x00\x9b")
