"""The entry point. Every pytest run imports it, so the work is in modules that `activate` loads."""

import gc
from collections.abc import Generator, Iterator
from contextlib import contextmanager

import pytest

from pytest_harbor.plugin import fixtures, hookspecs, options, shield


def pytest_addhooks(pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.add_hookspecs(hookspecs)


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config, args: list[str]) -> None:
    options.refuse_detached_paths(args, early_config.known_args_namespace.file_or_dir)
    shield.guard_conftests(early_config.pluginmanager)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    has_job_file = config.getoption("harbor_config") or config.getini("harbor_config")
    if has_job_file and options.starts_trials(config):
        from pytest_harbor.plugin.configuration import usage_errors
        from pytest_harbor.plugin.job_settings import set_workers

        with usage_errors():
            set_workers(config)
    return (yield)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "harbor(task, agents=None, trials=None, instruction=None, verify=True):"
        " run the test against a Harbor task, given by its path from the rootdir",
    )
    config.pluginmanager.register(shield, "harbor-shield")
    config.pluginmanager.register(fixtures, "harbor-fixtures")
    if options.starts_trials(config):
        if config.getoption("harbor_lint"):
            raise pytest.UsageError("--harbor-lint starts no trial: give it a run of its own")
        with _loading_for_good():
            from pytest_harbor.plugin.activation import activate

            activate(config)
    elif config.getoption("harbor_lint") or options.configured(config, "harbor_lint"):
        from pytest_harbor.plugin import linting

        linting.activate(config)


@contextmanager
def _loading_for_good() -> Iterator[None]:
    """Modules are never garbage. Searching them for it takes a fifth of each worker's start."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        if was_enabled:
            gc.enable()
