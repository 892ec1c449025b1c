"""Reads the expressions of pytest's `-k`, and matches them against a task's stored keywords."""

import re
from collections.abc import Callable
from typing import Literal, NamedTuple

from pytest_harbor.results.summary import TaskKeywords

_WORD = r"[\w:+.\[\]\\/-]+"
_TOKEN = re.compile(rf"{_WORD}|\S")
_OPERATORS = ("and", "or", "not")
#: This keeps the parser far from Python's limit on recursion.
_MOST_NESTING = 50


class Expression(NamedTuple):
    operator: Literal["word", "not", "and", "or"]
    operands: tuple["Expression", ...] = ()
    word: str = ""

    @property
    def words(self) -> list[str]:
        inner = (word for operand in self.operands for word in operand.words)
        return [self.word] if self.word else list(dict.fromkeys(inner))

    def selects(self, keywords: TaskKeywords | None) -> bool | None:
        """Tell whether `-k` would select a task. None means that it depends on unknown keywords."""
        if self.operator == "word":
            return has_word(keywords, self.word)
        answers = [operand.selects(keywords) for operand in self.operands]
        if self.operator == "not":
            return None if answers[0] is None else not answers[0]
        decisive = self.operator == "or"
        if decisive in answers:
            return decisive
        return None if None in answers else not decisive


def has_word(keywords: TaskKeywords | None, word: str) -> bool | None:
    """Look for `word` within each keyword, in any letter case, as `-k` does."""
    if keywords is None:
        return None
    if word.lower() in " ".join([*keywords.tags, keywords.names]).lower():
        return True
    return None if keywords.has_unread_tags else False


def parse_expression(text: str) -> Expression:
    """Parse words joined by `and`, `or`, `not` and parentheses. Raise ValueError otherwise."""
    tokens = ["", *reversed(_TOKEN.findall(text))]

    def take(token: str) -> bool:
        return tokens[-1] == token and bool(tokens.pop())

    def unexpected(wanted: str) -> ValueError:
        return ValueError(f"expected {wanted}, not {repr(tokens[-1]) if tokens[-1] else 'the end'}")

    def chain(operator: Literal["and", "or"], operand: Callable[[], Expression]) -> Expression:
        operands = [operand()]
        while take(operator):
            operands.append(operand())
        return Expression(operator, tuple(operands)) if len(operands) > 1 else operands[0]

    def alternatives(depth: int) -> Expression:
        return chain("or", lambda: chain("and", lambda: term(depth)))

    def term(depth: int) -> Expression:
        if depth > _MOST_NESTING:
            raise ValueError(f"it is nested more than {_MOST_NESTING} deep")
        if take("not"):
            return Expression("not", (term(depth + 1),))
        if take("("):
            inner = alternatives(depth + 1)
            if not take(")"):
                raise unexpected("')'")
            return inner
        if tokens[-1] in _OPERATORS or not re.fullmatch(_WORD, tokens[-1]):
            raise unexpected("a keyword")
        return Expression("word", word=tokens.pop())

    expression = alternatives(0)
    if tokens[-1]:
        raise unexpected("'and' or 'or'")
    return expression
