"""Makes small wrong answers out of the oracle's right one. Nothing here knows a language."""

import difflib
import random
import re
import stat
import string
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from typing import TypeVar

from pytest_harbor import limits
from pytest_harbor.audit.effect import Effects
from pytest_harbor.environments.bulk_files import File
from pytest_harbor.masking import Secrets

#: For one task.
MOST_MUTANTS = 16

_MOST_HUNKS = 8
_MOST_WORDS = 6
#: Comparing lines takes quadratic time, so a longer file is mutated only as a whole.
_MOST_LINES = 2000
_MOST_DIFF_LINES = 24

_GARBAGE = b"zqxj vkwp gfyb\n"
_WORD = re.compile(r"[A-Za-z0-9]+")
_IDLE_LINE = re.compile(r"\s*($|#|//|-- |/\*|<!--)")
_SHIFT = str.maketrans(
    string.ascii_letters + string.digits,
    "bcdefghijklmnopqrstuvwxyzaBCDEFGHIJKLMNOPQRSTUVWXYZA1234567891",
)

T = TypeVar("T")


@dataclass(frozen=True)
class Mutant:
    step: str | None
    path: str
    #: What was done, as in "emptied".
    deed: str
    #: What the oracle left at `path`, and what takes its place. None is no file.
    right: File | None
    wrong: File | None
    #: The rest of the file is still the oracle's.
    is_partial: bool = False

    @property
    def title(self) -> str:
        return f"{self.path} {self.deed}" + (f" in the step {self.step}" if self.step else "")

    def touches(self, secrets: Secrets) -> bool:
        """Return whether it holds a secret, which masking would miss once it is altered."""
        held = [file.content for file in (self.right, self.wrong) if file and file.content]
        return any(secrets.mask_bytes(content) != content for content in held)

    @property
    def diff(self) -> str:
        right, wrong = _shown(self.right), _shown(self.wrong)
        if right == wrong and self.right and self.wrong:
            right, wrong = [_access(self.right)], [_access(self.wrong)]
        names = f"{self.path} (oracle)", f"{self.path} (mutant)" if self.wrong else "/dev/null"
        lines = list(difflib.unified_diff(right, wrong, *names, n=1, lineterm=""))
        rest = len(lines) - _MOST_DIFF_LINES
        shown = [line[:200] for line in lines[:_MOST_DIFF_LINES]]
        return "\n".join([*shown, f"... {rest} more lines"] if rest > 0 else shown)


def garbled(file: File) -> File:
    """Fill a file with about as much text, so that a verifier can read it and say no."""
    return file.holding(_GARBAGE * (1 + min(file.size, limits.MIB) // len(_GARBAGE)))


def mutants_of(effects: Effects, secrets: Secrets) -> list[Mutant]:
    """Choose mutants by a fixed seed. Each file gets its turn before any gets a second."""
    places = [(step, path) for step, effect in effects.items() for path in effect.before]
    random.Random(0).shuffle(places)
    per_file = (
        _of_file(step, path, effects[step].before[path], effects[step].after[path])
        for step, path in places
    )
    safe = (m for m in _in_turn(per_file) if not (m.is_partial and m.touches(secrets)))
    return list(islice(safe, MOST_MUTANTS))


def _of_file(step: str | None, path: str, old: File | None, new: File | None) -> Iterator[Mutant]:
    same_content = old and new and old.content == new.content
    is_unchanged = old and new and same_content and old.access == new.access
    if old is None:
        yield Mutant(step, path, "removed", new, None)
    elif (old.is_folder or old.content is not None) and not is_unchanged:
        yield Mutant(step, path, "put back as it was", new, old)
    if new is None or not (new.is_plain and new.size) or same_content:
        return
    whole = [
        Mutant(step, path, "filled with garbage", new, garbled(new)),
        Mutant(step, path, "emptied", new, new.holding(b"")),
    ]
    if old and old.size == 0:  # Emptying it would put it back.
        whole.pop()
    hunks, words = (
        [Mutant(step, path, deed, new, new.holding(text.encode()), True) for deed, text in edits]
        for edits in _edits(_lines(old) or [], _lines(new) or [])
    )
    yield from chain(hunks, _in_turn([words, whole]))


def _edits(old: list[str], new: list[str]) -> tuple[list[tuple[str, str]], list[tuple[str, str]]]:
    """Return `new` with one hunk undone, and with one word of a changed line altered."""
    chance = random.Random(0)
    old_idle, new_idle = list(_idle(old)), list(_idle(new))
    hunks = [(was, now) for was, now in _hunks(old, new) if not all(old_idle[was] + new_idle[now])]
    undone = [
        (f"with the change at line {now.start + 1} undone", _spliced(new, now, old[was]))
        for was, now in chance.sample(hunks, min(len(hunks), _MOST_HUNKS))
        if len(hunks) > 1 and new
    ]
    changed = [row for _, now in hunks for row in range(now.start, now.stop)]
    rows = [row for row in changed if not new_idle[row]]
    chance.shuffle(rows)
    per_row = (_altered(new, row, chance) for row in rows)
    return undone, list(islice(_in_turn(per_row), _MOST_WORDS))


def _idle(lines: list[str]) -> Iterator[bool]:
    """Yield whether each line is blank, a comment or in a docstring, which no test minds."""
    in_string = in_docstring = False
    for line in lines:
        if not in_string:
            in_docstring = line.lstrip().startswith('"""')
        yield in_docstring or bool(_IDLE_LINE.match(line))
        in_string ^= line.count('"""') % 2 == 1


def _hunks(old: list[str], new: list[str]) -> Iterator[tuple[slice, slice]]:
    for kind, i, i_end, j, j_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if kind == "replace" and i_end - i == j_end - j:  # Neighbours, each edited for itself.
            for row in range(i_end - i):
                yield slice(i + row, i + row + 1), slice(j + row, j + row + 1)
        elif kind != "equal":
            yield slice(i, i_end), slice(j, j_end)


def _altered(lines: list[str], row: int, chance: random.Random) -> Iterator[tuple[str, str]]:
    """Alter numbers first and then the last word, since values leave a file well-formed."""
    line = lines[row]
    words = list(_WORD.finditer(line))
    last = words[-1:]
    chance.shuffle(words)
    for word in sorted(words, key=lambda word: (not word[0].isdigit(), word not in last)):
        text = line[: word.start()] + word[0].translate(_SHIFT) + line[word.end() :]
        yield f"with a word of line {row + 1} altered", _spliced(lines, slice(row, row + 1), [text])


def _spliced(lines: list[str], part: slice, instead: list[str]) -> str:
    return "".join([*lines[: part.start], *instead, *lines[part.stop :]])


def _in_turn(groups: Iterable[Iterable[T]]) -> Iterator[T]:
    return (each for turn in zip_longest(*groups) for each in turn if each is not None)


def _lines(file: File | None) -> list[str] | None:
    """Return the lines of a text file of a workable size, or else None."""
    if file is None or file.content is None or file.size > limits.MIB or b"\0" in file.content:
        return None
    try:
        lines = file.content.decode().splitlines(keepends=True)
    except UnicodeError:
        return None
    return lines if len(lines) <= _MOST_LINES else None


def _shown(file: File | None) -> list[str]:
    if file is None:
        return []
    if lines := _lines(file):
        return [line.rstrip("\r\n") for line in lines]
    return ["(a folder)" if file.is_folder else f"({file.size} bytes)"]


def _access(file: File) -> str:
    return f"{stat.filemode(file.mode)} {file.uid}:{file.gid}"
