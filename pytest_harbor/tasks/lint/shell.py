"""Splits shell code into simple commands. It is a reader for rules, and never runs anything."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from pytest_harbor.tasks.dockerfile import logical_lines

_TOKEN = re.compile(
    r"""\#[^\n]*
    | (?P<word>(?: "(?:\\.|[^"\\])*" | '[^']*' | \$\((?:[^()]|\([^()]*\))*\)
                 | \\. | [<>]& | &> | [^\s;&|()] )+)
    | (?P<operator> && | \|\| | \(\) | [;&|()\n])""",
    re.VERBOSE | re.DOTALL,
)
_OPENS_CONDITION = ("if", "elif", "while", "until")
_KEYWORDS = {*_OPENS_CONDITION, "then", "do", "else", "fi", "done", "esac", "{", "}", "!"}
_PREFIX = re.compile(r"\w+=.*|sudo|env|time|exec|timeout|\d+[smh]?", re.DOTALL)


@dataclass(frozen=True)
class Command:
    line: int
    #: Without quotes and keywords.
    words: list[str]
    #: The operator after it.
    then: str
    #: `set -e` ignores its failure, or may: it is in a condition, or inside braces or brackets.
    is_guarded: bool
    #: Whether it runs depends on another command: it follows `&&` or `||`, or is in an `if`.
    #: A `mkdir` is taken to succeed.
    is_conditional: bool

    @property
    def call(self) -> list[str]:
        """The program's name and its arguments, without assignments and wrappers."""
        for index, word in enumerate(self.words):
            if not _PREFIX.fullmatch(word):
                return [word.rpartition("/")[2], *self.words[index + 1 :]]
        return [""]


def parse(script: str) -> list[Command]:
    return list(commands(logical_lines(script)))


def commands(lines: Iterable[tuple[int, str]]) -> Iterator[Command]:
    """`lines` are numbered, as `logical_lines` gives them."""
    numbered = list(lines)
    words: list[str] = []
    row = start = depth = open_ifs = 0
    in_condition = negated = chained = False
    for token in _TOKEN.finditer("".join(f"{line}\n" for _, line in numbered)):
        word, operator = token["word"], token["operator"]
        if word in _KEYWORDS and not words:
            in_condition = word in _OPENS_CONDITION or (in_condition and word not in ("then", "do"))
            negated = word == "!"
            depth = max(0, depth + (word == "{") - (word == "}"))
            open_ifs += (word == "if") - (word == "fi")
        elif word:
            start = start if words else row
            words.append(re.sub(r"[\"']", "", word))
        elif operator:
            if words and operator != "()":
                guarded = in_condition or negated or depth > 0 or operator in ("&&", "||", "&")
                yield Command(numbered[start][0], words, operator, guarded, chained or open_ifs > 0)
                chained = operator in ("&&", "||") and words[0] != "mkdir"
            words, negated = [], False
            depth = max(0, depth + (operator == "(") - (operator == ")"))
        row += token[0].count("\n")
