"""Builds the tar archives that carry files into a container."""

import io
import os
import posixpath
import stat
import tarfile
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import IO

from pytest_harbor import limits
from pytest_harbor.tasks import files, scripts
from pytest_harbor.tasks.cases import CASE_FILE, Case


class Archive:
    """Collects files for a container, by absolute path. Root owns them, unless `add` is used."""

    def __init__(self) -> None:
        # Past this size it moves to a file without a name, which no crash can leave behind.
        self._buffer = tempfile.SpooledTemporaryFile(8 * limits.MIB)  # noqa: SIM115
        self._tar = tarfile.TarFile(fileobj=self._buffer, mode="w")

    def add(self, member: tarfile.TarInfo, content: IO[bytes] | None = None) -> None:
        self._tar.addfile(member, content)

    def add_folder(self, target: str, mode: int = 0o755) -> None:
        self.add(_member(target, tarfile.DIRTYPE, mode))

    def add_bytes(self, target: str, content: bytes, mode: int = 0o644) -> None:
        self.add_stream(target, io.BytesIO(content), mode)

    def add_stream(
        self, target: str, content: IO[bytes], mode: int, mtime: float | None = None
    ) -> None:
        member = _member(target, tarfile.REGTYPE, mode, mtime)
        member.size = content.seek(0, os.SEEK_END)
        content.seek(0)
        self.add(member, content)

    def add_link(self, target: str, points_to: str) -> None:
        member = _member(target, tarfile.SYMTYPE, 0o777)
        member.linkname = points_to
        self.add(member)

    def add_path(self, target: str, source: Path, *, keep_mode: bool = False) -> None:
        """Add one file, link or empty folder, readable by anyone whatever our umask."""
        status = source.lstat()
        mode = status.st_mode & 0o777
        if not keep_mode:
            mode |= 0o755 if mode & stat.S_IXUSR else 0o644
        if stat.S_ISLNK(status.st_mode):
            self.add_link(target, os.readlink(source))
        elif stat.S_ISDIR(status.st_mode):
            self.add_folder(target, mode)
        elif stat.S_ISREG(status.st_mode):
            with source.open("rb") as content:
                self.add_stream(target, content, mode, status.st_mtime)

    def add_tree(self, target: str, source: Path) -> None:
        for path in files.walk(source):
            self.add_path(f"{target}/{path.relative_to(source).as_posix()}", path)

    def add_scripts(self, target: str, content: Iterable[tuple[str, Path]], entry: str) -> None:
        """Add a folder whose script `entry` we start. That script alone is made runnable."""
        for name, source in dict(content).items():
            if name == entry:
                self.add_bytes(f"{target}/{name}", scripts.repaired(source), 0o755)
            else:
                self.add_path(f"{target}/{name}", source)

    def add_case(self, target: str, case: Case | None) -> None:
        """Add the row of a family's task to the folder `target`. Any other task has none."""
        if case:
            self.add_bytes(f"{target}/{CASE_FILE}", case.content)

    def finish(self) -> IO[bytes]:
        """Return the finished archive, for the caller to read and close."""
        self._tar.close()
        self._buffer.seek(0)
        return self._buffer


def _member(target: str, kind: bytes, mode: int, mtime: float | None = None) -> tarfile.TarInfo:
    member = tarfile.TarInfo(posixpath.normpath(target).lstrip("/"))
    member.type, member.mode = kind, mode
    member.mtime = int(time.time() if mtime is None else mtime)
    return member
