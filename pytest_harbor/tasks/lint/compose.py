"""Judges compose files by the rules of a run, and adds advice of its own."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pytest_harbor.tasks import files
from pytest_harbor.tasks.compose.access import Access, binds
from pytest_harbor.tasks.compose.inputs import Inputs
from pytest_harbor.tasks.compose.model import Model, nested
from pytest_harbor.tasks.compose.resolving import resolve
from pytest_harbor.tasks.config import MAIN_SERVICE
from pytest_harbor.tasks.links import real
from pytest_harbor.tasks.lint.images import unpinned_image
from pytest_harbor.tasks.lint.scripts import installs_offline
from pytest_harbor.tasks.network import NetworkPolicy
from pytest_harbor.tasks.problems import Problem, file_error
from pytest_harbor.tasks.step import COMPOSE_FILE, Definition, Step
from pytest_harbor.tasks.task import Task
from pytest_harbor.tasks.yaml_nodes import documents_of, line_of

#: A name with a dot is an outside host or an address.
_SERVICE_URL = re.compile(r"\w+://([\w-]+)(:\d+)?(/|$)")


def check(task: Task, *, allow_host_access: bool) -> Iterator[Problem]:
    for definition in task.definitions:
        path = definition.folder / COMPOSE_FILE
        hosts = {MAIN_SERVICE, "localhost"}
        if path.is_file():
            policies = _policies(task, definition)
            access = Access(task, definition.folder, definition.table, policies, allow_host_access)
            model = _model(definition, access)
            try:
                found = [*access.problems(model), *_advice(path, model)]
                hosts |= _host_names(model)
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                # Compose checks the types of a run's model; this one is as it was written.
                raise file_error(path, f"has a value of the wrong type: {error}") from None
            documents = documents_of(files.read_script(path), path)
            refused = {(each.keys, each.rule) for each in found if each.fatal}
            for each in found:
                if each.fatal or (each.keys, each.rule) not in refused:
                    yield replace(each, line=line_of(documents, each.keys))
            if nested(model, "services", MAIN_SERVICE).get("network_mode") == "none":
                for step in _verified_in(task, definition):
                    yield from installs_offline(task, step)
        if definition == task.environment:
            yield from _mcp_servers(task, hosts)


def _model(definition: Definition, access: Access) -> Model:
    file = real(definition.folder) / COMPOSE_FILE
    Inputs(file, access)
    # A template takes its value from the host, which lint does not look at.
    stated = {name: value for name, value in definition.table.env.items() if "${" not in value}
    return resolve(file, stated | {"CONTEXT_DIR": str(file.parent)})


def _verified_in(task: Task, definition: Definition) -> list[Step]:
    return [
        step for step in task.steps if (step.verifier.separate or task.environment) == definition
    ]


def _policies(task: Task, definition: Definition) -> list[NetworkPolicy]:
    agents = [step.agent_network for step in task.steps if definition == task.environment]
    verifiers = [step.verifier.network for step in _verified_in(task, definition)]
    return [definition.table.network, *agents, *verifiers]


def _advice(path: Path, model: Model) -> Iterator[Problem]:
    for name, service in model["services"].items():

        def advise(key: str, rule: str, message: str, name: str = name) -> Problem:
            return Problem(path, message, rule, keys=("services", name, key), fatal=False)

        if added := service.get("cap_add"):
            message = f"the service {name} adds {', '.join(added)}; drop what it can do without"
            yield advise("cap_add", "compose-additional-capabilities", message)
        if service.get("image") and not service.get("build"):
            for problem in unpinned_image(path, service["image"]):
                yield advise("image", problem.rule, problem.message)
        for mount in binds(service):
            source = os.path.relpath(mount["source"], real(path.parent))
            if os.path.realpath(mount["source"]) != mount["source"]:
                message = f"{source} leads through a link; mount the file itself"
                yield advise("volumes", "compose-symlink-bind-mount", message)
            if not mount.get("read_only"):
                message = f"the mount of {source} is writable; add :ro, or use a named volume"
                yield advise("volumes", "compose-writable-bind-mount", message)


def _host_names(model: Model) -> set[str]:
    named = list(model["services"])
    for service in model["services"].values():
        named += (service.get(key) for key in ("hostname", "container_name"))
        named += (*nested(service, "links"), *nested(service, "extra_hosts"))
        networks = nested(service, "networks")
        for network in networks if isinstance(networks, dict) else ():
            named += nested(networks, network, "aliases")
    return {part for name in filter(None, named) for part in re.split("[:=]", name.lower())}


def _mcp_servers(task: Task, hosts: set[str]) -> Iterator[Problem]:
    for server in task.config.environment.mcp_servers:
        url = _SERVICE_URL.match(server.url or "")
        if url and url[1].lower() not in hosts:
            message = (
                f"the MCP server {server.name} is at {url[1]}, which is no service of"
                f" environment/{COMPOSE_FILE}; add it, or use one of {', '.join(sorted(hosts))}"
            )
            keys = ("mcp_servers", "url")
            yield Problem(task.config_file, message, "mcp-unknown-service", keys=keys)
