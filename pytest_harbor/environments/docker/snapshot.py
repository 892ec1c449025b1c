"""Commits a container, and starts copies of it that its processes cannot reach into."""

import io
import posixpath
import shlex
import tarfile
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from typing import IO, Any

from docker.errors import APIError, NotFound

from pytest_harbor import limits
from pytest_harbor.environments.base import TESTS, VERIFIER_LOGS
from pytest_harbor.environments.bulk_files import MOST_BYTES, File, header_of, is_within, unpacked
from pytest_harbor.environments.container import ROOT, Command, Container, Sink
from pytest_harbor.environments.docker.container import DockerContainer
from pytest_harbor.environments.docker.resources import Resources
from pytest_harbor.environments.engine.client import engine_faults
from pytest_harbor.environments.packing import Archive
from pytest_harbor.environments.tracking import Copy, CopyRequest, Snapshot, Tracker, replace_files
from pytest_harbor.errors import ContainerDiedError, DownloadLimitError

IDLE = ["bash", "-c", "trap '' CHLD HUP INT TERM; exec sleep infinity"]

#: A larger volume is shared with the copy, and not looked into.
_MOUNT_BYTES = 1024 * limits.MIB
#: Linux lets no process look into one that holds a capability which it lacks. This one allows
#: nothing that matters.
_SHIELD = "LEASE"
_FORBIDDEN = 403
#: The copy has the original's limits and rights.
_INHERITED = [
    "CapAdd",
    "CapDrop",
    "CpuPeriod",
    "CpuQuota",
    "CpusetCpus",
    "DeviceRequests",
    "Devices",
    "GroupAdd",
    "Memory",
    "MemorySwap",
    "NanoCpus",
    "PidsLimit",
    "Privileged",
    "SecurityOpt",
    "ShmSize",
    "Ulimits",
]

# A snapshot holds no socket, so each is linked to the original's. The agent could swap a socket
# for a link to the tests, which is harmless only where no verifier expects a file.
_LINK_SOCKETS = r"""
while read -r _ _ _ _ _ _ _ path; do
    case $path in /run/* | /var/run/* | /tmp/tmux-* | /tmp/.*-unix/* | /*/.s.PGSQL.*) ;;
        /*) [[ ${path##*/} == *sock* ]] || continue ;;
        *) continue ;;
    esac
    real=$(cd -P "${path%/*}/" && pwd)/${path##*/} || continue
    [[ -S /proc/1/root$real && ! -e $real ]] && ln -s "/proc/1/root$real" "$real"
done < /proc/net/unix 2>/dev/null
true
"""
# Started by the engine, a user who is not root would hold no capability.
_AS_USER = f"""
name=${{1%%:*}} uid=${{1%%:*}} gid=0 home=/ groups=--clear-groups
while IFS=: read -r login _ number group _ folder _; do
    [[ $name == "$login" || $name == "$number" ]] || continue
    uid=$number gid=$group home=$folder groups=--init-groups; break
done < /etc/passwd
[[ $1 == *:* ]] && gid=${{1#*:}} groups=--clear-groups
[[ $3 ]] || export HOME=$home
exec setpriv --reuid="$uid" --regid="$gid" $groups \\
    --inh-caps=+{_SHIELD.lower()} --ambient-caps=+{_SHIELD.lower()} bash -c "$2"
"""


