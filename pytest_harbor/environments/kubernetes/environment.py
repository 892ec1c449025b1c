"""One pod."""

import io
import os
import shlex
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING

from pytest_harbor.environments.base import Environment
from pytest_harbor.environments.container import ROOT, Command, Sink
from pytest_harbor.environments.kubernetes import manifest, shell, status
from pytest_harbor.environments.kubernetes.cluster import Object, Refusal
from pytest_harbor.environments.kubernetes.session import Session
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.errors import (
    ContainerDiedError,
    EngineError,
    EnvironmentStartTimeoutError,
    TrialError,
)
from pytest_harbor.tasks.network import NetworkPolicy
from pytest_harbor.text import tail

if TYPE_CHECKING:
    from pytest_harbor.environments.kubernetes.provider import KubernetesProvider

_KILLED = 137
_COMPLAINT_BYTES = 2000
# A pod's status follows the death of its container by a second or two.
_STATUS_LAG_SEC = 10
_ANNOUNCE_AFTER_SEC = 15


class PodEnvironment(Environment):
    def __init__(self, provider: "KubernetesProvider", spec: EnvironmentSpec) -> None:
        self.name = f"pytest-harbor-{uuid.uuid4().hex[:12]}"
        self.spec = spec
        self.secrets = provider.host.variables.secrets
        self._provider = provider
        self._cluster = provider.cluster
        self._state = "new"

    @property
    def workdir(self) -> str:
        return self.spec.table.workdir or self._image.workdir

    def start(self) -> None:
        self._image: manifest.Image = self._provider.image(self.spec)
        self._state = "starting"
        self._cluster.reaper.watch(self.name)
        self._create()
        self._await_running()
        self._state = "up"
        if self.workdir != self._image.workdir:
            self.exec_as_root(f"mkdir -p {shlex.quote(self.workdir)}")

    def _create(self) -> None:
        cluster, options = self._cluster, self._provider.options
        deadline = options.deadline or manifest.lifetime(self.spec, self._provider.host.settings)
        # In a Secret, since a pod's own variables are shown to all who may list pods.
        if self.spec.env:
            metadata = {"name": self.name, "labels": manifest.LABELS}
            cluster.call("POST", "secrets", {"metadata": metadata, "stringData": self.spec.env})
        wanted = manifest.pod(self.name, self.spec, self._image, options, deadline)
        uid = cluster.call("POST", "pods", wanted)["metadata"]["uid"]
        if self.spec.env:
            owner = {"apiVersion": "v1", "kind": "Pod", "name": self.name, "uid": uid}
            cluster.call(
                "PATCH", f"secrets/{self.name}", {"metadata": {"ownerReferences": [owner]}}
            )

    def _await_running(self) -> None:
        """A pod that cannot be scheduled is waited for, since a node may come free or be added."""
        began, announced = time.monotonic(), False
        while status.state(pod := self._read(), "running") is None:
            waited = time.monotonic() - began
            if waited > self.spec.start_timeout_sec:
                raise EnvironmentStartTimeoutError(
                    f"the pod did not start within {self.spec.start_timeout_sec:g} s"
                    f" (build_timeout_sec), as {status.obstacle(pod)}"
                )
            if waited > _ANNOUNCE_AFTER_SEC and not announced:
                announced = True
                self._provider.host.announce(f"waiting for {self.name}: {status.obstacle(pod)}")
            time.sleep(min(0.1 + waited / 10, 3))

    def _read(self) -> Object:
        """Raises if the pod is past running."""
        try:
            pod = self._cluster.call("GET", f"pods/{self.name}")
        except Refusal as refusal:
            if refusal.status == 404:
                raise EngineError("the pod was deleted from outside") from None
            raise
        if failure := status.failure(pod, self.secrets):
            raise failure
        return pod

    def stop(self) -> None:
        if self._state in ("starting", "up"):
            self._cluster.remove(self.name, with_secret=bool(self.spec.env))
            # After an interrupted start, the cluster may yet create something.
            if self._state == "up":
                self._cluster.reaper.release(self.name)
            self._state = "gone"

    def keep(self) -> str | None:
        if self._state != "up":
            return None
        self._state = "kept"
        cluster = self._cluster
        cluster.reaper.release(self.name)
        context = [f"--context={cluster.context}"] if cluster.context else []
        kubectl = shlex.join(["kubectl", *context, f"--namespace={cluster.namespace}"])
        return (
            f"enter it, until its deadline: {kubectl} exec -it {self.name} -- bash\n"
            f"remove it: {kubectl} delete pod {self.name}"
        )

    def set_network(self, policy: NetworkPolicy) -> None:
        if policy not in self.spec.policies:
            raise ValueError(f"the environment was not started for {policy}")

    def run_command(self, command: Command, stdout: Sink, stderr: Sink) -> int:
        user, cwd = command.user or self._image.user, command.cwd or self.workdir
        script = shell.run(command, user, cwd, self._image.sets_home(self.spec))
        with self._session(script, stderr) as (session, complaint):
            for chunk in session.chunks:
                stdout(chunk)
        if session.code == 126 and complaint.startswith(shell.UNUSABLE.encode()):
            cause = complaint.decode(errors="replace").removeprefix(shell.UNUSABLE).strip()
            raise ContainerDiedError(f"the container cannot run a command: {cause}")
        if session.code == _KILLED and command.script != ":":
            # Raises if it was the whole container that died.
            self.run_command(Command(":", "/", {}, ROOT), stdout, stderr)
        assert session.code is not None
        return session.code

    def put_archive(self, archive: IO[bytes]) -> None:
        size = archive.seek(0, os.SEEK_END)
        archive.seek(0)
        with self._session(shell.unpack(size)) as (session, complaint):
            session.send(archive)
            session.read()
        if session.code:
            raise self._copy_failed(complaint)

    @contextmanager
    def get_archive(self, path: str) -> Iterator[IO[bytes]]:
        with self._session(shell.pack(path)) as (session, complaint):
            archive = io.BufferedReader(session)
            if not archive.peek():
                if session.code == shell.MISSING:
                    raise FileNotFoundError(path)
                raise self._copy_failed(complaint)
            yield archive

    def _copy_failed(self, complaint: bytearray) -> TrialError:
        said = tail(self.secrets.mask_bytes(bytes(complaint)))
        return ContainerDiedError(
            f"copying, which needs tar, head and cat in a pod, failed:\n{said}"
        )

    @contextmanager
    def _session(self, script: str, stderr: Sink = len) -> Iterator[tuple[Session, bytearray]]:
        """With the start of its stderr. If it breaks off, the pod's status says why."""
        if self._state == "gone":  # The pod may have a second left.
            raise ContainerDiedError("the environment has been stopped")
        complaint = bytearray()

        def note(chunk: bytes) -> None:
            complaint.extend(chunk[: _COMPLAINT_BYTES - len(complaint)])
            stderr(chunk)

        try:
            with Session(self._cluster, self.name, script, note) as session:
                yield session, complaint
        except EngineError:
            give_up = time.monotonic() + _STATUS_LAG_SEC
            while self._read() and time.monotonic() < give_up:
                time.sleep(0.5)
            raise
