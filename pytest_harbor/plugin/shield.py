"""Seals task and job folders, so that their code stays off the host. Every pytest run loads this.

It also accounts for what collection leaves out: a test in a sealed folder is an error, and a task
that a run passes over is named with the verdict.
"""

import glob
import os
import re
from collections.abc import Generator, Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

import pytest

from pytest_harbor.tasks import discovery


class TaskCollection(Protocol):
    def __call__(self, folder: "SealedFolder") -> Iterable[pytest.Collector]: ...


#: A run that has a use for tasks sets this to the function that makes their nodes.
COLLECT_TASK = pytest.StashKey[TaskCollection]()
#: The places of the tasks that the run's datasets pass over.
LEFT_OUT = pytest.StashKey[list[Path]]()
_OMISSIONS = pytest.StashKey["_Omissions"]()
_SKIPPED_A_TASK = pytest.StashKey[bool]()

_HOW_TO_RUN = "tasks run only with an agent, as in --harbor-agent=oracle"
#: Bytes that are not UTF-8, and what would steer a terminal or a CI log.
_UNSAFE = re.compile(r"[\udc80-\udcff\x00-\x1f\x7f-\x9f]|#(?=#\[)|:(?=:)")


class SealedFolder(pytest.Directory):
    """A folder of which pytest opens no file. A task yields its trials, and a job nothing."""

    @property
    def task_id(self) -> str:
        """Return the task's node id. pytest's own can be the same for tasks outside the rootdir."""
        return _from_rootdir(self.path / discovery.CONFIG_FILE, self.config)

    @property
    def source(self) -> Path:
        """Return where the files are, which for a dataset's task is not `path`."""
        return self.path

    def collect(self) -> Iterator[pytest.Collector]:
        is_task = discovery.is_task(self.path)
        if is_task and not any(map(discovery.is_job, self._ancestors())):
            if collect_task := self.config.stash.get(COLLECT_TASK, None):
                yield from collect_task(self)
            else:
                self.config.stash[_SKIPPED_A_TASK] = True
        extras = discovery.extras(self.path, is_run=COLLECT_TASK in self.config.stash)
        others = [path for extra in extras for path in discovery.walk(extra)]
        if omissions := self.config.stash.get(_OMISSIONS, None):
            omissions.add_tasks_among(others)
        if tests := list(filter(self._would_be_collected, others)):
            name = _from_rootdir(tests[0], self.config)
            yield _HiddenTests.from_parent(self, name=name, nodeid=name, tests=tests)

    def _ancestors(self) -> Sequence[Path]:
        """Return the ancestors that may be sealed. Collection has entered those of any other."""
        return self.path.parents if isinstance(self.parent, pytest.Session) else ()

    def _would_be_collected(self, file: Path) -> bool:
        if file.suffix != ".py" or not any(map(file.match, self.config.getini("python_files"))):
            return False
        way = [file, *file.parents[: len(file.parts) - len(self.path.parts) - 1]]
        ignores = self.ihook.pytest_ignore_collect
        return not any(ignores(collection_path=path, config=self.config) for path in way)


