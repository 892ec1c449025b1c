"""Rules about compose files, read as written: values that hold variables are passed over."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import yaml
from yaml import Node

from pytest_harbor.errors import TaskError
from pytest_harbor.tasks.config import MAIN_SERVICE
from pytest_harbor.tasks.lint.findings import Finding, in_config, source
from pytest_harbor.tasks.lint.images import unpinned_image
from pytest_harbor.tasks.step import COMPOSE_FILE
from pytest_harbor.tasks.task import Task
from pytest_harbor.tasks.yaml_nodes import items_of, pairs_of, paths_of, values_of

_TRUE = ("true", "yes", "on")
_OR_ALLOW = "or run with --harbor-allow-host-access"
#: A name with a dot is an outside host or an address.
_SERVICE_URL = re.compile(r"\w+://([\w-]+)(:\d+)?(/|$)")


def check(task: Task) -> Iterator[Finding]:
    hosts: set[str] | None = {MAIN_SERVICE, "localhost"}
    for folder in dict.fromkeys(definition.folder for definition in task.definitions):
        path = folder / COMPOSE_FILE
        documents = _documents(task, path)
        services = list(pairs_of(values_of(documents, "services")))
        for name, service in services:
            yield from _service(task, path, name, service)
        if folder == task.environment.folder and hosts:
            hosts = None if values_of(documents, "include") else hosts | _host_names(services)
    for server in task.config.environment.mcp_servers:
        url = _SERVICE_URL.match(server.url or "")
        if url and hosts and url[1].lower() not in hosts:
            message = (
                f"the MCP server {server.name} is at {url[1]}, which is no service of"
                f" environment/{COMPOSE_FILE}; add it, or use one of {', '.join(sorted(hosts))}"
            )
            yield in_config(task, "mcp_servers.url", "mcp-unknown-service", message, True)


def _documents(task: Task, path: Path) -> list[Node]:
    try:
        text = source(task, path)
        return list(yaml.compose_all(text, yaml.SafeLoader)) if text else []
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f" (at line {mark.line + 1})" if mark else ""
        problem = getattr(error, "problem", error)
        raise TaskError(f"{path} is not valid YAML: {problem}{place}; correct it") from None


def _host_names(services: list[tuple[str, Node]]) -> set[str]:
    nodes = [service for _, service in services]
    networks = [network for _, network in pairs_of(values_of(nodes, "networks"))]
    keys = ("hostname", "container_name", "links", "extra_hosts")
    named = paths_of(each for key in keys for each in values_of(nodes, key))
    named += paths_of(values_of(networks, "aliases"))
    named += (name for name, _ in (*services, *pairs_of(values_of(nodes, "extra_hosts"))))
    return {part for name in named for part in re.split("[:=]", name.lower())}


def _service(task: Task, path: Path, name: str, service: Node) -> Iterator[Finding]:
    for key, value in pairs_of([service]):
        line, words = value.start_mark.line + 1, paths_of([value])
        if key == "privileged" and _is_true([value]):
            message = f"the service {name} is privileged; remove that, {_OR_ALLOW}"
            yield Finding(path, line, "compose-privileged", message, True)
        elif key == "cap_add" and words:
            message = f"the service {name} adds {', '.join(words)}; drop what it can do without"
            yield Finding(path, line, "compose-additional-capabilities", message)
        elif key == "image" and words and not values_of([service], "build"):
            yield from unpinned_image(path, line, words[0])
        elif key == "volumes":
            for mount in items_of([value]):
                yield from _mount(task, path, mount)


def _mount(task: Task, path: Path, mount: Node) -> Iterator[Finding]:
    if isinstance(mount.value, str):
        origin, *rest = mount.value.split(":")
        is_bind = bool(rest) and origin.startswith((".", "/", "~", "$"))
        read_only = is_bind and "ro" in rest[-1].split(",")
    else:
        origin = "".join(paths_of(values_of([mount], "source")))
        is_bind = paths_of(values_of([mount], "type")) == ["bind"]
        read_only = _is_true(values_of([mount], "read_only"))
    origin = origin.replace("${CONTEXT_DIR}", ".")
    if not is_bind or "$" in origin:
        return
    line, place = mount.start_mark.line + 1, Path(os.path.normpath(path.parent / origin))
    real = Path(os.path.realpath(place))
    if origin.startswith("~") or not place.is_relative_to(task.path):
        message = f"{origin} lies outside the task; copy it in, {_OR_ALLOW}"
        yield Finding(path, line, "compose-external-bind-mount", message, True)
    elif real != task.path.resolve() / place.relative_to(task.path):
        message = f"{origin} leads through a link; mount the file itself, from within the task"
        leaves = not real.is_relative_to(task.path.resolve())
        yield Finding(path, line, "compose-symlink-bind-mount", message, leaves)
    if not read_only:
        message = f"the mount of {origin} is writable; add :ro, or use a named volume"
        yield Finding(path, line, "compose-writable-bind-mount", message)


def _is_true(nodes: list[Node]) -> bool:
    return any(word.lower() in _TRUE for word in paths_of(nodes))
