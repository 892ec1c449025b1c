"""Decides what the cluster can run, and provides its images."""

from functools import cached_property

from pytest_harbor.environments.base import Environment, Host, Provider
from pytest_harbor.environments.docker.engine import Engine
from pytest_harbor.environments.docker.images import Images, Source, main_source
from pytest_harbor.environments.kubernetes.options import Options
from pytest_harbor.environments.kubernetes.registry import Registry
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.errors import CannotRunError, ConfigError, EngineError

try:
    from pytest_harbor.environments.kubernetes.cluster import Cluster
    from pytest_harbor.environments.kubernetes.environment import PodEnvironment
    from pytest_harbor.environments.kubernetes.manifest import Image
except ModuleNotFoundError as missing:
    raise ImportError(f"{missing}; run `pip install 'pytest-harbor[kubernetes]'`") from None

_RIGHTS = ("create pods", "get pods", "delete pods", "get pods/exec")


class KubernetesProvider(Provider):
    def __init__(self, host: Host) -> None:
        super().__init__(host)
        self.options = Options.read(host.settings.env_options)
        self._engine = Engine()
        self._images = Images(self._engine, host)
        self._registry = Registry(self.options.registry, self._engine, host)

    @cached_property
    def cluster(self) -> Cluster:
        return Cluster(self.options.context, self.options.namespace)

    def prepare(self) -> list[str]:
        where = f"the context {self.cluster.context}" if self.cluster.context else "this cluster"
        pods = f"pods run in the namespace {self.cluster.namespace} of {where}"
        return [pods, *self._engine.prepare(for_containers=False)]

    def check(self) -> None:
        try:
            lacking = [right for right in _RIGHTS if not self._may(right)]
        except EngineError as error:
            raise ConfigError(f"{error}\n`kubectl get pods` should work.") from None
        if lacking:
            raise ConfigError(
                f"in the namespace {self.cluster.namespace}, you may not {', '.join(lacking)}."
                " Get a role that may, or choose another with --harbor-env-option=namespace=NAME."
            )
        self._engine.check()

    def _may(self, right: str) -> bool:
        verb, resource, part = [*right.replace("/", " ").split(), ""][:3]
        asked = {"verb": verb, "resource": resource, "subresource": part}
        review = {"spec": {"resourceAttributes": asked | {"namespace": self.cluster.namespace}}}
        path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
        return bool(self.cluster.call("POST", path, review)["status"]["allowed"])

    def create(self, spec: EnvironmentSpec) -> Environment:
        self._source(spec)
        return PodEnvironment(self, spec)

    def image_identity(self, spec: EnvironmentSpec) -> str:
        return self._images.identity(self._source(spec), spec.start_timeout_sec)

    def image(self, spec: EnvironmentSpec) -> Image:
        """Prebuilt images go through the registry too, so a pod runs what was fingerprinted."""
        inspected = self._images.get(self._source(spec), spec.start_timeout_sec)
        return Image(self._registry.publish(inspected, spec.start_timeout_sec), inspected)

    def _source(self, spec: EnvironmentSpec) -> Source:
        """Raises for a task that a pod would not run as it is meant."""
        table = spec.table
        closed = sorted({policy.mode for policy in spec.policies} - {"public"})
        needs = {
            f"the services of {spec.compose_file}": spec.compose_file,
            f"the network policy {' and '.join(closed)}": closed,
            "Windows containers": table.os == "windows",
            "a TPU": table.tpu,
            "certain gpu_types, and no node_selector option picks them": (
                table.gpus and table.gpu_types and not self.options.node_selector
            ),
        }
        for need, applies in needs.items():
            if applies:
                raise CannotRunError(f"the kubernetes provider cannot run a task that needs {need}")
        source = main_source(spec)
        assert source is not None
        return source
