"""Turns the places where the user says that tasks are into folders on this machine."""

import fnmatch
import os
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_harbor.errors import ConfigError
from pytest_harbor.paths import resolves_inside
from pytest_harbor.tasks.datasets import checkouts, registry
from pytest_harbor.tasks.datasets.checkouts import repository_name, without_credentials
from pytest_harbor.tasks.discovery import is_out_of_reach, is_task, walk
from pytest_harbor.tasks.links import real
from pytest_harbor.tasks.task import Task

# An @ before the host belongs to the URL. The one after it starts the ref.
_GIT = re.compile(
    r"(?P<url>(\w+://[^/]*/|[^/:]+:|[./~])[^@#]*)(@(?P<ref>[^#]+))?(#(?P<path>.+))?", re.DOTALL
)
_NAMED = re.compile(r"(?P<name>[^/@#:]+)(@(?P<version>[^@]+))?")


@dataclass(frozen=True)
class Source:
    """Names a repository (`url`), a registry's entry (`name`), or else a folder (`path`)."""

    url: str | None = None
    ref: str | None = None
    path: str | None = None
    name: str | None = None
    version: str | None = None
    registry: str | None = None
    only: Sequence[str] = ()
    never: Sequence[str] = ()
    limit: int | None = None

    @classmethod
    def parse(cls, text: str, registry: str | None = None) -> "Source":
        if match := _GIT.fullmatch(text):
            return cls(url=match["url"], ref=match["ref"], path=match["path"])
        if match := _NAMED.fullmatch(text):
            return cls(name=match["name"], version=match["version"], registry=registry)
        raise ConfigError(
            f"the dataset {without_credentials(text)!r} is neither URL[@REF][#PATH] nor"
            " NAME[@VERSION]. Give a repository's whole URL. For a package on Harbor's hub,"
            " fetch it with `harbor download` and give pytest its folder."
        )


@dataclass(frozen=True)
class Dataset:
    #: This is the same on every machine and for every version, and None for a local folder.
    label: str | None
    #: This says what exactly was fetched.
    origin: str
    #: The tasks are keyed by their path within the dataset.
    tasks: dict[str, Path]
    #: The paths of tasks that are passed over, as in a hidden folder, and of broken links.
    left_out: Sequence[str] = ()


def fetch(source: Source, base: Path) -> Dataset:
    """Fetch the tasks of `source` that its filters let through. Relative paths start at `base`."""
    if source.name:
        found = _listed(source.name, source, base)
    elif source.url:
        found = _cloned(_absolute(source.url, base), source)
    else:
        folder = base / os.path.expanduser(source.path or ".")
        if not folder.is_dir():
            raise ConfigError(f"the dataset {folder} is not a folder")
        tasks = {str(task): task for task in _tasks_in(folder, follow_links=True)}
        found = Dataset(None, str(folder), tasks, [*map(str, _passed_over(folder, tasks.values()))])
    only = _matches(found, source.only)
    for pattern, matched in only.items():
        if not matched:
            raise ConfigError(f"no task of the dataset {found.origin} is named like {pattern!r}")
    wanted = {key for matched in only.values() for key in matched} or set(found.tasks)
    wanted.difference_update(*_matches(found, source.never).values())
    kept = [(key, task) for key, task in found.tasks.items() if key in wanted]
    if not kept:
        filtered = " that its filters let through" if found.tasks else ""
        raise ConfigError(f"the dataset {found.origin} has no task{filtered}")
    return replace(found, tasks=dict(kept[: source.limit]))


def _matches(dataset: Dataset, patterns: Sequence[str]) -> dict[str, list[str]]:
    """Map each pattern to the keys of the tasks whose folder or package has such a name."""
    if not patterns:
        return {}
    by_name = defaultdict(list)
    for key, folder in dataset.tasks.items():
        for name in {folder.name, Task.load(folder).name}:
            by_name[name].append(key)
    found = {}
    for pattern in patterns:
        # A job file can list thousands of plain names.
        names = fnmatch.filter(by_name, pattern) if re.search(r"[*?[]", pattern) else [pattern]
        found[pattern] = [key for name in names for key in by_name.get(name, ())]
    return found


