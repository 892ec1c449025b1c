"""Keeps the code in task and job folders off the host. This is active in every pytest run."""

import os
from collections.abc import Generator, Iterable
from fnmatch import fnmatch
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

import pytest

from pytest_harbor.tasks.discovery import CONFIG_FILE, is_job, is_task, is_untrusted


class TaskCollection(Protocol):
    def __call__(self, folder: "SealedFolder") -> Iterable[pytest.Collector]: ...


#: Set when the run has a use for tasks.
COLLECT_TASK = pytest.StashKey[TaskCollection]()
_IGNORED = pytest.StashKey[set[Path]]()
_SKIPPED_A_TASK = pytest.StashKey[bool]()

_HOW_TO_RUN = "tasks run only with an agent, as in --harbor-agent=oracle"


class SealedFolder(pytest.Directory):
    """pytest never looks inside. A task yields its trials, and anything else nothing."""

    @property
    def task_id(self) -> str:
        """pytest's own id for a file outside the rootdir can be the same for several tasks."""
        return Path(os.path.relpath(self.path / CONFIG_FILE, self.config.rootpath)).as_posix()

    @property
    def source(self) -> Path:
        """Where the files are, which for a dataset's task is not `path`."""
        return self.path

    def collect(self) -> Iterable[pytest.Collector]:
        if not is_task(self.path) or any(map(is_job, self.path.parents)):
            return ()
        if collect_task := self.config.stash.get(COLLECT_TASK, None):
            return collect_task(self)
        self.config.stash[_SKIPPED_A_TASK] = True
        return ()


@pytest.hookimpl(tryfirst=True)
def pytest_collect_directory(path: Path, parent: pytest.Collector) -> SealedFolder | None:
    # Below the topmost folder, every ancestor has been through here already.
    is_top = isinstance(parent, pytest.Session)
    sealed = is_untrusted(path) if is_top else is_task(path) or is_job(path)
    return SealedFolder.from_parent(parent, path=path) if sealed else None


@pytest.hookimpl(wrapper=True)
def pytest_ignore_collect(
    collection_path: Path, config: pytest.Config
) -> Generator[None, bool | None, bool | None]:
    """pytest skips folders such as `build`, but that can name a task or a category of tasks."""
    ignored = yield
    name = collection_path.name
    if not ignored or COLLECT_TASK not in config.stash:
        return ignored
    by_name = any(fnmatch(name, pattern) for pattern in config.getini("norecursedirs"))
    by_user = collection_path in [Path(each).absolute() for each in config.option.ignore or ()]
    if by_user or not by_name:
        if is_task(collection_path):
            config.stash.setdefault(_IGNORED, set()).add(collection_path)
        return True
    children = () if name.startswith(".") else collection_path.glob("*/")
    return not any(map(is_task, (collection_path, *children)))


@pytest.hookimpl(wrapper=True)
def pytest_collection(session: pytest.Session) -> Generator[None, object, object]:
    """pytest says only "not found" of a path in a sealed folder."""
    try:
        return (yield)
    except pytest.UsageError as error:
        if f"<{SealedFolder.__name__} " not in str(error):
            raise
        why = "pytest opens no file in a task or job folder. Name the task's folder"
        if COLLECT_TASK not in session.config.stash:
            why += f"; {_HOW_TO_RUN}"
        raise pytest.UsageError(*error.args, why) from None


def pytest_terminal_summary(terminalreporter: Any, exitstatus: int, config: pytest.Config) -> None:
    if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and _SKIPPED_A_TASK in config.stash:
        terminalreporter.line(f"harbor: {_HOW_TO_RUN}")


def ignored_tasks(config: pytest.Config) -> list[str]:
    """Return the folders, from the rootdir, of the tasks that this process did not collect."""
    folders = config.stash.get(_IGNORED, set())
    return sorted(Path(os.path.relpath(each, config.rootpath)).as_posix() for each in folders)


def guard_conftests(manager: pytest.PytestPluginManager) -> None:
    """Make pytest skip each `conftest.py` in a task or job folder.

    Arguments, `testpaths`, the working directory and collection all lead to such files, most of
    them before any hook. They all end in this one private method.
    """
    import_conftest = manager._importconftest

    def guarded(path: Path, *args: Any, **kwargs: Any) -> ModuleType:
        if is_untrusted(path.parent) or is_untrusted(path.parent.resolve()):
            return ModuleType("conftest")
        return import_conftest(path, *args, **kwargs)

    manager._importconftest = guarded  # type: ignore[method-assign,assignment]
