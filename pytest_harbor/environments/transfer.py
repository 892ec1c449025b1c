"""Carries artifacts from one container to another as they were, and makes the host's safe copy."""

import os
import posixpath
import shlex
import shutil
import tarfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import IO, Literal

from pytest_harbor import limits
from pytest_harbor.environments.base import TESTS, VERIFIER_LOGS
from pytest_harbor.environments.container import Container
from pytest_harbor.environments.packing import Archive
from pytest_harbor.environments.unpacking import (
    DEEPEST_IN_JOB,
    Allowance,
    Download,
    name_below_top,
    sound_time,
)
from pytest_harbor.errors import ArtifactLinkError, DownloadLimitError
from pytest_harbor.paths import walk_tree
from pytest_harbor.tasks.config import MAIN_SERVICE

#: Linux takes no longer path, and so no engine can pack or unpack one.
LONGEST_PATH = 4095

MemberType = Literal["file", "directory", "symlink", "hardlink", "pipe", "device"]
OpenContent = Callable[[], AbstractContextManager[IO[bytes]]]

_TAR_TYPES: dict[MemberType, bytes] = {
    "file": tarfile.REGTYPE,
    "directory": tarfile.DIRTYPE,
    "symlink": tarfile.SYMTYPE,
    "hardlink": tarfile.LNKTYPE,
    "pipe": tarfile.FIFOTYPE,
    "device": tarfile.CHRTYPE,
}
_MEMBER_TYPES = {tar_type: name for name, tar_type in _TAR_TYPES.items()}
# These are null, zero, full, random and urandom. Another device could open the host to a verifier.
_HARMLESS_DEVICES = {(1, 3), (1, 5), (1, 7), (1, 8), (1, 9)}
_CAPABILITIES = "SCHILY.xattr.security.capability"

_VERIFIERS_OWN = (TESTS, VERIFIER_LOGS)
_MOST_LINKS = 40  # Linux follows no more.
_PATHS_PER_COMMAND = 25
_LOOK_UP = """for p in {}; do
    if [ -L "$p" ]; then readlink "$p"
    elif [ -d "$p" ]; then [ -z "$(ls -A "$p")" ] || printf folder
    elif [ -f "$p" ] && [ ! -x "$p" ]; then printf data
    fi
    printf '\\0'
done"""
_FOLDER, _DATA = "folder", "data"
_SYSTEM_FOLDERS = ("/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc", "/dev")


@dataclass
class Member:
    """Describes one file, folder or link of an artifact as it was in the container."""

    #: This is relative to the artifact, whose own name is "".
    name: str
    type: MemberType
    mode: int
    mtime: float
    uid: int = 0
    gid: int = 0
    size: int = 0
    #: A symlink holds its target here, and a hard link the name of its file.
    link: str = ""
    device: tuple[int, int] = (0, 0)
    capabilities: str = ""
    #: This is the number of the spare file with the content, if the host has none of this name.
    spare: int | None = None

    def header(self, path: str) -> tarfile.TarInfo:
        """Return the tar header that makes this member at `path`."""
        header = tarfile.TarInfo(path.lstrip("/"))
        header.type, header.mode, header.mtime = _TAR_TYPES[self.type], self.mode, self.mtime
        header.uid, header.gid, header.size = self.uid, self.gid, self.size
        header.linkname = self.link
        if self.type == "device" and self.device in _HARMLESS_DEVICES:
            header.devmajor, header.devminor = self.device
        header.pax_headers = {_CAPABILITIES: self.capabilities} if self.capabilities else {}
        return header

    def spelled(self, spell: Callable[[str], str]) -> "Member":
        """Return a copy in which `spell` has rewritten all that came from the container as text."""
        texts = self.name, self.link, self.capabilities
        name, link, capabilities = map(spell, texts)
        return replace(self, name=name, link=link, capabilities=capabilities)


@dataclass
class ArtifactFiles:
    """Holds the members of one artifact by name, and a way to read each file."""

    members: dict[str, Member] = field(default_factory=dict)
    contents: dict[str, OpenContent] = field(default_factory=dict)


