"""Lists, reads and writes back many files of a container at once, on any provider."""

import hashlib
import io
import posixpath
import re
import shlex
import stat
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO

from pytest_harbor import limits
from pytest_harbor.environments.container import Container
from pytest_harbor.environments.packing import Archive
from pytest_harbor.errors import CannotRunError

#: How much content `read_files` holds. The largest files go without.
MOST_BYTES = 256 * limits.MIB

# Even a read-only container can be written to here.
_SCRATCH = "/logs/agent"
_NAMES = f"{_SCRATCH}/.names"
_ARCHIVE = f"{_SCRATCH}/.files.tar"
_LONGEST_COMMAND = 60_000

# GNU and BusyBox share these words. A name can hold a line break, but never two slashes.
_LIST = rf"""
type find stat tar >/dev/null && cd "$folder" || exit 0
find . \( -path ./proc -o -path ./sys -o -path ./dev -o -path .{_SCRATCH}/\* \) -prune \
    -o -exec stat -c '%f %u %g %s %Y %z %n//' {{}} + 2>/dev/null
true
"""
_ROW = re.compile(r"([0-9a-f]+) (\d+) (\d+) (\d+) (-?\d+) (\S+ \S+)[^.]* \.(.*)", re.DOTALL)
_TYPES = {
    tarfile.DIRTYPE: stat.S_IFDIR,
    tarfile.SYMTYPE: stat.S_IFLNK,
    tarfile.FIFOTYPE: stat.S_IFIFO,
    tarfile.CHRTYPE: stat.S_IFCHR,
    tarfile.BLKTYPE: stat.S_IFBLK,
}


