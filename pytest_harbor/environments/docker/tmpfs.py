"""Copies through the container's own `tar`, where the engine's archive API is blind.

That API sees the container's disk and volumes. Under a tmpfs it finds nothing, and what it writes
there no process sees. An agent may be able to replace `tar`, so it is used for nothing else.
"""

import posixpath
import shlex
import shutil
import tarfile
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from subprocess import TimeoutExpired
from typing import IO, Any

from pytest_harbor import limits
from pytest_harbor.environments.container import ROOT, Command, Container
from pytest_harbor.environments.deadline import within
from pytest_harbor.environments.engine.client import Engine, blames_engine
from pytest_harbor.errors import ContainerDiedError, DownloadLimitError, EngineError
from pytest_harbor.text import tail

_TIMEOUT_SEC = 300
_MISSING = 44
_CHANGED_WHILE_READ = 1


class Mounts:
    """Knows where a container has a tmpfs."""

    def __init__(self, definition: dict[str, Any]) -> None:
        long_form = [
            each["Destination"] for each in definition["Mounts"] if each["Type"] == "tmpfs"
        ]
        short_form = definition["HostConfig"].get("Tmpfs") or ()
        self._folders = tuple(map(_as_folder, ["/dev", *long_form, *short_form]))

    def hold(self, path: str) -> bool:
        return _as_folder(path).startswith(self._folders)

    def overlap(self, path: str) -> bool:
        """Tell whether any part of the file or folder is on one."""
        return self.hold(path) or any(each.startswith(_as_folder(path)) for each in self._folders)

    def receive_from(self, archive: IO[bytes]) -> bool:
        with tarfile.open(fileobj=archive, mode="r:") as tar:
            found = any(self.hold(member.name) for member in tar)
        archive.seek(0)
        return found


@contextmanager
def pack(container: Container, path: str) -> Iterator[IO[bytes]]:
    folder, name = posixpath.split(path)
    quoted = shlex.quote(path)
    script = f"[ -e {quoted} ] || [ -L {quoted} ] || exit {_MISSING}\n"
    script += shlex.join(["tar", "-cf", "-", "-C", folder, "--", name or "."])
    command = Command(script, "/", {"BASH_ENV": ""}, ROOT)
    complaint = bytearray()
    with tempfile.TemporaryFile() as archive:

        def store(chunk: bytes) -> None:
            if archive.tell() > limits.DOWNLOAD_BYTES:
                limit = limits.DOWNLOAD_BYTES // limits.MIB
                raise DownloadLimitError(f"{path} goes past the limit of {limit} MiB")
            archive.write(chunk)

        def note(chunk: bytes) -> None:
            complaint[:] = chunk

        late = _failed(b"it timed out")
        code = within(_TIMEOUT_SEC, lambda: container.run_command(command, store, note), late)
        if code == _MISSING:
            raise FileNotFoundError(path)
        if code > _CHANGED_WHILE_READ:
            raise _failed(bytes(complaint))
        archive.seek(0)
        yield archive


def unpack(engine: Engine, container: str, archive: IO[bytes]) -> None:
    arguments = ["exec", "--interactive", f"--user={ROOT}", "--workdir=/", container]
    arguments += ["tar", "-xpf", "-"]
    with tempfile.TemporaryFile() as copy:  # A program's input has to be a real file.
        shutil.copyfileobj(archive, copy)
        copy.seek(0)
        try:
            done = engine.cli(*arguments, timeout_sec=_TIMEOUT_SEC, stdin=copy)
        except TimeoutExpired:
            raise EngineError(f"copying to a tmpfs stalled for {_TIMEOUT_SEC} s") from None
    if done.returncode:
        if blames_engine(said := tail(done.stderr, lines=1).strip()):
            raise EngineError(f"copying to a tmpfs broke off: {said}")
        raise _failed(done.stderr or done.stdout)


def _failed(complaint: bytes) -> ContainerDiedError:
    return ContainerDiedError(
        f"copying to or from a tmpfs, which needs `tar` in the image, failed:\n{tail(complaint)}"
    )


def _as_folder(path: str) -> str:
    folder = posixpath.normpath("/" + path.lstrip("/")).rstrip("/") + "/"
    # In nearly every image, /var/run is a link to /run.
    return folder.removeprefix("/var") if folder.startswith("/var/run/") else folder
