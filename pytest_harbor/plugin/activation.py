"""Puts the plugin's parts together, for a run that starts trials."""

import uuid
from pathlib import Path

import pytest

from pytest_harbor.masking import mask_log_records
from pytest_harbor.plugin import interrupts
from pytest_harbor.plugin.collector import Collector
from pytest_harbor.plugin.configuration import read_settings
from pytest_harbor.plugin.execution import Execution
from pytest_harbor.plugin.fixtures import EXECUTION
from pytest_harbor.plugin.item_state import ItemReports
from pytest_harbor.plugin.planning import Planner
from pytest_harbor.plugin.run import Run, usage_errors
from pytest_harbor.plugin.shield import COLLECT_TASK
from pytest_harbor.results.job import JobFolder


def activate(config: pytest.Config) -> None:
    register = config.pluginmanager.register
    with usage_errors():
        settings = read_settings(config)
        if from_controller := getattr(config, "workerinput", {}).get("harbor"):
            channel = from_controller["channel"]
            channel.setcallback(lambda _: interrupts.interrupt())
            run = Run(settings, from_controller["job_id"], channel.send)
            run.job = JobFolder(Path(from_controller["job"]))
            _ = run.provider  # Imported now, with all else.
        else:
            from pytest_harbor.plugin.console import Console
            from pytest_harbor.plugin.controller import Controller

            console = Console(config)
            run = Run(settings, str(uuid.uuid4()), console.announce)
            register(Controller(config, run, console), "harbor-controller")
        if settings.datasets or settings.config:
            from pytest_harbor.plugin.datasets import Datasets

            run.fetched = Datasets(config, settings).fetched
    if settings.audit:
        from pytest_harbor.plugin import auditing

        collector, planner = auditing.activate(config, run)
    else:
        collector = Collector(run)
        planner = Planner(run, collector)
    execution = Execution(run, planner)
    config.stash[COLLECT_TASK] = collector.collect_task
    config.stash[EXECUTION] = execution
    register(collector, "harbor-collector")
    register(planner, "harbor-planner")
    register(execution.environments, "harbor-environments")
    register(ItemReports(run.secrets), "harbor-item-reports")
    config.add_cleanup(interrupts.install())
    config.add_cleanup(mask_log_records(run.secrets))
