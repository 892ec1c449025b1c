"""Writes what came out of a container to the host, trusting none of it."""

import errno
import os
import tarfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import IO

from pytest_harbor import limits
from pytest_harbor.errors import DownloadLimitError
from pytest_harbor.masking import SECRETS, Secrets

# What an odd name or a clash between two entries causes, unlike a full disk.
_BAD_ENTRY = (errno.ENAMETOOLONG, errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.EILSEQ)


@dataclass
class Allowance:
    """What may still be written. Several downloads can share one."""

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
    """Unpacks one file or folder as `target`, and remembers what it had to change."""

    target: Path
    secrets: Secrets = SECRETS
    exclude: Sequence[str] = ()
    #: Cut long files to their two ends. For logs: an artifact comes whole or not at all.
    cut: bool = False
    allowance: Allowance = field(default_factory=Allowance)
    #: RunContext path to the name within the download, for each file in which a secret was masked.
    masked: dict[Path, PurePosixPath] = field(default_factory=dict)
    dropped: list[str] = field(default_factory=list)

    def unpack(self, top: tarfile.TarInfo, archive: tarfile.TarFile) -> None:
        for member in chain([top], iter(archive.next, None)):
            name = _below_top(member.name)
            if name is not None and self._is_excluded(name):
                continue
            self.allowance.spend(member.name, files=1)
            try:
                kept = name is not None and self._write(member, name, archive)
            except OSError as error:
                if error.errno not in _BAD_ENTRY:
                    raise
                kept = False
            if not kept:
                self.dropped.append(member.name)

    def _write(
        self, member: tarfile.TarInfo, name: PurePosixPath, archive: tarfile.TarFile
    ) -> bool:
        path = self._host_path(name)
        if path is None:
            return False
        path.parent.mkdir(parents=True, exist_ok=True)
        if member.isdir():
            path.mkdir(exist_ok=True)
            if name.parts:
                path.chmod(member.mode & 0o777 | 0o700)
        elif member.issym() and _stays_inside(name, member.linkname):
            path.symlink_to(self._mask_name(member.linkname))
        elif member.isreg() and (content := archive.extractfile(member)):
            self._write_file(path, name, member, content, member.size)
        elif member.islnk() and (twin := self._written_file(member.linkname)):
            with twin.open("rb") as content:
                self._write_file(path, name, member, content, twin.stat().st_size)
        else:
            return False
        return True

    def _write_file(
        self,
        path: Path,
        name: PurePosixPath,
        member: tarfile.TarInfo,
        content: IO[bytes],
        size: int,
    ) -> None:
        too_long = self.cut and size > limits.LOG_BYTES
        self.allowance.spend(member.name, size=limits.LOG_BYTES if too_long else size)
        beyond_reach = size > 2 * limits.DOWNLOAD_BYTES

        def mask(piece: bytes) -> bytes:
            if (masked := self.secrets.mask_bytes(piece)) != piece:
                self.masked[path] = name
            return masked

        chunks = map(mask, self.secrets.regroup(iter(lambda: content.read(limits.MIB), b"")))
        with path.open("wb") as file:
            file.writelines(_both_ends(chunks, beyond_reach) if too_long else chunks)
        path.chmod(member.mode & 0o777 | 0o600)
        os.utime(path, (min(max(member.mtime, 0), 2**32),) * 2)
        if beyond_reach:
            raise DownloadLimitError(f"{member.name} is too large even to read through")

    def _host_path(self, name: PurePosixPath) -> Path | None:
        """Where `name` goes, unless a link lies on the way there."""
        path = self.target
        for part in name.parts:
            path /= self._mask_name(part)
            if path.is_symlink():
                return None
        return path

    def _written_file(self, member_name: str) -> Path | None:
        name = _below_top(member_name)
        path = None if name is None else self._host_path(name)
        return path if path and path.is_file() else None

    def _mask_name(self, name: str) -> str:
        return os.fsdecode(self.secrets.mask_bytes(os.fsencode(name)))

    def _is_excluded(self, name: PurePosixPath) -> bool:
        """As `tar --exclude`: a pattern may match any run of the components of `./name`."""
        if not self.exclude or not name.parts:
            return False
        parts = (".", *name.parts)
        runs = (
            "/".join(parts[start:end]) for end in range(2, len(parts) + 1) for start in range(end)
        )
        return any(fnmatchcase(run, each.rstrip("/")) for run in runs for each in self.exclude)


def _below_top(member_name: str) -> PurePosixPath | None:
    """A member's name without the downloaded folder's own. None if it tries to leave."""
    parts = member_name.lstrip("/").split("/")[1:]
    return None if ".." in parts else PurePosixPath(*parts)


def _stays_inside(link: PurePosixPath, target: str) -> bool:
    # With ".." only at the start, no chain of such links can climb further than one of them.
    parts = PurePosixPath(target).parts
    climbs = parts.count("..")
    leading = ".." not in parts[climbs:]
    return bool(target) and not target.startswith("/") and leading and climbs < len(link.parts)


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
