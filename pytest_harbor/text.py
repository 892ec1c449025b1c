"""Showing text that came from a task or an agent."""

import re
from pathlib import Path

from pytest_harbor.masking import SECRETS

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Mask secrets, drop colours, and replace what else could steer a terminal or break XML."""
    plain = _ESCAPE_SEQUENCE.sub("", SECRETS.mask(text).replace("\r\n", "\n"))
    return _CONTROL.sub("\ufffd", plain)


def tail(output: bytes, lines: int = 30, width: int = 300) -> str:
    """The end of a program's output, indented for use in a message."""
    last = printable(output.decode(errors="replace")).rstrip().splitlines()[-lines:]
    shortened = (line if len(line) <= width else "..." + line[-width:] for line in last)
    return "\n".join(f"    {line}" for line in shortened) or "    (no output)"


def file_tail(path: Path, lines: int = 30) -> str:
    if not path.is_file():
        return tail(b"")
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 65536))
        return tail(file.read(), lines)
