"""Reads the rows of a task family from a JSONL or CSV file, and fills them into text."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from pytest_harbor.errors import TaskError
from pytest_harbor.limits import MIB
from pytest_harbor.tasks.files import read_text
from pytest_harbor.tasks.problems import file_error, file_problem

CASE_FILE = "case.json"
MOST_CASES = 100_000
MOST_BYTES = 64 * MIB

#: An id is part of a node id, of a folder's name and of a Harbor package's name.
_ID = re.compile(r"(?!.*\.\.)[A-Za-z0-9][A-Za-z0-9._-]{0,99}(?<!\.)")
_PLACEHOLDER = re.compile(r'\{\{[ \t]*(?:"(\{\{)"|([^{}\n]*))[ \t]*\}\}')
_DELIMITERS = ",;\t"

_Rows = Iterator[tuple[int, dict[str, Any]]]


@dataclass(frozen=True)
class Case:
    """Holds one row of a family's file."""

    id: str
    values: dict[str, Any]
    tags: tuple[str, ...]
    #: The line of the file on which the row starts.
    line: int
    #: The content of `case.json`, which does not depend on how the file was laid out.
    content: bytes

    def get(self, column: str) -> Any:
        """Return a column's value, or None if the row has none."""
        return _value(self.values, column)

    def fill(self, template: str) -> str:
        """Replace each `{{ column }}`. What a value holds is text, and is never filled in again."""

        def text(match: re.Match[str]) -> str:
            value = match[1] or self.get(match[2].strip())
            return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

        return _PLACEHOLDER.sub(text, template)


def columns_in(template: str) -> list[str]:
    """List the columns that a template's placeholders name."""
    named = (name.strip() for braces, name in _PLACEHOLDER.findall(template) if not braces)
    return list(dict.fromkeys(named))


def row_error(file: Path, line: int, predicate: str) -> TaskError:
    return TaskError(file_problem(file, f"line {line} {predicate}", line=line))


def read_cases(file: Path) -> list[Case]:
    """Return every row, or raise for the first that cannot be a task."""
    text = read_text(file, MOST_BYTES)
    read = _csv_rows if file.suffix.lower() in (".csv", ".tsv") else _json_rows
    cases: dict[str, Case] = {}
    for line, values in read(file, text):
        case = _case(file, line, values)
        # Ids name folders, and some file systems ignore letter case.
        if (first := cases.setdefault(case.id.lower(), case)) is not case:
            cause = f"repeats the id {first.id!r} of line {first.line}"
            raise row_error(file, line, f"{cause}; give each row an id of its own")
        if len(cases) > MOST_CASES:
            raise file_error(file, f"has more than the limit of {MOST_CASES:,} rows; split it")
    if not cases:
        raise file_error(file, "has no rows; write one for each task")
    return list(cases.values())


def _case(file: Path, line: int, values: dict[str, Any]) -> Case:
    name, tags = _value(values, "id"), _value(values, "tags")
    if name in (None, ""):
        raise row_error(file, line, "has no id; give each row one, in a column named id")
    if type(name) not in (str, int) or not _ID.fullmatch(str(name)):
        raise row_error(
            file,
            line,
            f"has the id {name!r:.110}, which cannot name a task. Use up to 100 of A-Z, a-z, 0-9,"
            " _, - and inner single dots, and start with a letter or a digit.",
        )
    tags = re.split("[,;\n]", tags) if isinstance(tags, str) else [] if tags is None else tags
    if not (isinstance(tags, list) and all(isinstance(tag, str) for tag in tags)):
        raise row_error(file, line, 'has tags that are not text; write them as ["easy", "joins"]')
    try:
        content = json.dumps(values, ensure_ascii=False, allow_nan=False, sort_keys=True).encode()
    except ValueError:
        cause = "holds NaN, an infinite number or half a surrogate pair, which JSON cannot carry"
        raise row_error(file, line, f"{cause}; write it as plain text") from None
    words = tuple(filter(None, map(str.strip, tags)))
    return Case(str(name), values, words, line, content + b"\n")