class _HiddenTests(pytest.Collector):
    """The collection error for tests that a sealed folder would otherwise hide."""

    def __init__(self, *, tests: list[Path], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._tests = tests

    def collect(self) -> Iterable[pytest.Item]:
        folder = discovery.enclosing(self.path) or self.path
        kind = "task" if discovery.is_task(folder) else "job"
        more = f" (and {len(self._tests) - 1} more)" if len(self._tests) > 1 else ""
        raise self.CollectError(
            f"{self.name}{more} looks like a test, but is in {_escaped(str(folder))}, which has"
            f" the files of a Harbor {kind}. Nothing in such a folder runs on the host. Move your"
            f" tests out of it, or give the {kind} a folder of its own. If the file belongs to the"
            f" {kind}, leave it out with --ignore or --ignore-glob."
        )


@pytest.hookimpl(tryfirst=True)
def pytest_collect_directory(path: Path, parent: pytest.Collector) -> SealedFolder | None:
    # Below the topmost folder, every ancestor has been through here already.
    is_top = isinstance(parent, pytest.Session)
    sealed = discovery.enclosing(path) if is_top else discovery.is_task_or_job(path)
    return SealedFolder.from_parent(parent, path=path) if sealed else None


@pytest.hookimpl(wrapper=True)
def pytest_collection(session: pytest.Session) -> Generator[None, object, object]:
    """Start the list of omissions, and explain pytest's "not found" for a sealed path."""
    config = session.config
    if COLLECT_TASK in config.stash:
        config.stash[_OMISSIONS] = _Omissions(session)
        config.pluginmanager.register(config.stash[_OMISSIONS])
    try:
        return (yield)
    except pytest.UsageError as error:
        if f"<{SealedFolder.__name__} " not in str(error):
            raise
        why = "pytest opens no file in a task or job folder. Name the task's folder"
        if COLLECT_TASK not in config.stash:
            why += f"; {_HOW_TO_RUN}"
        raise pytest.UsageError(*error.args, why) from None


def pytest_terminal_summary(terminalreporter: Any, exitstatus: int, config: pytest.Config) -> None:
    if exitstatus == pytest.ExitCode.NO_TESTS_COLLECTED and _SKIPPED_A_TASK in config.stash:
        terminalreporter.line(f"harbor: {_HOW_TO_RUN}")


def guard_conftests(manager: pytest.PytestPluginManager) -> None:
    """Make pytest skip each `conftest.py` in a task or job folder.

    Arguments, `testpaths`, the working directory and collection all lead to such files, most of
    them before any hook. They all end in this one private method.
    """
    import_conftest = manager._importconftest
    is_sealed = cache(discovery.is_task_or_job)

    def guarded(path: Path, *args: Any, **kwargs: Any) -> ModuleType:
        if any(map(is_sealed, (*path.parents, *(path.parent.resolve() / path.name).parents))):
            return ModuleType("conftest")
        return import_conftest(path, *args, **kwargs)

    manager._importconftest = guarded  # type: ignore[method-assign,assignment]


def ignored_tasks(config: pytest.Config) -> list[str]:
    """Return the folders, from the rootdir, of the tasks that this process's collection left out.

    A selection such as `-k` leaves out none in this sense, since pytest reports it.
    """
    omissions = config.stash.get(_OMISSIONS, None)
    return sorted(_from_rootdir(path, config) for path in omissions.folders()) if omissions else []


class _Omissions:
    """A plugin that notes each task below the run's paths that the run passes over."""

    def __init__(self, session: pytest.Session) -> None:
        self._session = session
        self._skipped = {*session.config.stash.get(LEFT_OUT, ()), *_lost_testpaths(session.config)}
        #: The folders such as `build` that are entered only for the sake of their tasks.
        self._entered: set[Path] = set()
        #: The tasks' items that no plugin has reported as deselected.
        self._expected: dict[pytest.Item, Path] = {}

    def folders(self) -> set[Path]:
        kept = set(self._session.items)
        return self._skipped | {path for item, path in self._expected.items() if item not in kept}

    def add_tasks_among(self, paths: Iterable[Path]) -> None:
        self._skipped.update(
            path for path in paths if discovery.is_task(path) or discovery.is_out_of_reach(path)
        )

    def _is_asked_for(self, path: Path) -> bool:
        """Return whether `path` is below an argument. pytest also lists the folders above one."""
        return any(map(self._session.isinitpath, path.parents))

    @pytest.hookimpl(wrapper=True)
    def pytest_ignore_collect(
        self, collection_path: Path
    ) -> Generator[None, bool | None, bool | None]:
        ignored = yield
        path = collection_path
        if not os.path.isdir(path):
            return ignored if self._entered.isdisjoint(path.parents) else True
        if ignored and self._is_asked_for(path):
            if self._holds_tasks_despite_its_name(path):
                self._entered.add(path)
                return False
            self.add_tasks_among(discovery.walk(path))
        return ignored

    def _holds_tasks_despite_its_name(self, folder: Path) -> bool:
        """Return whether only `norecursedirs` hides `folder`, a task or a category of tasks.

        Tasks further down are likely to be copies, as in `build/lib`, so they are only named.
        """
        config = self._session.config
        patterns = config.getini("norecursedirs")
        nearby = discovery.walk(folder, levels=0 if folder.name.startswith(".") else 1)
        if not patterns or not any(map(discovery.is_task, nearby)):
            return False
        # The hook does not say why it ignores a path, so it is asked again without the patterns.
        saved, patterns[:] = patterns[:], []
        try:
            hooks = self._session.gethookproxy(folder.parent)
            return not hooks.pytest_ignore_collect(collection_path=folder, config=config)
        finally:
            patterns[:] = saved

    def pytest_collectstart(self, collector: pytest.Collector) -> None:
        """Note broken links and empty submodules, which pytest skips without calling a hook."""
        if isinstance(collector, pytest.Directory) and not isinstance(collector, SealedFolder):
            paths = filter(self._is_asked_for, discovery.walk(collector.path, levels=1))
            self._skipped.update(filter(discovery.is_out_of_reach, paths))

    def pytest_itemcollected(self, item: pytest.Item) -> None:
        if folder := item.getparent(SealedFolder):
            self._expected[item] = folder.path
            if _UNSAFE.search(str(folder.path)):
                file, line, name = item.location
                item.location = _escaped(file), line, _escaped(name)

    def pytest_deselected(self, items: Sequence[pytest.Item]) -> None:
        by_id = tuple(self._session.config.getoption("deselect") or ())
        for item in items:
            if not item.nodeid.startswith(by_id):
                self._expected.pop(item, None)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Make the keywords, which hold the names of all folders above a task, fit for xdist."""
        report = yield
        if _UNSAFE.search(str(item.path)):
            report.keywords = {_escaped(word): value for word, value in report.keywords.items()}
        return report


def _lost_testpaths(config: pytest.Config) -> list[Path]:
    """List the entries of `testpaths` that match nothing, which pytest drops without a word."""
    if config.args_source != pytest.Config.ArgsSource.TESTPATHS or config.getoption("pyargs"):
        return []
    root, entries = config.rootpath, config.getini("testpaths")
    return [root / each for each in entries if not glob.glob(each, root_dir=root, recursive=True)]


def _from_rootdir(path: Path, config: pytest.Config) -> str:
    return _escaped(Path(os.path.relpath(path, config.rootpath)).as_posix())


def _escaped(name: str) -> str:
    """Spell the unsafe characters of a file name as in `caf%E9`, which any output can hold."""
    return _UNSAFE.sub(lambda unsafe: f"%{ord(unsafe[0]) & 0xFF:02X}", name)
