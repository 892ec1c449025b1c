"""Runs the task's container in a pod, behind a guard if it has a network policy."""

import shlex
from typing import Protocol

from pytest_harbor.environments.base import Environment
from pytest_harbor.environments.firewall import guard, rules
from pytest_harbor.environments.kubernetes import manifest
from pytest_harbor.environments.kubernetes.cluster import Object
from pytest_harbor.environments.kubernetes.container import PodContainer
from pytest_harbor.environments.kubernetes.manifest import GUARD, MAIN
from pytest_harbor.environments.kubernetes.pod import Pod
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.tasks.network import NetworkPolicy


class PodSource(Protocol):
    """Supplies what a pod is made from."""

    def image(self, spec: EnvironmentSpec) -> manifest.Image:
        """Return the task's image, once the nodes can pull it."""

    def pod_manifest(self, name: str, spec: EnvironmentSpec, image: manifest.Image) -> Object:
        """Return the pod to ask for, with its guard if it needs one."""


# A pod's containers share this file. It is a mount, so it is written in place.
_ASK_THE_GUARD = f"""
others=$(sed /^nameserver/d /etc/resolv.conf) &&
printf '%s\\n' 'nameserver {rules.RESOLVER}' "$others" >/etc/resolv.conf"""


class PodEnvironment(PodContainer, Environment):
    layers_setup = True

    def __init__(self, pod: Pod, source: PodSource) -> None:
        super().__init__(pod, MAIN)
        self.spec = pod.spec
        self._source = source
        self._guard = PodContainer(self.pod, GUARD) if guard.is_needed(pod.spec) else None
        self._state = "new"

    def start(self) -> None:
        pod, spec = self.pod, self.spec
        image = self._source.image(spec)
        self.defaults = image.defaults(spec)
        wanted = self._source.pod_manifest(pod.name, spec, image)
        self._state = "starting"
        pod.cluster.reaper.watch(pod.name)
        pod.create(wanted)
        if self._guard:
            self._start_guard(self._guard)
        pod.await_running(MAIN, spec.start_timeout_sec)
        self._state = "up"
        if self.workdir != image.workdir:
            self.exec_as_root(f"mkdir -p {shlex.quote(self.workdir)}")

    def _start_guard(self, container: PodContainer) -> None:
        """Load the guard's rules, and only then let the task's container start."""
        self.pod.await_running(GUARD, self.spec.start_timeout_sec)
        guard.enforce(container, self.spec, guard.name_servers(container))
        container.exec_as_root(f"{_ASK_THE_GUARD} && touch {manifest.GUARD_IS_READY}")

    def stop(self) -> None:
        if self._state in ("starting", "up"):
            self.pod.remove()
            # After an interrupted start, the cluster may yet create something.
            if self._state == "up":
                self.pod.cluster.reaper.release(self.pod.name)
            self._state = "gone"

    def keep(self) -> str | None:
        if self._state != "up":
            return None
        self._state = "kept"
        cluster, name = self.pod.cluster, self.pod.name
        cluster.reaper.release(name)
        return (
            f"enter it, until its deadline: {cluster.kubectl} exec -it {name} -- bash\n"
            f"remove it: {self.pod.removal_command}"
        )

    def set_network(self, policy: NetworkPolicy) -> None:
        if policy not in self.spec.policies:
            raise ValueError(f"the environment was not started for {policy}")
        if self._guard:
            guard.switch(self._guard, self.spec, policy)
            self.check_network()

    def check_network(self) -> None:
        if self._guard:
            self.pod.read()  # A guard that was restarted has its rules, but answers no lookups.