def _cloned(url: str, source: Source) -> Dataset:
    commit = checkouts.pin(url, source.ref)
    path = source.path and _normal(source.path)
    root = checkouts.checkout(url, commit, [path] if path else [])
    path = path or ("tasks" if (root / "tasks").is_dir() and not is_task(root) else ".")
    origin = f"{without_credentials(url)}@{commit}#{path}"
    top = _inside(root, path, origin)
    if path != "." and (gap := next(_gaps_in(top), None)):
        raise ConfigError(
            f"in the dataset {origin}, {gap.relative_to(root)} is a link to a folder or a"
            " submodule, whose tasks would be missed. Clone it and give pytest the folder."
        )

    def key(task: Path) -> str:
        # Named from the repository's top, so that a task's id does not depend on the path given.
        return posixpath.relpath(task, root).removeprefix("tasks/")

    tasks = {key(task): task for task in _tasks_in(top)}
    left_out = [*map(key, _passed_over(top, tasks.values()))]
    return Dataset(repository_name(url), origin, tasks, left_out)


def _listed(name: str, source: Source, base: Path) -> Dataset:
    if not source.registry:
        raise ConfigError(
            f"the dataset {name!r} needs a registry: add --harbor-registry=PATH, or the URL of a"
            " registry.json. Harbor's hosted registry is not used."
        )
    listing = registry.look_up(source.registry, name, source.version, base)
    origin = f"{name}@{listing.version}"
    paths = defaultdict(set)
    for task in listing.tasks:
        if task.git_url:
            paths[task.git_url, task.git_commit_id].add(_normal(task.path))
    roots = {}
    for (given, ref), folders in paths.items():
        url = _absolute(given, base)
        roots[given, ref] = checkouts.checkout(url, checkouts.pin(url, ref), folders)
    listed = []
    for task in listing.tasks:
        if task.git_url:
            folder = _inside(roots[task.git_url, task.git_commit_id], _normal(task.path), origin)
        else:
            folder = base / os.path.expanduser(task.path)
        if not is_task(folder):
            raise ConfigError(f"the dataset {origin} lists {task.path}, which is not a task")
        listed.append(folder)
    return Dataset(name, origin, _by_name(listed, origin))


def _by_name(folders: list[Path], origin: str) -> dict[str, Path]:
    """Key the folders by name. Those that share one go by their parent's as well."""
    uses = Counter(folder.name for folder in set(folders))
    tasks: dict[str, Path] = {}
    for folder in folders:
        name = folder.name if uses[folder.name] == 1 else f"{folder.parent.name}/{folder.name}"
        if tasks.setdefault(name, folder) != folder:
            raise ConfigError(f"the dataset {origin} lists two tasks named {name}; rename one")
    return tasks


def _tasks_in(folder: Path, *, follow_links: bool = False) -> Iterator[Path]:
    if is_task(folder):
        yield folder
    elif folder.is_dir():
        for child in sorted(folder.iterdir()):
            if not (child.name.startswith(".") or (child.is_symlink() and not follow_links)):
                yield from _tasks_in(child, follow_links=follow_links and not child.is_symlink())


def _passed_over(folder: Path, taken: Iterable[Path]) -> list[Path]:
    """List the tasks below `folder` that are not taken, and the places that could hide some."""
    found = set(map(real, taken))
    paths = (path for path in walk(folder) if is_task(path) or is_out_of_reach(path))
    return [path for path in paths if real(path) not in found]


def _gaps_in(folder: Path) -> Iterator[Path]:
    """Yield the places whose tasks a checkout may lack. Only a submodule is an empty folder."""
    if is_task(folder) or not folder.is_dir():
        return
    for child in sorted(folder.iterdir()):
        if child.is_file():
            continue
        if child.is_symlink() or not any(child.iterdir()):
            yield child
        else:
            yield from _gaps_in(child)


def _absolute(url: str, base: Path) -> str:
    return str((base / os.path.expanduser(url)).resolve()) if url.startswith((".", "~")) else url


def _normal(path: str) -> str:
    normal = posixpath.normpath(path)
    if normal.startswith("/") or ".." in normal.split("/"):
        raise ConfigError(f"the path {path} leads out of its dataset's repository")
    return normal


def _inside(root: Path, path: str, origin: str) -> Path:
    if not resolves_inside(root / path, root):
        raise ConfigError(f"in the dataset {origin}, {path} links out of the repository")
    return root / path
