"""Turns `NAME[@MODEL]` into an agent."""

import inspect
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import cache, cached_property
from typing import Any, TypeVar

from pytest_harbor import loading
from pytest_harbor.agents.base import Agent
from pytest_harbor.agents.command import CommandAgent
from pytest_harbor.agents.config import AgentConfig
from pytest_harbor.agents.hosted import import_reads
from pytest_harbor.agents.hosted.scope import Scope, call_in
from pytest_harbor.context import RunContext, required_names
from pytest_harbor.errors import ConfigError, TaskError
from pytest_harbor.gateway.upstreams import stand_in_for_missing_keys, vendor_of
from pytest_harbor.tasks.toml import read_toml, unknown_keys, validate

T = TypeVar("T")

ENTRY_POINTS = "pytest_harbor.agents"

_COMMAND = f"{CommandAgent.__module__}:{CommandAgent.__name__}"
_OURS = ("claude-code", "codex", "harbor", "nop", "oracle", "pytest_harbor")
_PACKAGED = "pytest_harbor.agents.packaged.agent:PackagedAgent"
#: For each package of a user's agent, the variables that clients read outside of any trial.
_READ_BY_CLIENTS: defaultdict[str, set[str]] = defaultdict(set)


def choices(wanted: str, variants: Iterable[str] = ()) -> str:
    """List the built-in agents and the nearest name, for a message about a misspelling."""
    built_in = [name for name in loading.registered(ENTRY_POINTS) if ":" not in name]
    nearest = get_close_matches(wanted.lower(), [*built_in, *variants], n=1)
    hint = f" Did you mean {nearest[0]}?" if nearest else ""
    return f"The built-in agents are {', '.join(built_in)}.{hint}"


def has_early_client(agent: Agent) -> bool:
    """Tell whether its import or `__init__` made a model's client, which then has the real key."""
    read = _READ_BY_CLIENTS[_package(agent.config)]
    upstream = agent.model_upstream if read else None
    return bool(upstream and read & upstream.vendor.keys.keys())


def gateway_gap(agent: Agent) -> str | None:
    """Say, after the agent's name, why its model calls will not pass the gateway."""
    if not agent.may_use_gateway:
        return "has no gateway, so its key is in the container"
    if has_early_client(agent):
        return (
            "makes a model client on import or in __init__, which goes around the gateway with"
            " the real key; make it in `run` or `setup`"
        )
    if agent.model and not (agent.is_free or vendor_of(agent.model) or agent.model_upstream):
        return (
            "has no gateway, and no cost unless it reports one, since its model does not start"
            " with anthropic/, openai/ or gemini/"
        )
    return None


def _package(config: AgentConfig) -> str:
    return re.split("[.:]", config.agent)[0]


def as_variant(config: AgentConfig, function: Callable[..., T], *arguments: object) -> T:
    """Call `function` with the variant's variables, if the agent is a class of the user's."""
    package = _package(config)
    if package in _OURS:
        return function(*arguments)
    import_reads.before_import(package, config.env)
    result = call_in(scope := Scope(config.env), function, *arguments)
    _READ_BY_CLIENTS[package] |= scope.read_by_clients
    import_reads.check(config.name, config.env)
    return result


