"""Repairs scripts as Windows editors and zip files leave them. The files on disk never change."""

import codecs
import os
from pathlib import Path

from pytest_harbor import limits


def is_script(path: Path) -> bool:
    if path.is_symlink() or not path.is_file() or path.stat().st_size > limits.SCRIPT_BYTES:
        return False
    with path.open("rb") as file:
        return path.suffix == ".sh" or file.read(5).removeprefix(codecs.BOM_UTF8)[:2] == b"#!"


def repaired(path: Path) -> bytes:
    """A script's content without byte order mark and CRLF line endings."""
    content = path.read_bytes().removeprefix(codecs.BOM_UTF8)
    # If the first line is clean, a later CRLF is data that the script means to hold.
    from_windows = content.partition(b"\n")[0].endswith(b"\r")
    return content.replace(b"\r\n", b"\n") if from_windows else content


def from_windows(path: Path) -> bool:
    return path.is_file() and repaired(path) != path.read_bytes()


def is_damaged(script: Path) -> bool:
    return script.is_file() and (from_windows(script) or not os.access(script, os.X_OK))
