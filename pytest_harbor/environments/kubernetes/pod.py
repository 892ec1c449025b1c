"""One pod as the cluster sees it: made, waited for, read and removed."""

import time
import uuid
from collections.abc import Mapping

from pytest_harbor.environments.base import Host
from pytest_harbor.environments.kubernetes import status
from pytest_harbor.environments.kubernetes.cluster import Cluster, Object, Refusal
from pytest_harbor.environments.kubernetes.manifest import LABELS
from pytest_harbor.errors import EngineError, EnvironmentStartTimeoutError

_ANNOUNCE_AFTER_SEC = 15


class Pod:
    def __init__(self, cluster: Cluster, host: Host, variables: Mapping[str, str]) -> None:
        """`variables` go into a Secret, since a pod's own are shown to all who may list pods."""
        self.name = f"pytest-harbor-{uuid.uuid4().hex[:12]}"
        self.cluster = cluster
        self.secrets = host.variables.secrets
        #: The cluster may need another second or two to end its containers.
        self.is_removed = False
        self._announce = host.announce
        self._variables = variables

    def create(self, manifest: Object) -> None:
        call = self.cluster.call
        if self._variables:
            metadata = {"name": self.name, "labels": LABELS}
            call("POST", "secrets", {"metadata": metadata, "stringData": self._variables})
        uid = call("POST", "pods", manifest)["metadata"]["uid"]
        if self._variables:
            owner = {"apiVersion": "v1", "kind": "Pod", "name": self.name, "uid": uid}
            call("PATCH", f"secrets/{self.name}", {"metadata": {"ownerReferences": [owner]}})

    def await_running(self, container: str, timeout_sec: float) -> None:
        """A pod that cannot be scheduled is waited for, since a node may come free or be added."""
        began, announced = time.monotonic(), False
        while True:
            pod = self.read()
            if "running" in status.state(pod, container):
                return
            waited, obstacle = time.monotonic() - began, status.obstacle(pod, container)
            if waited > timeout_sec:
                raise EnvironmentStartTimeoutError(
                    f"the pod did not start within {timeout_sec:g} s (build_timeout_sec),"
                    f" as {obstacle}"
                )
            if waited > _ANNOUNCE_AFTER_SEC and not announced:
                announced = True
                self._announce(f"waiting for {self.name}: {obstacle}")
            time.sleep(min(0.1 + waited / 10, 3))

    def read(self) -> Object:
        """Raises if the pod is past running."""
        try:
            pod = self.cluster.call("GET", f"pods/{self.name}")
        except Refusal as refusal:
            if refusal.status == 404:
                raise EngineError(status.DELETED) from None
            raise
        if failure := status.failure(pod, self.secrets):
            raise failure
        return pod

    def remove(self) -> None:
        self.cluster.remove(self.name, with_secret=bool(self._variables))
        self.is_removed = True