def _value(values: dict[str, Any], column: str) -> Any:
    """Look a column up by its exact name, or else by its plain name if only one has that."""
    if column in values:
        return values[column]
    wanted = _plain(column)
    alike = [value for name, value in values.items() if _plain(name) == wanted]
    return alike[0] if len(alike) == 1 else None


def _plain(column: str) -> str:
    return "_".join(column.lower().split())


def _json_rows(file: Path, text: str) -> _Rows:
    decoder = json.JSONDecoder(object_pairs_hook=_without_repeats)
    for line, row in enumerate(text.split("\n"), 1):
        if not row.strip():
            continue
        fix = "write each row as one JSON object, on a line of its own"
        try:
            values = decoder.decode(row)
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", error)
            raise row_error(file, line, f"is not valid JSON ({cause}); {fix}") from None
        if not isinstance(values, dict):
            raise row_error(file, line, f"is not a JSON object; {fix}")
        yield line, values


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(values := dict(pairs)) < len(pairs):
        raise ValueError(f"it repeats the key {_commonest([key for key, _ in pairs])!r}")
    return values


def _commonest(names: list[str]) -> str:
    return Counter(names).most_common(1)[0][0]


def _csv_rows(file: Path, text: str) -> _Rows:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_BYTES))
    text = re.sub(r"\A\"?sep=.\"?(?=\n)", "", text)  # Excel reads and writes this hint.
    if not text.strip(f'{_DELIMITERS}" \n'):
        return
    delimiter = _delimiter(file, text)
    # A space after each separator, in the header and the first row alike, was typed for looks.
    top = [cells for _, cells in islice(_records(file, text, delimiter, strict=False), 2)]
    is_spaced = all(cell.startswith(" ") for cells in top for cell in cells[1:] if cell)
    records = _records(file, text, delimiter, skipinitialspace=is_spaced, strict=True)
    line, header = next(records)
    names = [_plain(name) for name in header]
    if len(named := [*filter(None, names)]) > len({*named}):
        raise row_error(file, line, f"has two columns named {_commonest(named)!r}; rename one")
    for line, cells in records:
        for number, cell in enumerate(cells):
            if cell.strip() and not (number < len(names) and names[number]):
                raise row_error(
                    file,
                    line,
                    f"has {cell!r:.60} in column {number + 1}, which has no name. Name the column,"
                    " or put quotes around a value that holds the separator.",
                )
        values = {name: cell for name, cell in zip(names, cells, strict=False) if name}
        if missing := [name for name in named if name not in values and name != "tags"]:
            cause = f"ends before the column {missing[0]!r}"
            raise row_error(file, line, f"{cause}; give it a value there, or an empty one")
        yield line, dict.fromkeys(named, "") | values | {"id": values["id"].strip()}


def _delimiter(file: Path, text: str) -> str:
    """Return the separator by which the first row has a column named id."""
    found: dict[tuple[str, ...], str] = {}
    for delimiter in _DELIMITERS:
        _, header = next(_records(file, text, delimiter, strict=False), (1, []))
        if "id" in map(_plain, header):
            found.setdefault(tuple(header), delimiter)
    if len(found) == 1:
        return found.popitem()[1]
    line = 1 + text.count("\n", 0, len(text) - len(text.lstrip(f"{_DELIMITERS} \n")))
    cause = "can be split into columns in two ways" if found else "has no column named id"
    raise row_error(
        file,
        line,
        f"{cause}. The first row must name the columns, id among them, with only commas, only"
        " semicolons or only tabs between them.",
    )


def _records(
    file: Path, text: str, delimiter: str, **dialect: Any
) -> Iterator[tuple[int, list[str]]]:
    """Yield the cells of each row that is not empty, after the line on which it starts."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, **dialect)
    line = 1
    try:
        for cells in reader:
            if any(map(str.strip, cells)):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        fix = 'close each quoted value, and write a " inside one as ""'
        raise row_error(file, line, f"is not valid CSV ({error}); {fix}") from None
