"""Writes what came out of a container to the host, trusting none of it."""

import errno
import os
import posixpath
import stat
import tarfile
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO

from pytest_harbor import limits
from pytest_harbor.errors import DownloadLimitError
from pytest_harbor.masking import SECRETS, Secrets
from pytest_harbor.paths import link_stays_inside

# What an odd name or a clash between two entries causes, unlike a full disk.
_BAD_ENTRY = (
    errno.ENAMETOOLONG,
    errno.EEXIST,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.EILSEQ,
    errno.EINVAL,
)
#: Many programs that walk a job folder recurse, and so fail on a much deeper one.
DEEPEST_IN_JOB = 200


@dataclass
class Allowance:
    """Counts down what may still be written. Several downloads can share one."""

    bytes: int = field(default_factory=lambda: limits.DOWNLOAD_BYTES)
    files: int = field(default_factory=lambda: limits.DOWNLOAD_FILES)

    def spend(self, name: str, *, size: int = 0, files: int = 0) -> None:
        if size > self.bytes or files > self.files:
            raise DownloadLimitError(
                f"{name} goes past the limit of {limits.DOWNLOAD_BYTES // limits.MIB} MiB"
                f" and {limits.DOWNLOAD_FILES} files for one download"
            )
        self.bytes -= size
        self.files -= files


