"""Lays the report out as plain text that fits a terminal."""

import unicodedata
from collections.abc import Iterator

from pytest_harbor.reports import document
from pytest_harbor.reports.document import FigureTable
from pytest_harbor.reports.explanation import merger_notice
from pytest_harbor.scoring.scorecard import Scorecard
from pytest_harbor.text import escape_ci_commands, printable

_INDENT = "  "
_GAP = "  "
#: Optional columns go before names get less room than this.
_NAME_ROOM = 16


def render(card: Scorecard, width: int, most_rows: int | None = None) -> list[str]:
    """Return the report's lines. Verdicts come last, where the eye lands when a run ends."""
    notice = merger_notice(card.summary)
    lines = ["", *_wrap(notice, width, "")] if notice else []
    for title, parts in document.results(card, most_rows) + document.verdicts(card):
        lines += ["", *_wrap(title, width, "")]
        for before, part in zip([None, *parts], parts, strict=False):
            if isinstance(before, FigureTable) or (before and isinstance(part, FigureTable)):
                lines.append("")
            lines += (
                _table(part, width)
                if isinstance(part, FigureTable)
                else _wrap(part, width, _INDENT)
            )
    return [*map(escape_ci_commands, lines[1:])]


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def columns(text: str) -> int:
    """Count the cells that `text` takes on screen."""
    if text.isascii():
        return len(text)
    visible = (char for char in text if unicodedata.category(char) not in ("Mn", "Me", "Cf"))
    return sum(1 + (unicodedata.east_asian_width(char) in "WF") for char in visible)


def _table(table: FigureTable, width: int) -> Iterator[str]:
    name_column, *figure_columns = zip(table.header, *table.rows, strict=True)
    names = [one_line(name) for name in name_column]
    figures = {cells[0]: cells for cells in figure_columns}
    widths = {title: max(map(len, cells)) for title, cells in figures.items()}
    longest = max(map(columns, names))

    def room() -> int:
        return width - len(_INDENT) - sum(len(_GAP) + each for each in widths.values())

    for title in table.optional:
        if room() < min(longest, _NAME_ROOM):
            widths.pop(title, None)
    name_width = max(min(longest, room()), 0)
    for row, name in enumerate(names):
        if columns(name) > name_width:  # A cut name could be mistaken for another.
            yield from _wrap(name, width, _INDENT)
            name = ""
        cells = "".join(_GAP + figures[title][row].rjust(each) for title, each in widths.items())
        yield f"{_INDENT}{name}{' ' * (name_width - columns(name))}{cells}".rstrip()


def _wrap(text: str, width: int, indent: str) -> list[str]:
    """Wrap text by cells on screen, where `textwrap` would count characters."""
    room = max(width - len(indent) - len(_INDENT), 10)
    lines = [""]
    for word in one_line(text).split():
        if lines[-1] and columns(f"{lines[-1]} {word}") > room:
            lines.append("")
        elif lines[-1]:
            lines[-1] += " "
        for piece in [word] if columns(word) <= room else word:
            if columns(lines[-1] + piece) > room:
                lines.append("")
            lines[-1] += piece
    return [indent + lines[0], *(indent + _INDENT + line for line in lines[1:])]
