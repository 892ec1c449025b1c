"""Keeps each tool in a volume on the engine, which trials mount read-only."""

import uuid
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from docker.errors import APIError, NotFound
from docker.types import Mount

from pytest_harbor.environments.cache import lock
from pytest_harbor.environments.docker.resources import Resources
from pytest_harbor.environments.engine.client import Engine, engine_faults
from pytest_harbor.environments.images.records import BuildCache
from pytest_harbor.environments.packing import Archive
from pytest_harbor.environments.tools import Tool, prune_cache

_PREFIX = "pytest-harbor-tool-"


def mounts(engine: Engine, tools: Iterable[Tool]) -> Any:
    """Return each tool's mount, which may be empty until the container shows its platform."""
    # Without `no_copy`, the engine would fill an empty volume from the task's image.
    return [
        Mount(tool.folder, _volume(engine, tool), read_only=True, no_copy=True) for tool in tools
    ]


def fill(resources: Resources, any_image: str, tool: Tool, build: str) -> None:
    """Add a build to the tool's volume."""
    source = tool.on_host(build)
    with (
        lock(tool.cache / f"{build}.volume.lock"),
        resources.open_volume(_PREFIX + tool.name, any_image) as (container, folder),
    ):
        link = {"path": f"{folder}/{build}"}
        with (
            suppress(NotFound),
            resources.engine.stream("HEAD", f"/containers/{container}/archive", params=link),
        ):
            return  # Another worker was quicker.
        # The link comes last, so a copy that broke off is never taken for a build.
        copy = uuid.uuid4().hex
        archive = Archive()
        archive.add_folder(copy)
        archive.add_tree(copy, source)
        archive.add_link(build, copy)
        with archive.finish() as stream:
            resources.engine.put_archive(container, folder, stream)


def prune_tools(older_than_sec: float) -> list[str]:
    api, in_use, removed = Engine().api, prune_cache(older_than_sec), []
    with engine_faults():
        for volume in api.volumes(filters={"label": BuildCache().label})["Volumes"] or ():
            name = volume["Name"]
            if name.startswith(_PREFIX) and name.removeprefix(_PREFIX) not in in_use:
                with suppress(APIError):  # A container still uses it.
                    api.remove_volume(name)
                    removed.append(name)
    return removed


def _volume(engine: Engine, tool: Tool) -> str:
    key, _, value = BuildCache().label.partition("=")
    with engine_faults():
        return str(engine.api.create_volume(_PREFIX + tool.name, labels={key: value})["Name"])