@dataclass(frozen=True)
class File:
    """A file, folder, link or pipe in a container."""

    mode: int
    uid: int = 0
    gid: int = 0
    size: int = 0
    mtime: int = 0
    #: When it was last written, moved or given another mode, if known. No program can set this.
    ctime: str = ""
    #: A file's bytes or a link's target. It is None until it is read.
    content: bytes | None = None

    @property
    def is_plain(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_link(self) -> bool:
        return stat.S_ISLNK(self.mode)

    @property
    def is_unread(self) -> bool:
        return self.content is None and (self.is_plain or self.is_link)

    @property
    def access(self) -> tuple[int, int, int]:
        return self.mode, self.uid, self.gid

    @property
    def text(self) -> str:
        return (self.content or b"").decode(errors="surrogateescape")

    def holding(self, content: bytes) -> "File":
        return replace(self, content=content, size=len(content))

    def digest(self, algorithm: str) -> bytes:
        return hashlib.new(algorithm, self.content or b"", usedforsecurity=False).digest()


#: Maps absolute paths to files. None stands for a file that is not there.
Files = Mapping[str, File | None]


def ancestors(path: str) -> Iterator[str]:
    """Yield the folders that hold `path`, from its own up to, but without, the root."""
    while path := path.rpartition("/")[0]:
        yield path


def is_within(path: str, *folders: str) -> bool:
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


def list_files(container: Container, folder: str = "/") -> dict[str, File]:
    """List `folder` as if it were the root, with the container's own tools."""
    listing = container.exec_as_root(f"folder={shlex.quote(folder)}{_LIST}")
    rows = (row.groups() for row in map(_ROW.fullmatch, listing.split("//\n")) if row)
    files = {
        path or "/": File(int(mode, 16), int(uid), int(gid), int(size), int(mtime), ctime)
        for mode, uid, gid, size, mtime, ctime, path in rows
    }
    if not listing:
        raise CannotRunError("the image's files cannot be listed: add find, stat and tar")
    if "/" not in files:  # Only the end of a long output is kept.
        raise CannotRunError(f"the image has too many files to list: over {len(files)}")
    return files


def unpacked(archive: IO[bytes], path: str) -> Iterator[tuple[str, File, IO[bytes] | None]]:
    """Yield what an archive of `path` holds, each plain file with a stream of its bytes."""
    seen: dict[str, File] = {}
    with tarfile.open(fileobj=archive, mode="r|", bufsize=1 << 16) as tar:
        for member in tar:
            mode = _TYPES.get(member.type, stat.S_IFREG) | stat.S_IMODE(member.mode)
            file = File(mode, member.uid, member.gid, member.size, int(member.mtime))
            if member.issym():
                file = file.holding(member.linkname.encode(errors="surrogateescape"))
            elif member.islnk():
                file = seen.get(member.linkname, file)
            seen[member.name] = file
            inner = member.name.strip("/").partition("/")[2]
            where = posixpath.join(path, inner) if inner else path
            yield where, file, tar.extractfile(member) if member.isreg() else None


def read_files(container: Container, files: Files) -> dict[str, File | None]:
    """Return `files` with the content of those that are there and fit in `MOST_BYTES`."""
    found = dict(files)
    wanted = {f".{path}": file for path, file in smallest(files, MOST_BYTES).items()}
    if not wanted:
        return found
    names = "".join(f"{name}\n" for name in wanted).encode(errors="surrogateescape")
    container.replace_file(_NAMES, names)
    # tar fails if a file has gone since it was listed, and still packs the others.
    container.exec_as_root(f"tar -cf {_ARCHIVE} -T {_NAMES} 2>/dev/null; rm {_NAMES}")
    with container.open_file(_ARCHIVE) as (_, stream):
        archive = io.BytesIO(stream.read(2 * MOST_BYTES) if stream else b"")
    container.exec_as_root(f"rm {_ARCHIVE}")
    with suppress(tarfile.TarError), tarfile.open(fileobj=archive, mode="r:") as tar:
        for member in tar:
            if member.name in wanted:
                data = None if member.issym() else tar.extractfile(member)
                content = data.read() if data else member.linkname.encode(errors="replace")
                found[member.name[1:]] = wanted[member.name].holding(content)
    return found


def smallest(files: Files, room: int) -> dict[str, File]:
    """Choose as many of the unread files as fit in `room` bytes."""
    unread = [(path, file) for path, file in files.items() if file and file.is_unread]
    chosen = {}
    for path, file in sorted(unread, key=lambda pair: pair[1].size):
        room -= file.size
        if room >= 0:
            chosen[path] = file
    return chosen


def write_files(container: Container, files: Files) -> None:
    """Write files with their owners, modes and times. One that was not read is left out."""
    remove_files(container, [path for path, file in files.items() if file is None])
    container.upload(packed(files))


def remove_files(container: Container, paths: Iterable[str]) -> None:
    commands: list[str] = []
    for word in map(_quoted, paths):
        if not commands or len(commands[-1]) > _LONGEST_COMMAND:
            commands.append("rm -rf --")
        commands[-1] += f" {word}"
    for command in commands:
        container.exec_as_root(command)


def packed(files: Files) -> Archive:
    archive = Archive()
    for path, file in sorted(files.items()):
        if file and path != "/" and (file.is_folder or file.content is not None):
            archive.add(header_of(path, file), io.BytesIO(file.content or b""))
    return archive


def header_of(path: str, file: File) -> tarfile.TarInfo:
    header = tarfile.TarInfo(path.lstrip("/"))
    header.mode, header.uid, header.gid = stat.S_IMODE(file.mode), file.uid, file.gid
    header.mtime = file.mtime
    if file.is_plain:
        header.size = file.size
    elif file.is_link:
        header.type, header.linkname = tarfile.SYMTYPE, file.text
    else:
        header.type = tarfile.DIRTYPE if file.is_folder else tarfile.FIFOTYPE
    return header


def _quoted(path: str) -> str:
    """Quote a name for bash. It need not be UTF-8, though a command must be."""
    if path.isascii():
        return shlex.quote(path)
    return "$'" + "".join(f"\\x{byte:02x}" for byte in path.encode(errors="surrogateescape")) + "'"
