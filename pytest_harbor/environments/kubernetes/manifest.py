"""The pod that an environment asks for."""

import math
from typing import Any

from pytest_harbor.environments.docker.environment import keep_alive
from pytest_harbor.environments.kubernetes import shell
from pytest_harbor.environments.kubernetes.cluster import Object
from pytest_harbor.environments.kubernetes.options import Options
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.settings import Settings

LABELS = {"app.kubernetes.io/managed-by": "pytest-harbor"}

# For an agent that has no timeout.
_OPEN_ENDED_SEC = 6 * 3600
# For the agent's set-up, health checks and copying.
_SLACK_SEC = 1200


class Image:
    """An image in the registry, with what `docker inspect` says of it."""

    def __init__(self, name: str, inspected: dict[str, Any]) -> None:
        config = inspected["Config"]
        self.name = name
        self.architecture: str = inspected["Architecture"]
        self.user: str = config.get("User") or "0"
        self.workdir: str = config.get("WorkingDir") or "/"
        self.entrypoint: list[str] = config.get("Entrypoint") or []
        self._variables: list[str] = config.get("Env") or []

    def sets_home(self, spec: EnvironmentSpec) -> bool:
        return "HOME" in spec.env or any(each.startswith("HOME=") for each in self._variables)


def lifetime(spec: EnvironmentSpec, settings: Settings) -> int:
    """The longest that a trial of the task can need a pod, in seconds."""
    phases = sum(
        (step.agent_timeout_sec or _OPEN_ENDED_SEC) + step.verifier.timeout_sec
        for step in spec.task.steps
    )
    seconds = spec.start_timeout_sec + max(
        phases + _SLACK_SEC, settings.scaled(phases + _SLACK_SEC)
    )
    return math.ceil(min(seconds, 2**31 - 1))


def pod(name: str, spec: EnvironmentSpec, image: Image, options: Options, deadline: int) -> Object:
    program = [*image.entrypoint, *keep_alive(image.entrypoint)]
    command = shell.first_process(image.user, image.sets_home(spec), program)
    container = {
        "name": "main",
        "image": image.name,
        "imagePullPolicy": "IfNotPresent",
        # Kubernetes would expand $(NAME), and take $$ for $.
        "command": [word.replace("$", "$$") for word in command],
        "envFrom": [{"secretRef": {"name": name}}] if spec.env else [],
        "resources": {"requests": _resources(spec), "limits": _resources(spec)},
        "securityContext": {"runAsUser": 0, "seccompProfile": {"type": "RuntimeDefault"}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    chosen = options.node_selector.split(",") if options.node_selector else []
    return {
        "metadata": {
            "name": name,
            "labels": LABELS,
            # An autoscaler would otherwise evict a trial to save a node.
            "annotations": {
                "cluster-autoscaler.kubernetes.io/safe-to-evict": "false",
                "karpenter.sh/do-not-disrupt": "true",
            },
        },
        "spec": {
            "containers": [container],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": deadline,
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "imagePullSecrets": [{"name": options.pull_secret}] if options.pull_secret else [],
            "nodeSelector": {"kubernetes.io/arch": image.architecture}
            | dict(each.split("=") for each in chosen),
            "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}]
            if spec.table.gpus
            else [],
        },
    }


def _resources(spec: EnvironmentSpec) -> dict[str, str]:
    table = spec.table
    amounts = {
        "cpu": (math.ceil((table.cpus or 0) * 1000), "m"),
        "memory": (table.memory_mb, "Mi"),
        "ephemeral-storage": (table.storage_mb, "Mi"),
        "nvidia.com/gpu": (table.gpus, ""),
    }
    return {name: f"{amount}{unit}" for name, (amount, unit) in amounts.items() if amount}