@dataclass
class Download:
    """Unpacks one file or folder as `target`, with secrets masked and nothing that leads out."""

    target: Path
    secrets: Secrets = SECRETS
    exclude: Sequence[str] = ()
    #: Cut long files to their two ends, and leave out very deep folders. This is for logs.
    cut: bool = False
    allowance: Allowance = field(default_factory=Allowance)
    #: The names in the archive of what was left out as unsafe.
    dropped: list[str] = field(default_factory=list, init=False)
    #: Whether a secret was masked in any content or name.
    has_masked: bool = field(default=False, init=False)
    _folders: set[str] = field(default_factory=set, init=False)
    _files: dict[str, str] = field(default_factory=dict, init=False)
    _folded_names: set[str] = field(default_factory=set, init=False)

    def unpack(self, top: tarfile.TarInfo, archive: tarfile.TarFile) -> None:
        """Write `top`, which is the archive's first member, and all that follows it."""
        for member in chain([top], iter(archive.next, None)):
            name = name_below_top(member.name)
            if name is not None and self.is_excluded(name):
                continue
            self.allowance.spend(member.name, files=1)
            content = archive.extractfile(member) if member.isreg() else None
            too_deep = self.cut and member.name.count("/") > DEEPEST_IN_JOB
            if name is None or too_deep or not self.write(name, member, content):
                self.dropped.append(member.name)

    def is_excluded(self, name: str) -> bool:
        """Match as `tar --exclude` does: against any run of the components of `./name`."""
        patterns = (f"*/{each.rstrip('/')}/*" for each in self.exclude)
        return bool(name) and any(fnmatchcase(f"/./{name}/", each) for each in patterns)

    def write(self, name: str, member: tarfile.TarInfo, content: IO[bytes] | None) -> str | None:
        """Write one member and return its path, or None if the host cannot safely hold it."""
        try:
            return self._write(name, member, content)
        except OSError as error:
            if error.errno not in _BAD_ENTRY:
                raise
            return None

    def _write(self, name: str, member: tarfile.TarInfo, content: IO[bytes] | None) -> str | None:
        masked = self.mask_name(name)
        path = self._make_parents(masked)
        if member.isdir():
            self._make_folder(masked)
            if name:
                os.chmod(path, member.mode & 0o777 | 0o700)
        elif (name and os.path.islink(path)) or self._clashes(masked, path):
            return None
        elif member.issym():
            link = self.mask_name(member.linkname)
            if "\0" in link or not link_stays_inside(PurePosixPath(masked), link):
                return None
            os.symlink(link, path)
        elif content:
            self.write_file(path, member, content, member.size)
            self._files[name] = path
        elif member.islnk() and (twin := self._files.get(name_below_top(member.linkname) or "/")):
            with open(twin, "rb") as original:
                self.write_file(path, member, original, os.path.getsize(twin))
        else:
            return None
        return path

    def write_file(self, path: str, member: tarfile.TarInfo, content: IO[bytes], size: int) -> None:
        """Write the next `size` bytes of `content`, masked, with the member's mode and time."""
        too_long = self.cut and size > limits.LOG_BYTES
        beyond_reach = size > 2 * limits.DOWNLOAD_BYTES
        self.allowance.spend(member.name, size=limits.LOG_BYTES if too_long else size)
        reads = (content.read(min(left, limits.MIB)) for left in range(size, 0, -limits.MIB))
        chunks = map(self._mask, self.secrets.regroup(reads) if size > limits.MIB else reads)
        with open(path, "wb") as file:
            file.writelines(_both_ends(chunks, beyond_reach) if too_long else chunks)
        os.chmod(path, member.mode & 0o777 | 0o600)
        os.utime(path, (sound_time(member.mtime),) * 2)
        if beyond_reach:
            raise DownloadLimitError(f"{member.name} is too large even to read through")

    def mask_name(self, name: str) -> str:
        return os.fsdecode(self._mask(os.fsencode(name)))

    def _mask(self, data: bytes) -> bytes:
        masked = self.secrets.mask_bytes(data)
        self.has_masked |= masked != data
        return masked

    def _path(self, name: str) -> str:
        return os.path.join(self.target, name) if name else str(self.target)

    def _make_parents(self, name: str) -> str:
        """Return the path of `name`. Each folder on the way is made or checked only once."""
        if not self._folders:
            self.target.parent.mkdir(parents=True, exist_ok=True)
        missing, parent = [], name
        while parent and (parent := posixpath.dirname(parent)) not in self._folders:
            missing.append(parent)
        for folder in reversed(missing):
            self._make_folder(folder)
        return self._path(name)

    def _make_folder(self, name: str) -> None:
        path = self._path(name)
        try:
            os.mkdir(path)
        except FileExistsError:
            # Only the target itself, which the caller chose, may be a link.
            if not stat.S_ISDIR(os.stat(path, follow_symlinks=not name).st_mode):
                raise
        self._folders.add(name)

    def _clashes(self, name: str, path: str) -> bool:
        """Tell whether the disk takes `name` for another one, which differs in case or accents."""
        folded = unicodedata.normalize("NFD", name).casefold()
        is_repeated = folded in self._folded_names
        self._folded_names.add(folded)
        folder, base = os.path.split(path)
        return is_repeated and os.path.lexists(path) and base not in os.listdir(folder)


def name_below_top(member_name: str) -> str | None:
    """Return a member's name without the downloaded folder's own, or None if it tries to leave."""
    parts = member_name.lstrip("/").split("/")[1:]
    if ".." in parts or "\0" in member_name:
        return None
    return "/".join(part for part in parts if part not in ("", "."))


def sound_time(mtime: float) -> float:
    """Return the nearest time that any disk can store."""
    return min(mtime, 2**32) if mtime > 0 else 0


def _both_ends(chunks: Iterable[bytes], start_only: bool) -> Iterator[bytes]:
    room = limits.LOG_BYTES - limits.LOG_TAIL_BYTES
    end, skipped = b"", 0
    for chunk in chunks:
        yield chunk[:room]
        rest, room = chunk[room:], max(0, room - len(chunk))
        if rest and start_only:
            yield b"\n[pytest-harbor cut the rest of this log]\n"
            return
        skipped += len(rest)
        end = (end + rest)[-limits.LOG_TAIL_BYTES :]
    yield b"\n[pytest-harbor cut %d bytes from this log]\n" % (skipped - len(end))
    yield end
