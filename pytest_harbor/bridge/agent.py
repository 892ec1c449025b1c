"""Runs any of Harbor's agents as one of ours."""

import os
from contextlib import suppress
from functools import cached_property
from urllib.parse import urlsplit

from harbor.agents.agent_auth_resolution import PROVIDERS
from harbor.agents.base import BaseAgent
from harbor.agents.factory import AgentFactory
from harbor.agents.installed.base import BaseInstalledAgent, NonZeroAgentExitCodeError
from harbor.models.trial.config import AgentConfig as HarborConfig

from pytest_harbor.agents.base import Agent
from pytest_harbor.agents.config import AgentConfig
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.agents.registry import choices
from pytest_harbor.bridge import PREFIX, faults, translation
from pytest_harbor.bridge.driver import Driver, has_reply, with_usage
from pytest_harbor.bridge.logs import HostLogs
from pytest_harbor.context import RunContext
from pytest_harbor.environments.base import AGENT_LOGS, Environment
from pytest_harbor.environments.unpacking import Download
from pytest_harbor.errors import CannotRunError, ConfigError, DownloadLimitError
from pytest_harbor.gateway.upstreams import ANTHROPIC, GEMINI, OPENAI, Upstream
from pytest_harbor.masking import SECRETS
from pytest_harbor.results.trajectory import Trajectory, TrajectoryAgent, TrajectoryStep
from pytest_harbor.tasks.config import EnvironmentTable
from pytest_harbor.tasks.network import allowed_host
from pytest_harbor.tasks.task import Task

#: Given as `kwargs` here, and as fields of its configuration to Harbor.
_CONNECTION = ("base_url", "model_api_key_name", "model_api_format", "skip_model_parsing")
#: By the first word of Harbor's name for an API.
_VENDORS = {"anthropic": ANTHROPIC, "openai": OPENAI, "google": GEMINI}


class HarborAgent(Agent):
    def __init__(self, config: AgentConfig, host: RunContext) -> None:
        super().__init__(config, host)
        # Harbor's code reads keys from the host by itself, so we cannot know which it will use.
        SECRETS.add_keys(os.environ, config.env, config.kwargs)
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
        self.calls_from_container = (
            None if self._class.MODEL_CONNECTION is None else self._is_installed
        )

    @property
    def implementation(self) -> type:
        kind: type = self._class
        return kind

    @property
    def inputs(self) -> dict[str, object]:
        """Return the endpoint, and the options, which Harbor fills from the host's variables."""
        options, url = self._sample.options, self._model_url
        return super().inputs | {
            "Harbor's endpoint": url and urlsplit(url).hostname,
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

    @cached_property
    def model_upstream(self) -> Upstream | None:
        """Take the URL and the key that Harbor would use, for any provider with one of our APIs."""
        if self._class.MODEL_CONNECTION is None:
            return super().model_upstream
        connection, url = self._sample.model_connection, self._model_url
        provider = PROVIDERS.get(connection.provider or "")
        api = connection.model_api_format or (provider and provider.default_api_format)
        vendor = _VENDORS.get(str(api).partition("_")[0])
        if not (self.may_use_gateway and vendor and url and connection.can_configure_base_url):
            return None
        base = url.rstrip("/") if vendor.base_path else url.rstrip("/").removesuffix(vendor.version)
        name = connection.api_key_source_name or vendor.key_variable
        upstream = Upstream(vendor, base, (connection.api_key or "").strip(), name)
        return upstream if upstream.key or connection.user_supplied_base_url else None

    @property
    def allowed_hosts(self) -> list[str]:
        """Add the model's host for an installed agent that calls it without the gateway."""
        url = self._model_url if self._is_installed and not self.model_upstream else None
        host = urlsplit(url).hostname if url else None
        return [*super().allowed_hosts, *([allowed_host(host)] if host else [])]

    def check(self) -> None:
        with faults.as_config_error(self.name):
            AgentFactory.run_preflight(self._config)
            _ = self._sample, self.allowed_hosts
        calls_a_model = self._is_installed and self._class.MODEL_CONNECTION
        if calls_a_model and self.may_use_gateway and not self.model_upstream:
            raise ConfigError(
                f"the gateway cannot stand between {self.name} and its model, since it has no key"
                " and base URL for one of the four APIs. To let the agent's credentials into the"
                " container, give a variant `gateway = false`."
            )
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
        agent = self._create(
            self._config_for(context), logs, mcp_servers=servers, skills_dir=context.skills_dir
        )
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
            is_silent = driver.agent.capabilities.atif and not has_reply(self.trajectory(context))
            raise faults.of_exit(error, context.has_called_model, is_silent) from error
        except Exception as error:
            if fault := faults.of_host_code(error):
                raise fault from error
            raise

    def trajectory(self, context: AgentContext) -> Trajectory | None:
        driver = self._driver
        if driver is None:
            return None
        driver.loop.cancel_all()
        trajectory = driver.read_logs(context)
        if trajectory is None and not (driver.spending.is_empty() or context.has_called_model):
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
        with faults.as_config_error(self.name):
            return self._create(self._config, HostLogs())

    @property
    def _model_url(self) -> str | None:
        connection = self._sample.model_connection
        url: str | None = connection.inference_base_url or connection.candidate_base_url
        return url

    def _config_for(self, context: AgentContext) -> HarborConfig:
        """Return the configuration with the gateway's URL and token in the place of the model's."""
        gateway, upstream = context.gateway, context.upstream
        if not (gateway and upstream):
            return self._config
        token, env = gateway.token(upstream), gateway.variables(self.config.env)
        kwargs = translation.with_token(self._config.kwargs, upstream, token)
        changes: dict[str, object] = {"env": env, "kwargs": kwargs}
        if self._class.MODEL_CONNECTION:
            env[upstream.key_variable] = token
            url = gateway.url_in_container(upstream) if self._is_installed else context.base_url
            changes |= {"base_url": url, "model_api_key_name": upstream.key_variable}
        return self._config.model_copy(update=changes)

    def _create(self, config: HarborConfig, logs: HostLogs, **given: object) -> BaseAgent:
        # A constructor need not take what no task gives it.
        stated = {key: value for key, value in given.items() if value}
        agent = AgentFactory.create_agent_from_config(
            config, logs_dir=logs.folder, logger=logs.logger, **stated
        )
        if config is self._config:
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
