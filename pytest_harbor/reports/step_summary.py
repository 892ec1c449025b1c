"""Adds the Markdown report to the page of a GitHub Actions run."""

import os

from pytest_harbor.limits import MIB
from pytest_harbor.scoring.scorecard import Scorecard

#: GitHub drops the whole summary of a step that writes more.
_STEP_BYTES = 1 * MIB


def append(card: Scorecard) -> str | None:
    """Does nothing outside GitHub Actions. A failure is only told: it must not change a verdict."""
    path = os.environ.get("GITHUB_STEP_SUMMARY")
    if not path:
        return None
    try:
        with open(path, "ab") as file:
            file.write(_within(card, _STEP_BYTES - file.tell()))
    except OSError as error:
        return f"The report could not be added to $GITHUB_STEP_SUMMARY: {error}"
    return None


def _within(card: Scorecard, size: int) -> bytes:
    """The fullest report of at most `size` bytes. If none is so small, the first lines of one."""
    from pytest_harbor.reports import markdown

    for most_rows in (None, 500, 50, 5):
        content = f"\n{markdown.render(card, most_rows)}\n".encode()
        if len(content) <= size:
            break
    return content[: content.rfind(b"\n", 0, max(size, 0)) + 1]
