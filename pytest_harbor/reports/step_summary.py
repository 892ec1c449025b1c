"""Adds the Markdown report to the page of a GitHub Actions run."""

import os

from pytest_harbor.limits import MIB
from pytest_harbor.reports import markdown
from pytest_harbor.scoring.scorecard import Scorecard
from pytest_harbor.text import printable

#: GitHub drops the whole summary of a step that writes more.
_STEP_BYTES = 1 * MIB


def append(card: Scorecard) -> str | None:
    """Add the report if GitHub Actions asks for it. A failure is only a warning to return."""
    path = os.environ.get("GITHUB_STEP_SUMMARY")
    if not path:
        return None
    try:
        with open(path, "ab") as file:
            file.write(_within(card, _STEP_BYTES - file.tell()))
    except OSError as error:
        return printable(f"The report could not be added to $GITHUB_STEP_SUMMARY: {error}")
    return None


def _within(card: Scorecard, size: int) -> bytes:
    """Return the fullest report of at most `size` bytes, or else the first lines of one."""
    for most_rows in (None, 500, 50, 5):
        content = f"\n{markdown.render(card, most_rows)}\n".encode()
        if len(content) <= size:
            break
    return content[: content.rfind(b"\n", 0, max(size, 0)) + 1]
