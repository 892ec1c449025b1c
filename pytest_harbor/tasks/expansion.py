"""Writes a family's rows as plain tasks, which Harbor can run."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from pytest_harbor.errors import CannotRunError, ConfigError
from pytest_harbor.paths import resolves_inside
from pytest_harbor.tasks import digest
from pytest_harbor.tasks.config import PLUGIN_TABLE
from pytest_harbor.tasks.family import Family
from pytest_harbor.tasks.links import real
from pytest_harbor.tasks.scaffold import new_folder
from pytest_harbor.tasks.step import DOCKERFILE
from pytest_harbor.tasks.task import Task


def expand_family(folder: Path, target: Path, root: Path) -> int:
    """Write each row into `target/ID`, and return how many there are."""
    template = Task.load(folder, root)
    template.check()
    with suppress(CannotRunError):  # A family needs no solution.
        template.check_solution()
    if template.cases_file is None:
        raise ConfigError(f"{folder} is no family: it has no cases under [metadata.{PLUGIN_TABLE}]")
    if resolves_inside(target, folder):
        raise ConfigError(f"{target} is inside the family; choose a folder outside {folder}")
    for each in (each for each in template.definitions if each.bundles_tests):
        if each.table.docker_image or not (each.folder / DOCKERFILE).is_file():
            raise ConfigError(
                "Harbor uploads nothing to a verifier's own image, so a row can reach it only"
                f" through its build. Build it from {each.folder / DOCKERFILE}, and name no"
                " docker_image for it."
            )
    family = Family(template)
    cases = [row.case for row in family.rows.values() if row.case]
    parts = list(digest.visible_parts(folder))
    with new_folder(target):
        for case in cases:
            (copy := target / case.id).mkdir()
            for part in parts:
                _copy(part, copy / part.name, family)
            for name, content in family.own_files(case).items():
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                (copy / name).unlink(missing_ok=True)  # It may be a link to a file that others use.
                (copy / name).write_bytes(content)
    return len(cases)


def _copy(source: Path, target: Path, family: Family) -> None:
    """Copy all but the cases file. A link that leaves the task is replaced by what it leads to."""
    task = family.template
    if real(source) == real(family.file):
        return
    if source.is_symlink():
        link = os.readlink(source)
        is_inner = resolves_inside(source, task.path) and not os.path.isabs(link)
        if is_inner or not task.links.allows(source):
            target.symlink_to(link)
            return
    if source.is_dir():
        target.mkdir()
        for child in source.iterdir():
            _copy(child, target / child.name, family)
    elif source.is_file():
        shutil.copy(source, target)