@dataclass
class ArtifactDownload(Download):
    """Unpacks into `spool`, unmasked. The host's copy is made afterwards, by `write_copy`."""

    #: This is a temporary file with no name, so that no crash leaves secrets behind.
    spool: IO[bytes] = field(kw_only=True)
    files: ArtifactFiles = field(default_factory=ArtifactFiles, init=False)
    #: These hard links wait for the content of an excluded file, which a second download brings.
    waiting: dict[str, list[str]] = field(default_factory=dict, init=False)

    def unpack(self, top: tarfile.TarInfo, archive: tarfile.TarFile) -> None:
        wanted, self.waiting = self.waiting, {}
        for header in chain([top], iter(archive.next, None)):
            name = name_below_top(header.name)
            if wanted:
                if name in wanted and header.isreg():
                    first, *others = wanted[name]
                    self._hold(first, header, archive)
                    for other in others:
                        self._link(other, first)
            elif name is None or not self.is_excluded(name):
                self.allowance.spend(header.name, files=1)
                if name is None or not self._hold(name, header, archive):
                    self.dropped.append(header.name)

    def _hold(self, name: str, header: tarfile.TarInfo, archive: tarfile.TarFile) -> bool:
        if max(len(os.fsencode(each)) for each in (name, header.linkname)) > LONGEST_PATH:
            raise too_long(name)
        kind = "file" if header.isreg() else _MEMBER_TYPES.get(header.type)
        device = header.devmajor, header.devminor
        if kind is None or (kind == "device" and device not in _HARMLESS_DEVICES):
            return False
        if kind == "hardlink":
            return self._link(name, name_below_top(header.linkname))
        mode, mtime = header.mode & 0o7777, sound_time(header.mtime)
        member = Member(name, kind, mode, mtime, header.uid, header.gid)
        if kind == "symlink":
            member.link = header.linkname
        elif kind == "device":
            member.device = device
        elif kind == "file" and (content := archive.extractfile(header)):
            self.allowance.spend(header.name, size=header.size)
            member.size = header.size
            member.capabilities = header.pax_headers.get(_CAPABILITIES, "")
            self.files.contents[name] = partial(self._spool_at, self.spool.seek(0, os.SEEK_END))
            shutil.copyfileobj(content, self.spool)
        self.files.members[name] = member
        return True

    def _link(self, name: str, twin: str | None) -> bool:
        if twin and (original := self.files.members.get(twin)):
            if original.type == "file":
                original = replace(original, type="hardlink", link=twin, size=0)
            self.files.members[name] = replace(original, name=name)
        elif twin and self.is_excluded(twin):
            self.waiting.setdefault(twin, []).append(name)
        else:
            return False
        return True

    def _spool_at(self, offset: int) -> AbstractContextManager[IO[bytes]]:
        self.spool.seek(offset)
        return nullcontext(self.spool)

    def write_copy(self, spares: Path, numbers: Iterator[int], *, in_place: bool) -> None:
        """Write the host's copy. A file that cannot lie at its own name goes to `spares`."""
        # What was held has been counted already. A file whose name is refused counts twice here.
        self.allowance = Allowance(bytes=2 * limits.DOWNLOAD_BYTES)
        # Hard links become copies, so they come last and get what room is left.
        for member in sorted(self.files.members.values(), key=lambda m: m.type == "hardlink"):
            is_short = len(os.fsencode(member.name)) < LONGEST_PATH // 2  # The job may be moved.
            fits = in_place and is_short and member.name.count("/") < DEEPEST_IN_JOB
            header = member.header(member.name)
            if member.type == "file":
                with self.files.contents[member.name]() as content:
                    if not (fits and self.write(member.name, header, content)):
                        member.spare = next(numbers)
                        spares.mkdir(exist_ok=True)
                        self.write_file(f"{spares}/{member.spare}", header, content, member.size)
            elif fits:
                if member.type == "hardlink":
                    header.linkname = f"./{member.link}"
                with suppress(DownloadLimitError):
                    self.write(member.name, header, None)


