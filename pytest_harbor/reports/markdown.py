"""Lays the report out as GitHub-flavoured Markdown."""

import re

from pytest_harbor.reports import document
from pytest_harbor.reports.document import FigureTable
from pytest_harbor.reports.explanation import merger_notice
from pytest_harbor.reports.terminal import one_line
from pytest_harbor.scoring.scorecard import Scorecard

# Markup anywhere in a line, what would start a list or a quote, and what would become a link.
_MARKUP = re.compile(
    r"[\\`*\[\]<|&~$#]|(?<![^\W_])_|_(?![^\W_])|^[-+>=]|(?<=\d)[.)](?= )|:(?=\S)|(?<=www)\.",
    re.IGNORECASE,
)
_ADDRESS = re.compile(r"@(?=[\w-]+\.\w)|(?<!\w)@")


def render(card: Scorecard, most_rows: int | None = None) -> str:
    """Return the report. Verdicts come first, where a page is opened."""
    blocks = [f"## pytest-harbor: {_escape(card.summary.job_name)}"]
    if notice := merger_notice(card.summary):
        blocks.append(f"> {_escape(notice)}")
    for title, parts in document.verdicts(card) + document.results(card, most_rows):
        blocks.append(f"### {_escape(title)}")
        blocks += [
            _table(part) if isinstance(part, FigureTable) else _escape(part) for part in parts
        ]
    return "\n\n".join(blocks)


def _table(table: FigureTable) -> str:
    rows = [[_escape(cell) for cell in row] for row in (table.header, *table.rows)]
    rows.insert(1, [":--", *["--:"] * (len(table.header) - 1)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _escape(text: str) -> str:
    # A backslash does not keep GitHub from linking an address or a mention; an empty comment does.
    return _ADDRESS.sub("@<!---->", _MARKUP.sub(r"\\\g<0>", one_line(text)))
