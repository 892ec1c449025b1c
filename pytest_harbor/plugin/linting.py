"""Makes one `--harbor-lint` item of each task. Lint needs no engine and makes no job folder."""

import os
from collections.abc import Callable, Iterable
from functools import cache, partial
from pathlib import Path
from typing import Any
from warnings import warn_explicit

import pytest

from pytest_harbor.errors import TaskWarning
from pytest_harbor.plugin.nodes import TaskFile, TaskNode
from pytest_harbor.plugin.shield import COLLECT_TASK, SealedFolder
from pytest_harbor.tasks.discovery import CONFIG_FILE
from pytest_harbor.tasks.family import Catalog
from pytest_harbor.tasks.lint import lint
from pytest_harbor.tasks.problems import Problem
from pytest_harbor.tasks.task import Task
from pytest_harbor.text import printable


def activate(config: pytest.Config) -> None:
    config.stash[COLLECT_TASK] = _collect_task
    asked = config.getoption("harbor_lint") and not config.option.collectonly
    if asked and not hasattr(config, "workerinput"):
        config.pluginmanager.register(_MustLint(), "harbor-must-lint")
    if config.getoption("harbor_datasets") or config.getini("harbor_datasets"):
        from pytest_harbor.plugin.configuration import read_settings, usage_errors
        from pytest_harbor.plugin.datasets import Datasets

        with usage_errors():
            Datasets(config, read_settings(config))


def report_findings(failures: list[str], warnings: Iterable[tuple[Warning, Path, int]]) -> None:
    """End a lint or audit item: give each warning at its file and line, then fail if need be.

    Warnings that a filter turns into errors fail together, so that the first hides no other.
    """
    failures = list(failures)
    for warning, file, line in warnings:
        try:
            warn_explicit(warning, None, filename=str(file), lineno=line)
        except type(warning):
            failures.append(f"{file}:{line}: {type(warning).__name__}: {warning}")
    if failures:
        pytest.fail(printable("\n".join(failures)), pytrace=False)


class _MustLint:
    """Fails a run that linted no task, which a project's own tests would otherwise pass."""

    _linted = False

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._linted |= f"{CONFIG_FILE}::" in report.nodeid and report.nodeid.endswith("::lint")

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if not self._linted:
            session.exitstatus = session.exitstatus or pytest.ExitCode.NO_TESTS_COLLECTED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if not self._linted:
            terminalreporter.line("harbor: no task was linted; name the tasks' folder")


def _collect_task(folder: SealedFolder) -> Iterable[TaskFile]:
    config = folder.config
    catalog = Catalog(config.rootpath)
    task = catalog.task(folder.source)
    trusted = any(get("harbor_allow_host_access") for get in (config.getoption, config.getini))
    # Each row of a family was checked when it was read, and they share all else.
    problems = cache(partial(lint, task, allow_host_access=trusted))

    def items(parent: TaskNode) -> Iterable[LintItem]:
        item = LintItem.from_parent(parent, name="lint")
        item.task, item.problems = parent.task, problems
        return [item]

    return [TaskFile.of(folder, task, catalog, items)]


class LintItem(pytest.Item):
    task: Task
    problems: Callable[[], list[Problem]]

    def runtest(self) -> None:
        failures, warnings = [], []
        for problem in self.problems():
            subject = f"{problem.path.name} " if problem.file_is_subject else ""
            text = printable(f"[{problem.rule}] {subject}{problem.message}")
            if problem.fatal:
                failures.append(f"{os.path.relpath(problem.path)}:{problem.line}: {text}")
            else:
                warnings.append((TaskWarning(text), problem.path, problem.line or 1))
        report_findings(failures, warnings)

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"{self.task.name} lint"
