"""An environment of one container, which needs no compose project and no network of its own."""

import shlex
import uuid
from typing import TYPE_CHECKING, Any

from docker.errors import APIError
from docker.types import DeviceRequest

from pytest_harbor.environments.base import Environment
from pytest_harbor.environments.docker import tools
from pytest_harbor.environments.docker.container import DockerContainer
from pytest_harbor.environments.docker.engine import ENVIRONMENT_LABEL, engine_faults
from pytest_harbor.environments.docker.images import main_source
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.environments.tools import Tool
from pytest_harbor.errors import EngineError, TaskError, TrialError
from pytest_harbor.tasks.network import NetworkPolicy

if TYPE_CHECKING:
    from pytest_harbor.environments.docker.guard import Guard
    from pytest_harbor.environments.docker.provider import DockerProvider

PUBLIC = NetworkPolicy("public")
NO_NETWORK = NetworkPolicy("no-network")

#: What Harbor passes to an image's ENTRYPOINT.
KEEP_ALIVE = ["sh", "-c", "sleep infinity"]
# Without an ENTRYPOINT: one process that no signal from inside can end, and whose orphaned
# children the kernel reaps. Any second process is then the agent's.
_KEEP_ALIVE_ALONE = ["bash", "-c", "trap '' CHLD; exec sleep infinity"]


def keep_alive(entrypoint: object) -> list[str]:
    return KEEP_ALIVE if entrypoint else _KEEP_ALIVE_ALONE


class DockerEnvironment(DockerContainer, Environment):
    def __init__(self, provider: "DockerProvider", spec: EnvironmentSpec) -> None:
        #: The value of `ENVIRONMENT_LABEL`.
        self.id = f"pytest-harbor-{uuid.uuid4().hex[:12]}"
        super().__init__(provider.engine, self.id, provider.host.variables.secrets, shell="bash")
        self.provider = provider
        self.spec = spec
        #: One for each network namespace that needs a firewall.
        self.guards: list[Guard] = []
        self._state = "new"

    @property
    def labels(self) -> dict[str, str]:
        return {ENVIRONMENT_LABEL: self.id}

    @property
    def workdir(self) -> str:
        return self.spec.table.workdir or super().workdir

    def start(self) -> None:
        self._state = "starting"
        self.provider.reaper.watch(self.id)
        self.launch()
        self._state = "up"
        if self.workdir != super().workdir:
            self.exec_as_root(f"mkdir -p {shlex.quote(self.workdir)}")

    def stop(self) -> None:
        if self._state in ("starting", "up"):
            self.remove()
            # After an interrupted start, the engine may yet create something.
            if self._state == "up":
                self.provider.reaper.release(self.id)
            self._state = "gone"

    def keep(self) -> str | None:
        if self._state != "up":
            return None
        self._state = "kept"
        self.provider.reaper.release(self.id)
        tool = self.engine.command
        ours = f"$({tool} ps -aq --filter label={ENVIRONMENT_LABEL}={self.id})"
        return f"enter it: {tool} exec -it {self.name} bash\nremove it: {tool} rm -f {ours}"

    def launch(self) -> None:
        source = main_source(self.spec)
        assert source is not None
        image = self.provider.images.get(source, self.spec.start_timeout_sec)
        host_config = self._limits() | self._connect() | {"mounts": tools.mounts(self)}
        api = self.engine.api
        with engine_faults():
            try:
                api.create_container(
                    image["Id"],
                    keep_alive(image["Config"].get("Entrypoint")),
                    name=self.name,
                    environment=self.spec.env,
                    labels=self.labels,
                    stop_timeout=0,
                    host_config=api.create_host_config(**host_config),
                )
                api.start(self.name)
            except APIError as error:
                if not (error.is_client_error() or _lacks_user(str(error.explanation))):
                    raise
                raise TaskError(
                    f"the container of {self.spec.folder} cannot start: {error.explanation}\n"
                    "Its image needs bash, and whatever its USER and ENTRYPOINT name."
                ) from None

    def remove(self) -> None:
        if self.guards:
            self.engine.remove_environment(self.id)
        else:
            self.engine.remove_container(self.name)

    def _connect(self) -> dict[str, Any]:
        """Prepare the container's network, and return the settings that join it."""
        if self.spec.policies == {NO_NETWORK}:
            return {"network_mode": "none"}
        network = self.provider.networks.shared()
        if self.spec.policies == {PUBLIC}:
            return {"network_mode": network}
        guard = self.provider.firewall.guard(self)
        guard.start({network: {}})
        return guard.membership

    def _limits(self) -> dict[str, Any]:
        table = self.spec.table
        config: dict[str, Any] = {}
        if cpus := self.provider.usable_cpus(table.cpus):
            config["nano_cpus"] = int(cpus * 1e9)
        if table.memory_mb:
            # With swap on top, the limit would depend on the host.
            config["mem_limit"] = config["memswap_limit"] = table.memory_mb << 20
        if table.gpus:
            config["device_requests"] = [DeviceRequest(count=table.gpus, capabilities=[["gpu"]])]
        return config

    def _why_unusable(self, refusal: str, user: str | None) -> TrialError:
        if user and _lacks_user(refusal):
            return self.spec.missing_user(user)
        return super()._why_unusable(refusal, user)

    def set_network(self, policy: NetworkPolicy) -> None:
        if policy not in self.spec.policies:
            raise ValueError(f"the environment was not started for {policy}")
        self.check_network()
        for guard in self.guards:
            guard.switch(policy)

    def check_network(self) -> None:
        if not all(guard.inspect()["State"]["Running"] for guard in self.guards):
            raise EngineError("the guard that enforces the network policy stopped")

    def add_build(self, tool: Tool, build: str) -> None:
        if any(tool.name == mounted.name for mounted in self.spec.tools):
            tools.fill(self, tool, build)
        else:
            super().add_build(tool, build)

    def is_idle(self) -> bool:
        with engine_faults():
            stats: Any = self.engine.api.stats(self.name, stream=False, one_shot=True)
        return bool(stats.get("pids_stats", {}).get("current") == 1)

    def ran_out_of_memory(self) -> bool:
        return bool(self.inspect()["State"]["OOMKilled"])


def _lacks_user(refusal: str) -> bool:
    return any(f"unable to find {kind}" in refusal.lower() for kind in ("user", "group"))
