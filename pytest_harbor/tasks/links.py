"""Decides which of a task's symbolic links may be followed.

A link may lead anywhere in the task's project or dataset, so that tasks can share files. It may
not lead to what a container was never meant to get: hidden files, jobs and, for the agent's
container, any task's tests or solution.
"""

import getpass
import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from platformdirs import user_cache_path

from pytest_harbor.errors import TaskError
from pytest_harbor.paths import resolves_inside, walk_tree
from pytest_harbor.tasks.discovery import is_job, is_task
from pytest_harbor.tasks.problems import file_error

#: These are the only hidden files that a linked folder may bring along, since none holds secrets.
_HARMLESS = frozenset(
    {
        *(".dockerignore", ".harborignore", ".gitignore", ".gitattributes", ".gitkeep", ".keep"),
        *(".DS_Store", ".editorconfig", ".python-version", ".nvmrc", ".bashrc", ".profile"),
    }
)
_GRADING_FOLDERS = ("tests", "solution")


def real(path: Path) -> Path:
    """Follow every link in `path`. Unlike `Path.resolve`, this does not raise at a circle."""
    return Path(os.path.realpath(path))


def datasets_folder() -> Path:
    """Return the folder that holds each fetched dataset, as `ENTRY/REPOSITORY`."""
    return user_cache_path("pytest-harbor") / "datasets"


def _bound(task_dir: Path, root: Path | None) -> Path:
    """Return the folder that the links of a task, given by its real path, must stay in."""
    # This comes first, since a cache may lie in the project, which is none of a dataset's business.
    if task_dir.is_relative_to(cache := real(datasets_folder())):
        return cache.joinpath(*task_dir.relative_to(cache).parts[:2])
    if root is None or not resolves_inside(task_dir, root):
        return task_dir
    # pytest can take the home folder, or one above it, for a rootdir. That is no project.
    return task_dir if resolves_inside(account_home(), root) else real(root)


def account_home() -> Path:
    """Return the user's real home folder. CI jobs often point `HOME` at the project instead."""
    with suppress(KeyError, OSError, RuntimeError):
        return Path(f"~{getpass.getuser()}").expanduser()
    return Path("/home")


class Links:
    """Follows the links of one task. `root` is its project; a fetched dataset is its own."""

    def __init__(self, task_dir: Path, root: Path | None = None) -> None:
        self._task = real(task_dir)
        self._root = _bound(self._task, root)

    def follow(self, path: Path, *, for_agent: bool = False) -> Path:
        """Return what `path` really is, or raise if its last part is a link that is refused."""
        target = real(path)
        if not path.is_symlink():
            return target
        if not target.is_relative_to(self._root):
            bound = "the task" if self._root == self._task else f"the project ({self._root})"
            raise file_error(path, f"links to {target}, outside {bound}; copy it in instead")
        if not os.path.exists(target):
            raise file_error(path, "is a broken or circular link; remove it")
        if any(real(parent).is_relative_to(target) for parent in path.parents):
            raise file_error(path, "is a link that leads in a circle; remove it")
        if exposed := self._exposed(real(path.parent), target, for_agent):
            raise file_error(
                path,
                f"is a link that would put {exposed} in a container; link to something else, or"
                " copy in what the task needs",
            )
        return target

    def allows(self, link: Path) -> bool:
        try:
            self.follow(link)
        except TaskError:
            return False
        return True

    def holds(self, path: Path | str) -> bool:
        """Tell whether a compose file may use `path`: it is the task's, or linked into it."""
        if not os.path.isabs(path):
            return False
        homes, place = list(self._homes), Path("/")
        for name in Path(path).parts:
            place /= name
            if place.is_symlink() and any(place.is_relative_to(home) for home in homes):
                try:
                    homes.append(self.follow(place, for_agent=True))
                except TaskError:
                    return False
            place = real(place)
        return any(place.is_relative_to(home) for home in homes)

    @cached_property
    def _homes(self) -> list[Path]:
        """List the task's folder, and the folders that its build contexts link to."""
        homes = [self._task]
        for part in (self._task / "environment", *self._grading_folders):
            with suppress(TaskError):
                homes.append(self.follow(part, for_agent=part.name == "environment"))
        return homes

    @cached_property
    def _grading_folders(self) -> list[Path]:
        levels = [self._task, *self._task.glob("steps/*")]
        return [level / name for level in levels for name in _GRADING_FOLDERS]

    def _exposed(self, origin: Path, target: Path, for_agent: bool) -> str | None:
        """Name the first thing at or below `target` that a link in `origin` must not bring."""
        way = [each for each in (target, *target.parents) if not origin.is_relative_to(each)]
        # What a task keeps in a folder of its own was put there for a container.
        is_of_a_task = target.is_relative_to(self._task) or any(map(is_task, way[1:]))
        if target.is_dir() and (not is_of_a_task or (for_agent and "steps" in target.parts[-2:])):
            way += (target / name for name, _ in walk_tree(target))
        own = {real(folder) for folder in self._grading_folders}
        way += (folder for folder in own if folder.is_relative_to(target) and folder.exists())
        for path in way:
            if path.name.startswith(".") and path.name not in _HARMLESS:
                return f"the hidden {path}"
            if is_job(path):
                return f"the job {path}"
            if for_agent and (path in own or self._is_grading_folder(path)):
                return f"{path}, which the agent must not see,"
        return None

    def _is_grading_folder(self, path: Path) -> bool:
        owner = path.parent.parent.parent if path.parent.parent.name == "steps" else path.parent
        return path.name in _GRADING_FOLDERS and is_task(owner)