class Agents:
    def __init__(self, host: RunContext) -> None:
        self._host = host
        self._file = host.settings.root / "pyproject.toml"
        self._resolve = cache(self._resolve_anew)
        if host.settings.replay:
            stand_in_for_missing_keys()

    def create(self, name: str) -> Agent:
        kind, config = self._resolve(name)
        return as_variant(config, kind, config, self._host)

    def check_name(self, name: str) -> None:
        """Refuse a misspelt name, without importing the agent or needing its variables."""
        base = name.partition("@")[0]
        if not (":" in base or base in self._variants or base in self._built_in):
            raise self._unknown(base)

    @cached_property
    def _built_in(self) -> list[str]:
        return loading.registered(ENTRY_POINTS)

    def _unknown(self, name: str) -> ConfigError:
        variants = ", ".join(self._variants) or "none"
        return ConfigError(
            f"there is no agent {name!r}. {choices(name, self._variants)} You can also give"
            f" harbor:NAME, module:Class, or a variant from [tool.pytest-harbor.agents] in"
            f" {self._file} (it has {variants})."
        )

    def _resolve_anew(self, name: str) -> tuple[type[Agent], AgentConfig]:
        try:
            config = self._config(name)
        except TaskError as error:
            raise ConfigError(str(error)) from None
        kind = as_variant(config, self._class, config.agent)
        if config.kwargs and not kind.takes_kwargs:
            raise ConfigError(
                f"{self._source(name)} has kwargs, which its agent would ignore. Remove them;"
                " a command takes its options in `command` or `env`."
            )
        return kind, config

    def check_file(self) -> None:
        """Refuse a setting beside the variants, which would be ignored, even if it is a gate."""
        if misplaced := sorted(self._table.keys() - {"agents"}):
            raise ConfigError(
                f"{self._file}: [tool.pytest-harbor] holds only agents, not {misplaced[0]}."
                " Settings go under [tool.pytest.ini_options], as in harbor_trials = 3."
            )

    @cached_property
    def _table(self) -> dict[str, Any]:
        try:
            project = read_toml(self._file) if self._file.is_file() else {}
        except TaskError as error:
            raise ConfigError(str(error)) from None
        return dict(project.get("tool", {}).get("pytest-harbor", {}))

    @cached_property
    def _variants(self) -> dict[str, Any]:
        return dict(self._table.get("agents", {})) | self._host.settings.variants

    def _source(self, name: str) -> str:
        return f"{self._file} [tool.pytest-harbor.agents.{name.partition('@')[0]}]"

    def _config(self, name: str) -> AgentConfig:
        base, at, model = name.partition("@")
        if at and not model:
            raise ConfigError(f"the agent {name!r} lacks a model after the @")
        source = self._source(name)
        table = self._variants.get(base, {"agent": base})
        if not isinstance(table, dict) or ("agent" in table) == ("command" in table):
            raise ConfigError(f"{source} must be a table with either `agent` or `command`")
        packages = table.keys() & {"python", "npm"}
        if (packages or "runtime" in table) and (len(packages) != 1 or "agent" in table):
            raise ConfigError(f"{source} must have `command` and one of `python` and `npm`")
        stated = {"agent": _PACKAGED if packages else _COMMAND} | table
        stated |= {"name": name} | ({"model": model} if at else {})
        kwargs = stated.get("kwargs")
        if stated["agent"] == "codex" and isinstance(kwargs, dict) and "prices" in kwargs:
            rest = {key: value for key, value in kwargs.items() if key != "prices"}
            stated |= {"prices": kwargs["prices"], "kwargs": rest}
        config = validate(AgentConfig, stated, source)
        if unknown := next(unknown_keys(config), None):
            raise ConfigError(f"{source} has an {unknown}")

        root = self._host.settings.root
        upload = {root / path: target for path, target in config.upload.items()}
        skills = [root / path for path in config.skills]
        for path in (*upload, *(skill / "SKILL.md" for skill in skills)):
            if not path.exists():
                raise ConfigError(f"{source} needs {path}, which does not exist")
        for pattern in config.fingerprint:
            if not pattern or os.path.isabs(pattern) or not any(root.glob(pattern)):
                raise ConfigError(f"{source}: fingerprint {pattern!r} matches nothing in {root}")
        # The user wrote the variant, so the variables that it names need no --harbor-pass-env.
        variables = self._host.variables.passing_all()
        resolved = {
            "upload": upload,
            "skills": skills,
            "env": variables.expand(self._filled_env(config, source), source),
            "mcp_servers": [each.expanded(variables, source) for each in config.mcp_servers],
        }
        return config.model_copy(update=resolved)

    def _filled_env(self, config: AgentConfig, source: str) -> dict[str, str]:
        """Refuse a variable that is empty. A replay gets a stand-in for the model's key."""
        env, vendor = dict(config.env), vendor_of(config.model)
        for key in vendor.keys if vendor and self._host.settings.replay else ():
            names = required_names({key: env.get(key, "")})
            if any(not os.environ.get(name, "").strip() for name in names):
                env[key] = "a-replay-needs-no-key"
        names = required_names(env)
        for server in config.mcp_servers:
            names += required_names(server.headers, in_headers=True)
        for name in names:
            if name in os.environ and not os.environ[name].strip():
                raise ConfigError(
                    f"{source} needs the host variable {name}, which is empty: set it, or write"
                    f" ${{{name}:-}} if it may be empty"
                )
        return env

    def _class(self, name: str) -> type[Agent]:
        try:
            kind = loading.load(name, ENTRY_POINTS, self._host.settings.root)
        except ConfigError as error:  # Harbor is missing, or the name is a misspelt one of ours.
            hint = choices(name.removeprefix("harbor:"))
            raise ConfigError(f"{name} cannot be loaded. {error}\n{hint}") from None
        except Exception as error:
            raise ConfigError(
                f"the agent {name} cannot be imported from {self._host.settings.root}:"
                f" {type(error).__name__}: {error}"
            ) from None
        if kind is None:
            raise self._unknown(name)
        if not (isinstance(kind, type) and issubclass(kind, Agent)) or inspect.isabstract(kind):
            raise ConfigError(f"{name} must subclass pytest_harbor.Agent and define run()")
        for method in (kind.setup, kind.run):
            if inspect.isgeneratorfunction(method) or inspect.isasyncgenfunction(method):
                raise ConfigError(
                    f"{name}.{method.__name__} has a `yield`, so it would never run; remove that"
                )
        return kind
