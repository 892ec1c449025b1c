"""Makes, waits for, reads and removes one pod."""

import time
import uuid
from collections.abc import Callable

from pytest_harbor.environments.kubernetes import status
from pytest_harbor.environments.kubernetes.cluster import Cluster, ClusterRefusal, Object
from pytest_harbor.environments.kubernetes.manifest import LABELS
from pytest_harbor.environments.reaper import left_behind
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.errors import EngineError, EnvironmentStartTimeoutError

_ANNOUNCE_AFTER_SEC = 15


class Pod:
    def __init__(
        self, cluster: Cluster, spec: EnvironmentSpec, announce: Callable[[str], None]
    ) -> None:
        self.spec = spec
        self.name = f"pytest-harbor-{uuid.uuid4().hex[:12]}"
        self.cluster = cluster
        #: The cluster may need another second or two to end its containers.
        self.is_removed = False
        self._announce = announce

    def create(self, manifest: Object) -> None:
        """Make the pod. Variables go into a Secret, since all who may list pods see theirs."""
        if self.spec.env:
            metadata = {"name": self.name, "labels": LABELS}
            self._make("secrets", {"metadata": metadata, "stringData": self.spec.env})
        uid = self._make("pods", manifest)["metadata"]["uid"]
        if self.spec.env:
            owner = {"apiVersion": "v1", "kind": "Pod", "name": self.name, "uid": uid}
            owned = {"metadata": {"ownerReferences": [owner]}}
            self.cluster.call("PATCH", f"secrets/{self.name}", owned)

    def _make(self, kind: str, body: Object) -> Object:
        """Make an object, and wait out a full quota, since other trials end."""
        pause = self._backoff(self.spec.start_timeout_sec)
        while True:
            try:
                return self.cluster.call("POST", kind, body)
            except ClusterRefusal as refusal:
                if not refusal.is_for_quota:
                    raise
                pause(str(refusal))

    def await_running(self, container: str, timeout_sec: float) -> None:
        """Wait for a container, even if it cannot be scheduled, since a node may come free."""
        pause = self._backoff(timeout_sec)
        while "running" not in status.state(pod := self.read(), container):
            pause(status.obstacle(pod, container))

    def _backoff(self, timeout_sec: float) -> Callable[[str], None]:
        """Return a function that is told the obstacle and pauses, or raises once the time is up."""
        began, announced = time.monotonic(), False

        def pause(obstacle: str) -> None:
            nonlocal announced
            waited = time.monotonic() - began
            if waited > timeout_sec:
                raise EnvironmentStartTimeoutError(
                    f"the pod did not start within {timeout_sec:g} s (build_timeout_sec),"
                    f" as {obstacle}"
                ) from None
            if waited > _ANNOUNCE_AFTER_SEC and not announced:
                announced = True
                self._announce(f"waiting for {self.name}: {obstacle}")
            time.sleep(min(0.1 + waited / 10, 3))

        return pause

    def read(self) -> Object:
        """Return the pod, or raise if it is past running."""
        try:
            pod = self.cluster.call("GET", f"pods/{self.name}")
        except ClusterRefusal as refusal:
            if refusal.status == 404:
                raise EngineError(status.DELETED) from None
            raise
        if failure := status.failure(pod):
            raise failure
        return pod

    @property
    def removal_command(self) -> str:
        return f"{self.cluster.kubectl} delete pod {self.name}"

    def remove(self) -> None:
        try:
            self.cluster.remove(self.name, with_secret=bool(self.spec.env))
        except EngineError as error:
            self._announce(left_behind(self.name, error, self.removal_command))
            raise
        self.is_removed = True
