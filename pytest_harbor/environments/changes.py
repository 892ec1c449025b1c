"""Lists, reads and writes back many files of a container at once, on any provider."""

import io
import posixpath
import re
import stat
import tarfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from pytest_harbor import limits
from pytest_harbor.environments.base import AGENT_LOGS
from pytest_harbor.environments.container import Container
from pytest_harbor.environments.packing import Archive
from pytest_harbor.errors import CannotRunError

#: How much content `read_files` holds. The largest files go without.
MOST_BYTES = 256 * limits.MIB

_NAMES = f"{AGENT_LOGS}/.names"
_ARCHIVE = f"{AGENT_LOGS}/.files.tar"

# In the words that GNU and BusyBox share.
_LIST = rf"""
type find stat tar xargs >/dev/null || exit 0
find / \( -path /proc -o -path /sys -o -path /dev -o -path {AGENT_LOGS} \) -prune \
    -o \( -type f -o -type d -o -type l \) -exec stat -c '%f %u %g %s %Y %z %n' {{}} + 2>/dev/null
true
"""
_ROW = re.compile(r"^([0-9a-f]+) (\d+) (\d+) (\d+) (-?\d+) (\S+ \S+).*? (/.*)$", re.MULTILINE)


@dataclass(frozen=True)
class File:
    """A plain file, a folder or a link."""

    mode: int
    uid: int
    gid: int
    size: int
    mtime: int
    #: When it was last written, moved or given another mode. No program can set this.
    ctime: str
    #: A link's target. None until it is read.
    content: bytes | None = None

    @property
    def is_plain(self) -> bool:
        return stat.S_ISREG(self.mode)

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def access(self) -> tuple[int, int, int]:
        return self.mode, self.uid, self.gid

    def holding(self, content: bytes) -> "File":
        return replace(self, content=content, size=len(content))


#: By absolute path. None stands for a file that is not there.
Files = Mapping[str, File | None]


def list_files(container: Container) -> dict[str, File]:
    listing = container.exec_as_root(_LIST)
    files = {
        path: File(int(mode, 16), int(uid), int(gid), int(size), int(mtime), ctime)
        for mode, uid, gid, size, mtime, ctime, path in _ROW.findall(listing)
    }
    if not listing:
        raise CannotRunError("the image's files cannot be listed: add find, stat, tar and xargs")
    if "/" not in files:  # Only the end of a long output is kept.
        raise CannotRunError(f"the image has too many files to list: over {len(files)}")
    return files


def changes(before: Mapping[str, File], after: Mapping[str, File]) -> dict[str, File | None]:
    """What turns one listing into the other. A removed folder stands for all that it held."""
    changed: dict[str, File | None] = {
        path: None
        for path in before.keys() - after.keys()
        if (parent := after.get(posixpath.dirname(path))) and parent.is_folder
    }
    for path, new in after.items():
        old = before.get(path)
        if old is None or (old.access != new.access if new.is_folder else old != new):
            changed[path] = new
    return dict(sorted(changed.items()))


def read_files(container: Container, files: Files) -> dict[str, File | None]:
    """`files`, with the content of those that are there and fit in `MOST_BYTES`."""
    found, wanted = dict(files), _smallest(files)
    if not wanted:
        return found
    # tar fails if a file has gone since it was listed, and still packs the others.
    _with_names(container, wanted, "\n", f"tar -cf {_ARCHIVE} -T {_NAMES} 2>/dev/null || true")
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


def _smallest(files: Files) -> dict[str, File]:
    """As many as fit in `MOST_BYTES`, by their names in an archive."""
    present = [(path, file) for path, file in files.items() if file and not file.is_folder]
    chosen, room = {}, MOST_BYTES
    for path, file in sorted(present, key=lambda pair: pair[1].size):
        room -= file.size
        if room >= 0:
            chosen[f".{path}"] = file
    return chosen


def write_files(container: Container, files: Files) -> None:
    """With their owners, modes and times. A file whose content was not read is left out."""
    if removed := [path for path, file in files.items() if file is None]:
        _with_names(container, removed, "\0", f"xargs -0 rm -rf <{_NAMES}")
    archive = Archive()
    for path, file in sorted(files.items()):
        if file and path != "/" and (file.is_folder or file.content is not None):
            archive.add(_header(path, file), io.BytesIO(file.content or b""))
    container.upload(archive)


def _header(path: str, file: File) -> tarfile.TarInfo:
    header = tarfile.TarInfo(path.lstrip("/"))
    header.mode, header.uid, header.gid = stat.S_IMODE(file.mode), file.uid, file.gid
    header.mtime = file.mtime
    if file.is_folder:
        header.type = tarfile.DIRTYPE
    elif file.is_plain:
        header.size = file.size
    else:
        header.type = tarfile.SYMTYPE
        header.linkname = (file.content or b"").decode(errors="replace")
    return header


def _with_names(container: Container, names: Iterable[str], end: str, script: str) -> None:
    """Through a file, since there can be more names than a command line holds."""
    container.replace_file(_NAMES, "".join(name + end for name in names).encode())
    container.exec_as_root(f"{{ {script}; }} && rm {_NAMES}")
