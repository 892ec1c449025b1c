"""Asks the cluster what it would allow, without making anything."""

from pytest_harbor.environments.firewall import guard
from pytest_harbor.environments.kubernetes import manifest
from pytest_harbor.environments.kubernetes.cluster import Cluster, ClusterRefusal, Object
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.errors import CannotRunError, ConfigError, EngineError

# A WebSocket needs "get", and from Kubernetes 1.35 "create" as well.
_RIGHTS = ("create pods", "get pods", "delete pods", "create pods/exec", "get pods/exec")
_SECRET_RIGHTS = ("create secrets", "patch secrets", "delete secrets")
# A webhook answers 400, Pod Security 403, no namespace 404, a cluster without sidecars 422.
_NOT_ADMITTED = (400, 403, 404, 422)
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


def require_namespace(cluster: Cluster, image: str) -> None:
    objection = _objection(cluster, manifest.least_pod(image))
    if objection and objection.status == 404:
        raise ConfigError(
            f"the cluster has no namespace {cluster.namespace}. Create it, or {_ELSEWHERE}."
        )
    if objection and "violates PodSecurity" in str(objection):
        raise ConfigError(
            f"the namespace {cluster.namespace} admits no container that starts as root, as a"
            " trial's does. Label it pod-security.kubernetes.io/enforce=baseline, or"
            f" {_ELSEWHERE} ({objection})"
        )


def require_secrets(cluster: Cluster, spec: EnvironmentSpec) -> None:
    if lacking := [right for right in _SECRET_RIGHTS if not _may(cluster, right)]:
        raise CannotRunError(
            f"the environment's `env` in {spec.task.config_file} goes into a Secret, and in the"
            f" namespace {cluster.namespace} you may not {', '.join(lacking)}."
            f" Get a role that may, or {_ELSEWHERE}."
        )


def guarded(cluster: Cluster, spec: EnvironmentSpec, plain: Object, image: str) -> Object:
    """Add a guard to the pod `plain`, or refuse the task if only the guard keeps it out."""
    # A LimitRange may forbid the guard's own size. Without one, it gets the namespace's default.
    for resources in (manifest.GUARD_RESOURCES, {}):
        pod = manifest.with_guard(plain, image, resources)
        if not (objection := _objection(cluster, pod)):
            return pod
    if _objection(cluster, plain):
        return pod  # The attempt to make it will say what is wrong.
    raise guard.refusal(
        spec,
        f"{objection}. The namespace {cluster.namespace} has to admit the guard, a sidecar with"
        f" NET_ADMIN. Allow it, or {_ELSEWHERE}",
    )


def _may(cluster: Cluster, right: str) -> bool:
    verb, path = right.split()
    resource, _, part = path.partition("/")
    asked = {"verb": verb, "resource": resource, "subresource": part}
    review = {"spec": {"resourceAttributes": asked | {"namespace": cluster.namespace}}}
    answer = cluster.call("POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
    return bool(answer["status"]["allowed"])


def _objection(cluster: Cluster, pod: Object) -> ClusterRefusal | None:
    try:
        cluster.call("POST", "pods?dryRun=All", pod)
    except ClusterRefusal as refusal:
        # A full quota says nothing about the guard, and passes.
        if refusal.status in _NOT_ADMITTED and not refusal.is_for_quota:
            return refusal
    return None