class MountArchives:
    """Holds what a container's writable volumes and tmpfs mounts contain. A commit omits that."""

    def __init__(self, container: DockerContainer, cleanup: ExitStack) -> None:
        self._container, self._cleanup = container, cleanup
        self._archives: dict[str, IO[bytes]] = {}
        definition = container.definition
        #: The mounts that the copy gets as they are.
        self.shared: list[str] = []
        self.tmpfs = [
            posixpath.normpath(each) for each in definition["HostConfig"].get("Tmpfs") or ()
        ]
        self._volumes: list[str] = []
        for mount in definition["Mounts"]:
            # A compose task's mounted files are copies, in a volume that is named after the trial.
            is_ours = mount["Type"] == "volume" or f"/{container.name}-" in mount.get("Source", "")
            if mount["Type"] == "tmpfs":
                self.tmpfs.append(mount["Destination"])
            else:
                (self._volumes if mount["RW"] and is_ours else self.shared).append(
                    mount["Destination"]
                )

    @property
    def folders(self) -> list[str]:
        return sorted({*self.tmpfs, *self._volumes})

    def save(self, *, tmpfs: bool) -> None:
        group = self.tmpfs if tmpfs else self._volumes
        for folder in [each for each in group if not is_within(each, TESTS, VERIFIER_LOGS)]:
            archive = self._cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            try:
                self._receive(folder, archive, tmpfs=tmpfs)
            except (DownloadLimitError, ContainerDiedError, FileNotFoundError):
                self._archives.pop(folder, None)
                if not tmpfs:
                    group.remove(folder)
                    self.shared.append(folder)
            else:
                self._archives[folder] = archive

    def _receive(self, folder: str, archive: IO[bytes], *, tmpfs: bool) -> None:
        fetch = self._container.get_archive if tmpfs else self._container.archive_from_engine
        with fetch(folder) as stream:
            while chunk := stream.read(limits.MIB):
                if archive.write(chunk) and archive.tell() > _MOUNT_BYTES:
                    raise DownloadLimitError(folder)
        archive.seek(0)
        if not any(file.is_folder for _, file, _ in unpacked(archive, folder)):
            raise FileNotFoundError(folder)  # A mounted file cannot be replaced by a volume.

    def _members(self) -> Iterator[tuple[str, File, IO[bytes] | None]]:
        for folder, archive in sorted(self._archives.items()):
            archive.seek(0)
            with suppress(tarfile.TarError):  # A tmpfs was packed by the container's own tar.
                for path, file, content in unpacked(archive, folder):
                    is_inside = is_within(posixpath.normpath(path), folder)
                    if is_inside and not is_within(path, *self.shared):
                        yield path, file, content

    def files(self) -> dict[str, File]:
        found, room = {}, MOST_BYTES
        for path, file, content in self._members():
            fits = content and file.size <= room
            found[path] = file.holding(content.read()) if content and fits else file
            room -= file.size if fits else 0
        return found

    def pack(self) -> Archive:
        archive, files = Archive(), self.files()
        for path, file, content in self._members():
            if content or not file.is_plain:
                archive.add(header_of(path, file), content)
            else:  # It is a second name of a file.
                twins = (f for f in files.values() if replace(f, content=None) == file)
                data = next((twin.content for twin in twins if twin.content), b"")
                archive.add(header_of(path, file.holding(data)), io.BytesIO(data))
        return archive


