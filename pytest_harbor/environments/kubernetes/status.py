"""Reads from a pod's status why it does not run."""

from pytest_harbor.environments.kubernetes.cluster import Object
from pytest_harbor.errors import ContainerDiedError, EngineError, TrialError
from pytest_harbor.masking import Secrets
from pytest_harbor.text import tail

# By the back-off, the kubelet has tried and failed; its message holds the registry's answer.
_CANNOT_PULL = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName")
_CANNOT_CREATE = ("CreateContainerConfigError", "CreateContainerError")


def state(pod: Object, name: str) -> Object | None:
    """The details, if the main container is "waiting", "running" or "terminated"."""
    containers = pod["status"].get("containerStatuses", ())
    return next((each["state"].get(name) for each in containers if each["name"] == "main"), None)


def obstacle(pod: Object) -> str:
    """What a pod that has not started is waiting for."""
    for condition in pod["status"].get("conditions", ()):
        if condition["type"] == "PodScheduled" and condition["status"] == "False":
            return f"it cannot be scheduled: {condition.get('message')}"
    waiting = state(pod, "waiting") or {}
    return f"it is in the state {waiting.get('reason', pod['status'].get('phase'))}"


def failure(pod: Object, secrets: Secrets) -> TrialError | None:
    """Why the pod will not run, or no longer does."""
    status, waiting = pod["status"], state(pod, "waiting") or {}
    if pod["metadata"].get("deletionTimestamp"):
        return EngineError("the pod was deleted from outside")
    if status.get("reason") == "DeadlineExceeded":
        seconds = pod["spec"]["activeDeadlineSeconds"]
        return ContainerDiedError(
            f"the pod reached its deadline of {seconds} s; set --harbor-env-option=deadline=SECONDS"
        )
    if status.get("reason"):
        return EngineError(
            f"the cluster ended the pod: {status['reason']}: {status.get('message')}"
        )
    if waiting.get("reason") in _CANNOT_PULL:
        return EngineError(f"the pod's image cannot be pulled: {waiting.get('message')}")
    if waiting.get("reason") in _CANNOT_CREATE:
        return EngineError(f"the pod's container cannot be made: {waiting.get('message')}")
    if (ended := state(pod, "terminated")) is None:
        return None
    if ended.get("reason") == "OOMKilled":
        return ContainerDiedError("the container was killed: it ran out of memory")
    return ContainerDiedError(
        f"the container stopped with exit code {ended['exitCode']}. Its first process has to keep"
        f" running. It printed:\n{tail(secrets.mask(ended.get('message', '')).encode())}"
    )
