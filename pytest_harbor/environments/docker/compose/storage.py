"""Gives a trial volumes of its own, and its own copy of the task's files that it mounts."""

import os
from pathlib import Path

from pytest_harbor.environments.docker.resources import Resources
from pytest_harbor.environments.engine.client import engine_faults
from pytest_harbor.environments.packing import Archive
from pytest_harbor.tasks.compose.access import binds
from pytest_harbor.tasks.compose.model import Model, nested
from pytest_harbor.tasks.task import Task

_COPIES = "pytest-harbor-copies"


def own_volumes(model: Model, resources: Resources) -> None:
    for name, volume in nested(model, "volumes").items():
        if not volume.get("external"):
            volume["name"] = f"{resources.id}_{name}"
            volume["labels"] = nested(volume, "labels") | resources.labels


def copy_mounted_files(model: Model, resources: Resources, task: Task, any_image: str) -> None:
    """Fill a volume with what `model` mounts from the task, and mount that instead."""
    references = [
        (mount, "source") for service in model["services"].values() for mount in binds(service)
    ]
    for kind in ("secrets", "configs"):
        references += [(entry, "file") for entry in nested(model, kind).values() if "file" in entry]
    wanted = [
        (table, key, Path(os.path.realpath(table[key])))
        for table, key in references
        if task.links.holds(table[key])
    ]
    if not wanted:
        return
    sources = sorted({source for _, _, source in wanted})
    # A folder within another stays part of it, so that services see each other's writes.
    roots = [s for s in sources if s.is_file() or not set(s.parents).intersection(sources)]
    volume, on_engine = _fill_volume(resources, any_image, roots, sources)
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
    resources: Resources, image: str, roots: list[Path], sources: list[Path]
) -> tuple[str, str]:
    archive = Archive()
    for source in sources:
        target = _place(source, roots)
        if not source.exists():
            archive.add_folder(target)  # As Docker would make it.
        elif source in roots:
            archive.add_path(target, source)
            archive.add_tree(target, source)
    name = f"{resources.id}-copies"
    with engine_faults():
        volume = resources.engine.api.create_volume(name, labels=resources.labels)
    with resources.open_volume(name, image) as (container, folder), archive.finish() as stream:
        resources.engine.put_archive(container, folder, stream)
    return name, volume["Mountpoint"]