@dataclass
class DockerSnapshot(Snapshot):
    original: DockerContainer
    resources: Resources
    mounts: MountArchives
    track: Callable[[DockerContainer], Tracker]
    has_setpriv: bool
    #: A commit that was interrupted may yet leave an image, so it is never gone for certain.
    is_gone: bool = False
    _image: str | None = None

    def commit(self) -> bool:
        """Return False if the engine does not allow it."""
        labels = [f"LABEL {key}={value}" for key, value in self.resources.labels.items()]
        query = {"container": self.original.name, "pause": "false", "changes": labels}
        engine = self.original.engine
        with _agents_fault("a snapshot"):
            try:
                with engine.stream("POST", "/commit", timeout=None, params=query, json={}) as reply:
                    self._image = reply.json()["Id"]
            except APIError as error:
                if error.status_code != _FORBIDDEN:
                    raise
                self.is_gone = True
        return self._image is not None

    def remove(self) -> None:
        if self._image:
            with engine_faults(), suppress(NotFound):
                self.original.engine.api.remove_image(self._image, force=True, noprune=True)
            self.is_gone = True

    @contextmanager
    def copy(self, request: CopyRequest) -> Iterator[Copy]:
        engine, config = self.original.engine, self.original.definition["Config"]
        copy = DockerCopy(self, f"{self.resources.id}-copy-{uuid.uuid4().hex[:8]}", request.workdir)
        host = self._host_config()
        user = (request.user or config.get("User") or ROOT).partition(":")[0]
        can_switch = self.has_setpriv and not {"ALL", "SETUID", "SETGID"} & _caps(host, "CapDrop")
        copy.uses_setpriv = can_switch and user not in (ROOT, "root")
        is_shielded = (can_switch or user in (ROOT, "root")) and not request.switches_user
        is_shielded &= not ({"ALL", "SYS_PTRACE", _SHIELD} & _caps(host, "CapAdd"))
        if is_shielded or request.needs_processes:
            host["PidMode"] = f"container:{self.original.name}"
        host["CapAdd"] = [*host.get("CapAdd", ()), _SHIELD]
        body = {
            "Image": self._image,
            "Entrypoint": IDLE,
            "Env": config["Env"],
            "User": ROOT,
            "Labels": self.resources.labels,
            "Healthcheck": {"Test": ["NONE"]},
            "HostConfig": host,
        }
        try:
            with _agents_fault("a clean copy"):
                engine.api.create_container_from_config(body, copy.name)  # type: ignore[no-untyped-call]
                if self.mounts.folders:
                    copy.upload(self.mounts.pack())
                replace_files(copy, request.files, start=lambda: engine.api.start(copy.name))
            if "PidMode" in host and request.has_servers:
                copy.exec_as_root(_LINK_SOCKETS)
            yield copy
        finally:
            engine.remove_container(copy.name)

    def _host_config(self) -> dict[str, Any]:
        name, own = self.original.name, self.original.definition["HostConfig"]
        network = own["NetworkMode"]
        volumes = (
            {"Type": "volume", "Target": folder, "VolumeOptions": {"NoCopy": True}}
            for folder in self.mounts.folders
        )
        return {key: own[key] for key in _INHERITED if own.get(key)} | {
            "NetworkMode": network if network.startswith("container:") else f"container:{name}",
            "VolumesFrom": [name] if self.mounts.shared else [],
            "Mounts": list(volumes),
        }


class DockerCopy(DockerContainer, Copy):
    uses_setpriv = False

    def __init__(self, snapshot: DockerSnapshot, name: str, workdir: str) -> None:
        super().__init__(snapshot.original.engine, name, "bash")
        self._snapshot, self._workdir = snapshot, workdir

    @property
    def workdir(self) -> str:
        return self._workdir

    def tracker(self) -> Tracker:
        return self._snapshot.track(self)

    def neighbour(self, image: str) -> AbstractContextManager[Container] | None:
        return self._snapshot.original.neighbour(image)

    def run_command(self, command: Command, stdout: Sink, stderr: Sink) -> int:
        config = self._snapshot.original.definition["Config"]
        user = command.user or config.get("User") or ROOT
        if not self.uses_setpriv or user == ROOT:
            return super().run_command(replace(command, user=user), stdout, stderr)
        has_home = "HOME" in command.env or any(each.startswith("HOME=") for each in config["Env"])
        arguments = shlex.join([user, command.script, "1" if has_home else ""])
        script = f"set -- {arguments}{_AS_USER}"
        return super().run_command(replace(command, script=script, user=ROOT), stdout, stderr)


def _caps(host: dict[str, Any], key: str) -> set[str]:
    return {name.upper().removeprefix("CAP_") for name in host.get(key, ())}


@contextmanager
def _agents_fault(what: str) -> Iterator[None]:
    """Deny a second try where the engine chokes on files that the agent made."""
    with engine_faults():
        try:
            yield
        except APIError as error:
            raise ContainerDiedError(
                f"the engine could not make {what} of the container: {error.explanation}"
            ) from None
