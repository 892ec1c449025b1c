"""Repairs scripts as Windows editors and zip files leave them. The files on disk never change."""

import codecs
import os
import re
from pathlib import Path

from pytest_harbor import limits
from pytest_harbor.errors import TaskError


def is_script(path: Path) -> bool:
    if path.is_symlink() or not path.is_file() or path.stat().st_size > limits.SCRIPT_BYTES:
        return False
    with path.open("rb") as file:
        return path.suffix == ".sh" or file.read(5).removeprefix(codecs.BOM_UTF8)[:2] == b"#!"


def refuse_utf16(script: Path) -> None:
    """Any other encoding is the shell's business."""
    if is_script(script) and script.read_bytes()[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        raise TaskError(f"{script} is UTF-16 text; save it as UTF-8")


def repaired(path: Path) -> bytes:
    """A script's content without byte order mark and CRLF line endings."""
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    # A few CRLFs after a clean first line are data that the script means to hold.
    first_line = content.partition(b"\n")[0]
    mostly = 2 * content.count(b"\r\n") >= content.count(b"\n")
    return content.replace(b"\r\n", b"\n") if first_line.endswith(b"\r") or mostly else content


def runs(shell: str, name: str) -> bool:
    """Whether the shell code runs or sources a file of this name, and does not just read it."""
    command_start = r"(^|[;&|]|(?<![\w.])(RUN|source|bash|sh|then|do|if)\s|(?<!\S)\.\s)"
    folder = r"(\$\([^)\s]*\s[^)]*\)|\S){0,200}?"
    pattern = rf"{command_start}[ \t]*(-\w+\s+)*{folder}\b{re.escape(name)}\b"
    return name in shell and bool(re.search(pattern, shell, re.MULTILINE))


def from_windows(path: Path) -> bool:
    return path.is_file() and repaired(path) != path.read_bytes()


def is_damaged(script: Path) -> bool:
    return script.is_file() and (from_windows(script) or not os.access(script, os.X_OK))