@dataclass
class _Placed:
    member: Member
    service: str
    #: Files that are hard links of each other share this.
    content: OpenContent | None = None


class Restoration:
    """Lays the artifacts out in memory as one tree, and then uploads that tree."""

    def __init__(self, verifier: Container, user: str | None, *, has_links: bool) -> None:
        self._verifier = verifier
        self._user = user
        self._has_links = has_links
        self._tree: dict[str, _Placed] = {}
        #: This holds what the verifier's image has at a path: a link's target and a newline,
        #: `_FOLDER` for one with content, `_DATA` for a file that is no program, or else "".
        self._image: dict[str, str] = {}

    def add(self, target: str, service: str, files: ArtifactFiles) -> None:
        """Lay an artifact over the others. One that holds another must be added first."""
        place = self._place(target, service)
        if place in self._tree and self._tree[place].service != service:
            # The agent must not be able to plant what passes for a sidecar's evidence.
            self._tree = {k: v for k, v in self._tree.items() if not _is_within(k, [place])}
        closed = [each for each in _VERIFIERS_OWN if not _is_within(place, [each])]
        for name, member in sorted(files.members.items()):
            path = f"{place}/{name}" if name else place
            if len(os.fsencode(path)) > LONGEST_PATH:
                raise too_long(path)
            # Whatever the archive says, nothing is written through a link.
            if (name and not self._is_folder(posixpath.dirname(path))) or _is_within(path, closed):
                continue
            original = files.members.get(member.link) if member.type == "hardlink" else member
            if original and original.type != "hardlink":
                content = files.contents.get(original.name) if original.type == "file" else None
                self._tree.setdefault(path, _Placed(original, service, content))

    def _place(self, target: str, service: str) -> str:
        """Return where an artifact goes, and put a real folder in place of any link on the way."""
        if self._has_links and service == MAIN_SERVICE:
            (real,) = self._resolve([target])
            if real and real in self._tree and self._tree[real].service == service:
                return real  # Another artifact has brought the same file already.
        path = ""
        *folders, name = target.strip("/").split("/")
        for folder in folders:
            parent, path = path, f"{path}/{folder}"
            if parent in self._tree or path in self._tree:
                if not self._is_folder(path):
                    made = Member("", "directory", 0o755, int(time.time()))
                    self._tree[path] = _Placed(made, service)
            elif self._has_links:  # The image's links give a place two names, as /lib has.
                path = (self._resolve([path])[0] or path).rstrip("/")
        path = f"{path}/{name}"
        if path in self._tree and not self._is_folder(path):
            del self._tree[path]
        return path

    def _is_folder(self, path: str) -> bool:
        return path in self._tree and self._tree[path].member.type == "directory"

    def _open_up(self, top: _Placed) -> None:
        """Let any user write in a folder, as in Harbor, unless it is private and need not be."""
        is_private = not top.member.mode & 0o007
        if not is_private or self._verifier.exec_own("echo $EUID", self._user).stdout != "0\n":
            top.member = replace(top.member, mode=top.member.mode | 0o777)

    def drop_unsafe_links(self) -> list[str]:
        """Drop and return the links by which a verifier would read or write its own files."""
        if not (links := self._links()):
            return []
        # By way of /proc, any file has many more names.
        closed = [*_VERIFIERS_OWN, *filter(None, self._resolve(_VERIFIERS_OWN)), "/proc"]
        unsafe = [
            link
            for link, end in zip(links, self._resolve(links, closed), strict=True)
            if end is None or any(_is_within(each, [end]) for each in closed)
        ]
        for link in unsafe:
            del self._tree[link]
        return unsafe

    def refuse_links_to_data(self) -> None:
        """Raise if a link leads to data in the image. It may be right work, or the answer."""
        links = self._links()
        for link, end in zip(links, self._resolve(links), strict=True):
            is_data = end and end not in self._tree and self._image.get(end) in (_FOLDER, _DATA)
            if end and is_data and not _is_within(end, _SYSTEM_FOLDERS):
                raise ArtifactLinkError(
                    f"the link {link} leads to {end} in the verifier's own image, which may hold"
                    f" the answer. Make {end} an artifact too, or `exclude` the link."
                )

    def _links(self) -> list[str]:
        return [path for path, each in self._tree.items() if each.member.type == "symlink"]

    def _resolve(self, paths: Iterable[str], closed: Iterable[str] = ()) -> list[str | None]:
        """Return where each path will lead. It is None if the way there enters `closed`."""
        while True:
            unknown: set[str] = set()
            ends = [self._follow(path, set(closed), unknown) for path in paths]
            if not unknown:
                return ends
            self._image.update(self._look_up(sorted(unknown)))

    def _follow(self, path: str, closed: set[str], unknown: set[str]) -> str | None:
        here, parts, links = "", path.split("/")[::-1], 0
        while parts and links <= _MOST_LINKS:
            if (part := parts.pop()) in ("", ".", ".."):
                here = here.rpartition("/")[0] if part == ".." else here
                continue
            parent, here = here, f"{here}/{part}"
            if here in closed:
                return None
            link = ""
            if here in self._tree:
                member = self._tree[here].member
                link = member.link if member.type == "symlink" else ""
            elif parent not in self._tree and (not parent or self._image.get(parent) == _FOLDER):
                if here not in self._image:
                    unknown.add(here)
                    break
                link = self._image[here][:-1] if self._image[here].endswith("\n") else ""
            if link:
                here, links = "" if link.startswith("/") else parent, links + 1
                parts += link.split("/")[::-1]
        return here or "/"

    def _look_up(self, paths: list[str]) -> Iterator[tuple[str, str]]:
        for start in range(0, len(paths), _PATHS_PER_COMMAND):
            batch = paths[start : start + _PATHS_PER_COMMAND]
            words = shlex.join(batch).replace("\0", "").encode(errors="replace").decode()
            found = self._verifier.exec_as_root(_LOOK_UP.format(words)).split("\0")
            yield from zip(batch, found[-len(batch) - 1 : -1], strict=True)

    def upload(self) -> None:
        outermost = [path for path in self._tree if posixpath.dirname(path) not in self._tree]
        if folders := sorted(filter(self._is_folder, outermost)):
            self._verifier.replace_dirs(dict.fromkeys(folders, 0o777))
        for folder in folders:
            self._open_up(self._tree[folder])
        if parents := {posixpath.dirname(path) for path in outermost if path not in folders}:
            words = shlex.join(sorted(parents))
            self._verifier.exec_as_root(f"mkdir -p {words} && chmod a+rwx {words}")
        archive = Archive()
        first_names: dict[OpenContent, str] = {}
        for path, placed in sorted(self._tree.items()):
            header = placed.member.header(path)
            if placed.content is None:
                archive.add(header)
            elif (first := first_names.setdefault(placed.content, header.name)) != header.name:
                archive.add(
                    replace(placed.member, type="hardlink", link=first, size=0).header(path)
                )
            else:
                with placed.content() as content:
                    archive.add(header, content)
        self._verifier.upload(archive)


def _is_within(path: str, folders: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


def too_long(path: str) -> DownloadLimitError:
    return DownloadLimitError(f"{path[:60]}... goes past the limit of {LONGEST_PATH} bytes a path")


def files_on_host(path: Path) -> ArtifactFiles:
    """Describe a copy that has no list of members, as Harbor's have. All of it belongs to root."""
    files = ArtifactFiles()
    below = walk_tree(path) if path.is_dir() else ()
    for name, place in chain([("", path)], ((name, Path(entry)) for name, entry in below)):
        status = place.lstat()
        member = Member(name, "directory", status.st_mode & 0o777, int(status.st_mtime))
        if place.is_symlink():
            member.type, member.link = "symlink", os.readlink(place)
        elif place.is_file():
            member.type, member.size = "file", status.st_size
            files.contents[name] = partial(open_binary, place)
        files.members[name] = member
    return files


def open_binary(path: Path) -> IO[bytes]:
    return path.open("rb")
