"""Gives a trial volumes of its own, and its own copy of the task's files that it mounts."""

import os
from pathlib import Path

from docker.types import Mount

from pytest_harbor.environments.docker.compose.access import binds, is_inside
from pytest_harbor.environments.docker.compose.model import Model, nested
from pytest_harbor.environments.docker.container import DockerContainer
from pytest_harbor.environments.docker.engine import engine_faults
from pytest_harbor.environments.docker.environment import DockerEnvironment
from pytest_harbor.environments.packing import Parcel

_COPIES = "pytest-harbor-copies"


def own_volumes(model: Model, env: DockerEnvironment) -> None:
    for name, volume in nested(model, "volumes").items():
        if not volume.get("external"):
            volume["name"] = f"{env.id}_{name}"
            volume["labels"] = nested(volume, "labels") | env.labels


def copy_mounted_files(model: Model, env: DockerEnvironment, any_image: str) -> None:
    """Fill a volume with what `model` mounts from the task, and mount that instead."""
    task = env.spec.task.path
    mounts = [mount for service in model["services"].values() for mount in binds(service)]
    entries = [*nested(model, "secrets").values(), *nested(model, "configs").values()]
    wanted = [
        (table, key, Path(os.path.realpath(table[key])))
        for tables, key in ((mounts, "source"), (entries, "file"))
        for table in tables
        if key in table and is_inside(table[key], task)
    ]
    if not wanted:
        return
    sources = sorted({source for _, _, source in wanted})
    # A folder within another stays part of it, so that services see each other's writes.
    roots = [s for s in sources if s.is_file() or not set(s.parents).intersection(sources)]
    volume, on_engine = _fill_volume(env, any_image, roots, sources)
    for table, key, source in wanted:
        table.pop("bind", None)
        if source in roots:
            table[key] = f"{on_engine}/{roots.index(source)}"
        else:
            # A service could swap this folder for a link. The engine checks a subpath, not a bind.
            inner = {"subpath": _place(source, roots), "nocopy": True}
            table.update(type="volume", source=_COPIES, volume=inner)
            model.setdefault("volumes", {})[_COPIES] = {"name": volume, "external": True}


def _place(source: Path, roots: list[Path]) -> str:
    root = source if source in roots else next(each for each in roots if each in source.parents)
    return os.path.normpath(f"{roots.index(root)}/{source.relative_to(root)}")


def _fill_volume(
    env: DockerEnvironment, image: str, roots: list[Path], sources: list[Path]
) -> tuple[str, str]:
    parcel = Parcel()
    for source in sources:
        target = _place(source, roots)
        if not source.exists():
            parcel.add_folder(target)  # As Docker would make it.
        elif source in roots:
            parcel.add_path(target, source)
            parcel.add_tree(target, source)
    api, name = env.engine.api, f"{env.id}-copies"
    with engine_faults():
        volume = api.create_volume(name, labels=env.labels)
        # Files get into a volume only through a container. This one never starts.
        config = api.create_host_config(mounts=[Mount(f"/{_COPIES}", name, no_copy=True)])
        api.create_container(image, "true", name=name, labels=env.labels, host_config=config)
    with parcel.seal() as archive:
        DockerContainer(env.engine, name, env.secrets).put_archive(archive, f"/{_COPIES}")
    env.engine.remove_container(name)
    return name, volume["Mountpoint"]
