"""Splits shell code into simple commands and tells what they do. It never runs anything.

It follows no control flow: it says what a script holds, not which parts of it will run.
"""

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
_OPENS_BLOCK = ("if", "while", "until", "for", "case", "{")
_CLOSES_BLOCK = ("fi", "done", "esac", "}")
_KEYWORDS = {*_OPENS_BLOCK, *_CLOSES_BLOCK, "then", "do", "elif", "else", "!"}
_PREFIX = re.compile(r"\w+=.*|sudo|env|time|exec|nohup|timeout|\d+[smh]?", re.DOTALL)

_PIP = re.compile(r"(pip[\d.]*|pipx|python[\d.]* -m pip|uv pip|uv tool) (-\S+ )*install |uv add ")
_UV_RUN = re.compile(r"uvx |uv (tool )?run ")
_OTHER_INSTALLER = re.compile(
    r"(apt|apt-get|dnf|yum|gem|conda|cargo) (-\S+ )*install |apk (-\S+ )*add "
    r"|(npm|pnpm|yarn) (install|i|add) (-\S+ )*[a-z@]"
)
_TAKES_VALUE = re.compile(
    r"-[rcitfpeC]|--(requirement|constraint|(extra-)?index(-url)?|default-index|target|prefix|root"
    r"|cache-dir|python|find-links|platform|editable|trusted-host|timeout|retries|(no|only)-binary)"
)
_PACKAGE = re.compile(r"[A-Za-z][\w.-]*(\[[\w,-]+\])?([<>=!~@].*)?")
_OUTSIDE_URL = re.compile(r"(https?://(?!127\.|[^/]*localhost)|git@)[\w-]+(\.[\w-]+)+")


@dataclass(frozen=True)
class Command:
    line: int
    #: The words, without quotes and keywords.
    words: list[str]
    #: The operators before and after it.
    after: str
    then: str
    #: Whether it is in an `if`, a loop, a function or brackets.
    is_nested: bool

    @property
    def arguments(self) -> list[str]:
        """Return the program as written and its arguments, without assignments and wrappers."""
        for index, word in enumerate(self.words):
            if not _PREFIX.fullmatch(word):
                return self.words[index:]
        return [""]

    @property
    def call(self) -> list[str]:
        """Return `arguments` with the program's bare name."""
        program, *rest = self.arguments
        return [program.rpartition("/")[2], *rest]

    @property
    def python_packages(self) -> list[str]:
        """List the Python packages that the command fetches by name."""
        text = " ".join(self.call)
        if _UV_RUN.match(text):
            return re.findall(r" (?:--with|-w|--from)[ =]([A-Za-z]\S*)", text)
        if not (installer := _PIP.match(text)):
            return []
        words = text[installer.end() :].split()
        return [
            word
            for before, word in zip(["", *words], words, strict=False)
            if (_PACKAGE.fullmatch(word) or word.startswith("git+"))
            and not _TAKES_VALUE.fullmatch(before)
        ]

    @property
    def installs(self) -> bool:
        """Tell whether the command installs packages from an index."""
        if {"--offline", "--no-index"} & set(self.words):
            return False
        text = " ".join(self.call)
        from_file = _PIP.match(text) and {"-r", "--requirement"} & set(self.words)
        named = self.python_packages or from_file or self.call[0] == "uvx"
        return bool(named or _OTHER_INSTALLER.match(text))

    @property
    def downloads(self) -> bool:
        """Tell whether the command saves or runs a download, as opposed to calling a service."""
        program, *arguments = self.call
        if not any(map(_OUTSIDE_URL.match, arguments)) or "/dev/null" in arguments:
            return False
        if program == "curl":
            saves = any(re.match(r"-[A-Za-z]*[oO]$|--output|>", each) for each in arguments)
            is_software = any(re.search(r"install|\.sh|\.t?gz", each) for each in arguments)
            return saves or (self.then == "|" and is_software)
        if program == "wget":
            return "--spider" not in arguments
        return self.call[:2] == ["git", "clone"]


def parse(script: str) -> list[Command]:
    return list(commands(logical_lines(script)))


def install_commands(script: str) -> list[Command]:
    """List the commands of a script that install packages or download software."""
    return [command for command in parse(script) if command.installs or command.downloads]


def commands(lines: Iterable[tuple[int, str]]) -> Iterator[Command]:
    """Yield the commands of numbered lines, as `logical_lines` gives them."""
    numbered = list(lines)
    words: list[str] = []
    row = start = depth = opened = 0
    after = "\n"
    for token in _TOKEN.finditer("".join(f"{line}\n" for _, line in numbered)):
        word, operator = token["word"], token["operator"]
        if word in _KEYWORDS and (not words or (word == "{" and words[0] == "function")):
            depth = max(0, depth + (word in _OPENS_BLOCK) - (word in _CLOSES_BLOCK))
            words, after = [], "!" if word == "!" else after
        elif word:
            start = start if words else row
            words.append(re.sub(r"[\"']", "", word))
        elif operator:
            if words and operator != "()":
                yield Command(numbered[start][0], words, after, operator, depth > 0)
                after = operator
            # A bracket that was never opened ends a pattern of `case`.
            depth += operator == "("
            depth -= operator == ")" and opened > 0
            opened = max(0, opened + (operator == "(") - (operator == ")"))
            words = []
        row += token[0].count("\n")
