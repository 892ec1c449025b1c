"""Collects the tasks of `--harbor-dataset` and `--harbor-config`.

pytest is never shown a checkout, so that none of its files can configure the run. Its tasks
appear under a folder of the rootdir that does not exist, which keeps their node ids the same on
every machine and lets the rootdir's `conftest.py` apply to them.
"""

import posixpath
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import pytest

from pytest_harbor.errors import ConfigError
from pytest_harbor.plugin import job_settings
from pytest_harbor.plugin.shield import COLLECT_TASK, SealedFolder
from pytest_harbor.settings import Settings
from pytest_harbor.tasks.datasets.sources import Dataset, Source, fetch
from pytest_harbor.tasks.discovery import CONFIG_FILE
from pytest_harbor.tasks.job_file import JobFile
from pytest_harbor.text import printable

FOLDER = "harbor-datasets"

_KEY = "harbor_datasets"


class _FetchedTask(SealedFolder):
    checkout: Path

    @property
    def source(self) -> Path:
        return self.checkout

    def collect(self) -> Iterator[pytest.Collector]:
        # Only by collecting a path as a folder does pytest learn which conftest files apply to it.
        yield SealedFolder.from_parent(self, path=self.path / CONFIG_FILE)
        yield from self.config.stash[COLLECT_TASK](self)


class Datasets:
    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        self._origins: list[str] = []
        has_paths = config.args_source == pytest.Config.ArgsSource.ARGS
        #: Workers get this from the controller, so that all see the same commits.
        self._found: Any = getattr(config, "workerinput", {}).get(_KEY)
        if self._found is None:
            sources = _sources(config, settings, has_paths)
            self._found = self._gather([fetch(s, config.invocation_params.dir) for s in sources])
        #: From where a task appears to where it is.
        self.fetched = {config.rootpath / k: Path(v) for k, v in self._found["fetched"].items()}
        if not has_paths and (self.fetched or self._found["local"]):
            config.args[:] = []
        config.args += self._found["local"]
        config.pluginmanager.register(self, "harbor-datasets")

    def _gather(self, datasets: list[Dataset]) -> dict[str, Any]:
        local: list[str] = []
        fetched: dict[str, str] = {}
        for dataset in datasets:
            if dataset.label is None:
                local += map(str, dataset.tasks.values())
                continue
            self._origins.append(dataset.origin)
            for name, folder in dataset.tasks.items():
                place = posixpath.normpath(f"{FOLDER}/{dataset.label}/{name}")
                if fetched.setdefault(place, str(folder)) != str(folder):
                    raise ConfigError(f"two datasets have the task {place}; run them one at a time")
        return {"local": local, "fetched": fetched}

    def pytest_report_header(self) -> list[str]:
        return [f"harbor: dataset {printable(origin)}" for origin in self._origins]

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_KEY] = self._found

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(
        self, session: pytest.Session, items: list[pytest.Item]
    ) -> Generator[None, None, None]:
        """Before any other plugin selects among the items."""
        root = SealedFolder.from_parent(session, path=session.config.rootpath)
        list(session.genitems(root))
        for path, checkout in self.fetched.items():
            folder = _FetchedTask.from_parent(root, path=path)
            folder.checkout = checkout
            items += session.genitems(folder)
        return (yield)


def _sources(config: pytest.Config, settings: Settings, has_paths: bool) -> list[Source]:
    """Tasks that are named on the command line replace those that are configured."""
    if not config.getoption("harbor_datasets"):
        if has_paths:
            return []
        if settings.config:
            return job_settings.sources(JobFile.read(settings.config), settings.registry)
    return [Source.parse(text, settings.registry) for text in settings.datasets]
