"""Asks the cluster what it would allow, without making anything."""

from pytest_harbor.environments.firewall import guard
from pytest_harbor.environments.kubernetes import manifest
from pytest_harbor.environments.kubernetes.cluster import Cluster, Object, Refusal
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.errors import ConfigError, EngineError

# A WebSocket needs "get", and from Kubernetes 1.35 "create" as well.
_RIGHTS = ("create pods", "get pods", "delete pods", "create pods/exec", "get pods/exec")
# Pod Security answers 403, a webhook 400, and a cluster that knows no sidecars 422.
_NOT_ADMITTED = (400, 403, 422)
_ELSEWHERE = "choose another with --harbor-env-option=namespace=NAME"


def require_rights(cluster: Cluster) -> None:
    try:
        lacking = [right for right in _RIGHTS if not _may(cluster, right)]
    except EngineError as error:
        raise ConfigError(f"{error}\n`kubectl get pods` should work.") from None
    if lacking:
        raise ConfigError(
            f"in the namespace {cluster.namespace}, you may not {', '.join(lacking)}."
            f" Get a role that may, or {_ELSEWHERE}."
        )


def require_guard(cluster: Cluster, spec: EnvironmentSpec, plain: Object, image: str) -> None:
    """Refuse the task if the pod `plain` would be admitted, but not with a guard."""
    objection = _objection(cluster, manifest.with_guard(plain, image))
    if objection and not _objection(cluster, plain):
        raise guard.refusal(
            spec,
            f"the namespace {cluster.namespace} admits no sidecar with NET_ADMIN."
            f" Allow it, or {_ELSEWHERE} ({objection})",
        )


def _may(cluster: Cluster, right: str) -> bool:
    verb, path = right.split()
    resource, _, part = path.partition("/")
    asked = {"verb": verb, "resource": resource, "subresource": part}
    review = {"spec": {"resourceAttributes": asked | {"namespace": cluster.namespace}}}
    answer = cluster.call("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
    return bool(answer["status"]["allowed"])


def _objection(cluster: Cluster, pod: Object) -> Refusal | None:
    try:
        cluster.call("POST", "pods?dryRun=All", pod)
    except Refusal as refusal:
        # A full quota says nothing about the guard, and passes.
        if refusal.status in _NOT_ADMITTED and "exceeded quota" not in str(refusal):
            return refusal
    return None
