"""Runs any of Harbor's agents as one of ours."""

from contextlib import suppress
from functools import cached_property
from urllib.parse import urlsplit

from harbor.agents.base import BaseAgent
from harbor.agents.factory import AgentFactory
from harbor.agents.installed.base import BaseInstalledAgent, NonZeroAgentExitCodeError
from harbor.models.trial.config import AgentConfig as HarborConfig

from pytest_harbor.agents.base import Agent
from pytest_harbor.agents.config import AgentConfig
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.agents.endpoint import without_credentials
from pytest_harbor.agents.registry import choices
from pytest_harbor.bridge import PREFIX, exits, faults, translation
from pytest_harbor.bridge.driver import Driver, has_reply, with_usage
from pytest_harbor.bridge.logs import HostLogs
from pytest_harbor.context import RunContext
from pytest_harbor.environments.base import AGENT_LOGS, Environment
from pytest_harbor.environments.unpacking import Download
from pytest_harbor.errors import CannotRunError, ConfigError, DownloadLimitError
from pytest_harbor.masking import SECRETS
from pytest_harbor.results.trajectory import Trajectory, TrajectoryAgent, TrajectoryStep
from pytest_harbor.tasks.config import EnvironmentTable
from pytest_harbor.tasks.network import allowed_host
from pytest_harbor.tasks.task import Task

#: Given as `kwargs` here, and as fields of its configuration to Harbor.
_CONNECTION = ("base_url", "model_api_key_name", "model_api_format", "skip_model_parsing")


class HarborAgent(Agent):
    def __init__(self, config: AgentConfig, host: RunContext) -> None:
        super().__init__(config, host)
        translation.mask_keys(config.env, config.kwargs)
        name = config.agent.removeprefix(PREFIX)
        if name == "oracle":  # It needs Harbor's own trial.
            raise ConfigError("harbor:oracle cannot be bridged; use --harbor-agent=oracle")
        kwargs = config.kwargs | ({"version": config.version} if config.version else {})
        connection = {key: kwargs.pop(key) for key in _CONNECTION if key in kwargs}
        if ":" not in name and name not in (known := AgentFactory.registered_names()):
            raise ConfigError(
                f"Harbor has no agent {name!r}. {choices(name, known)}"
                f" After {PREFIX} put one of {', '.join(known)}."
            )
        with faults.as_config_error(self.name):
            self._config = HarborConfig(
                name=name, model_name=config.model, env=config.env, kwargs=kwargs, **connection
            )
            self._class = AgentFactory.get_agent_class_from_config(self._config)
        self._driver: Driver | None = None

    @property
    def implementation(self) -> type:
        kind: type = self._class
        return kind

    @property
    def inputs(self) -> dict[str, object]:
        """Return the endpoint, and the options, which Harbor fills from the host's variables."""
        connection = self._sample.model_connection
        url = connection.inference_base_url or connection.candidate_base_url
        options = self._sample.options
        return {
            "the model endpoint": url and without_credentials(url),
            "the agent's options": options and SECRETS.mask(options.model_dump_json()),
        }

    @property
    def version(self) -> str:
        if self._driver:
            return self._driver.agent.version() or "unknown"
        # The newest version is known only once it is installed, so no trial of it is reused.
        kwargs = self._config.kwargs
        if self._is_installed and not (kwargs.get("version") or kwargs.get("skip_install")):
            return f"unresolved in job {self.host.job_id}"
        return self._sample.version() or "unknown"

    @property
    def allowed_hosts(self) -> list[str]:
        """Add the model's host for an installed agent. Others call their model from the host."""
        if not self._is_installed:
            return super().allowed_hosts
        connection = self._sample.model_connection
        url = connection.inference_base_url or connection.candidate_base_url
        host = urlsplit(url).hostname if url else None
        return [*super().allowed_hosts, *([allowed_host(host)] if host else [])]

    def check(self) -> None:
        with faults.as_config_error(self.name):
            AgentFactory.run_preflight(self._config)
            _ = self._sample, self.allowed_hosts
        if lack := self._lack(bool(self.config.skills), self.config):
            raise ConfigError(lack)

    def check_task(self, task: Task) -> None:
        super().check_task(task)
        table = task.config.environment
        if lack := self._lack(bool(table.skills_dir), table):
            raise CannotRunError(lack)

    def setup(self, environment: Environment, context: AgentContext) -> None:
        logs = HostLogs()
        servers = [translation.mcp_server(server) for server in context.mcp_servers]
        agent = self._create(logs, mcp_servers=servers, skills_dir=context.skills_dir)
        if self._is_installed:
            exits.keep_output(agent)
        self._driver = driver = Driver(agent, logs, environment)
        try:
            driver.loop.run(driver.setup(context))
        except RuntimeError as error:
            logs.publish(context.logs_dir)
            raise faults.AgentSetupError(f"{self.name} could not be set up: {error}") from error

    def run(self, instruction: str, environment: Environment, context: AgentContext) -> None:
        driver = self._driver
        assert driver is not None
        try:
            driver.loop.run(driver.run(instruction, environment, context))
        except NonZeroAgentExitCodeError as error:
            with suppress(FileNotFoundError, DownloadLimitError):
                download = Download(context.logs_dir, environment.secrets, cut=True)
                environment.download(AGENT_LOGS, download)
            replied = has_reply(self.trajectory(context))
            raise exits.at_exit(error, driver.agent, replied) from error
        except Exception as error:
            if fault := faults.of_host_code(error):
                raise fault from error
            raise

    def at_timeout(self, environment: Environment) -> None:
        if self._driver and (fault := exits.at_timeout(self._driver.agent, environment)):
            raise fault

    def trajectory(self, context: AgentContext) -> Trajectory | None:
        driver = self._driver
        if driver is None:
            return None
        driver.loop.cancel_all()
        trajectory = driver.read_logs(context)
        if trajectory is None and not driver.spending.is_empty():
            agent = TrajectoryAgent(name=self.name, version=self.version, model_name=self.model)
            prompt = TrajectoryStep(step_id=1, source="user", message=context.instruction)
            trajectory = Trajectory(agent=agent, steps=[prompt])
        return trajectory and with_usage(trajectory, driver.spending)

    @property
    def _is_installed(self) -> bool:
        return issubclass(self._class, BaseInstalledAgent)

    @cached_property
    def _sample(self) -> BaseAgent:
        """Return an instance that never runs, for what only an instance knows."""
        return self._create(HostLogs())

    def _create(self, logs: HostLogs, **given: object) -> BaseAgent:
        # A constructor need not take what no task gives it.
        stated = {key: value for key, value in given.items() if value}
        agent = AgentFactory.create_agent_from_config(
            self._config, logs_dir=logs.folder, logger=logs.logger, **stated
        )
        SECRETS.add("API_KEY", agent.model_connection.api_key or "")
        return agent

    def _lack(self, skills: bool, table: AgentConfig | EnvironmentTable) -> str | None:
        needs = {
            "skills": skills,
            "mcp_servers": table.mcp_servers,
            "mcp_http_headers": any(server.headers for server in table.mcp_servers),
        }
        for name, needed in needs.items():
            if needed and not getattr(self._class.capabilities, name):
                return f"{self.name} does not have the capability {name}, which is needed here"
        return None
