"""`--harbor-audit`: each check is an item, planned like a trial of an agent of that name."""

import os
import textwrap
from collections.abc import Generator
from typing import Any

import pytest

from pytest_harbor.audit.checks import ONCE, Auditor
from pytest_harbor.audit.effect import Effects
from pytest_harbor.environments.base import Environment
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.errors import AuditWarning
from pytest_harbor.plugin import advice, outcomes
from pytest_harbor.plugin.audit_report import AuditReport
from pytest_harbor.plugin.collector import Collector, Slot
from pytest_harbor.plugin.environments import remove_all
from pytest_harbor.plugin.planning import Planner
from pytest_harbor.plugin.run import Run
from pytest_harbor.results.audit import Check, Finding
from pytest_harbor.tasks.task import Task
from pytest_harbor.text import printable
from pytest_harbor.trials.runner import Runner
from pytest_harbor.trials.trial import EnvironmentFactory, HarborResult, Trial

_CHECK = pytest.StashKey[Check]()


def activate(config: pytest.Config, run: Run) -> tuple[Collector, Planner]:
    collector = AuditCollector(run)
    planner = Planner(run, collector)
    plugins = config.pluginmanager
    plugins.register(Auditing(run, planner), "harbor-auditing")
    if controller := plugins.get_plugin("harbor-controller"):
        plugins.register(AuditReport(run, controller), "harbor-audit-report")
    return collector, planner


def _conclude(request: pytest.FixtureRequest, _harbor_auditor: Auditor) -> None:
    auditor, check = _harbor_auditor, request.node.stash[_CHECK]
    if check.status == "failed" and check.kind == "oracle" and auditor.witness:
        outcomes.require_pass(request.node, auditor.witness)
    if check.status == "failed":
        pytest.fail(_explained(check, auditor), pytrace=False)
    warnings = (AuditWarning(_worded(finding)) for finding in check.findings)
    advice.conclude([], [(each, auditor.task.config_file, 0) for each in warnings])


class AuditCollector(Collector):
    body = staticmethod(_conclude)

    def _slots(self, task: Task, node_id: str) -> list[Slot]:
        oracles = [Slot("oracle", number + 1) for number in range(self._run.settings.trials)]
        return [*oracles, *(Slot(name, 1) for name in ONCE)]


class Auditing:
    def __init__(self, run: Run, planner: Planner) -> None:
        self._run = run
        self._planner = planner
        self._recorded: dict[str, Effects] = {}

    @pytest.fixture
    def _harbor_auditor(
        self,
        request: pytest.FixtureRequest,
        harbor_task: Task,
        harbor_env_factory: EnvironmentFactory,
    ) -> Auditor:
        """Runs the check during set-up, where a failure is an error and a skip names the task."""
        item, run = request.node, self._run
        auditor = Auditor(
            self._planner.planned[item.nodeid],
            harbor_task,
            run.host,
            run.job,
            lambda trial: self._run_trial(item, trial, harbor_env_factory),
            self._recorded,
        )
        item.stash[_CHECK] = check = auditor.run()
        item.user_properties.append(("audit", check.detail))
        if check.status == "error":
            pytest.fail(_explained(check, auditor), pytrace=False)
        if check.status == "n/a":
            pytest.skip(f"does not apply: {check.detail}")
        return auditor

    def _run_trial(
        self, item: pytest.Item, trial: Trial, factory: EnvironmentFactory
    ) -> HarborResult:
        started: list[Environment] = []

        def start(task: Task, spec: EnvironmentSpec | None = None) -> Environment:
            started.append(factory(task, spec))
            return started[-1]

        result = Runner(
            trial,
            self._run.provider,
            start,
            on_started=lambda env: item.ihook.pytest_harbor_env_started(env=env, task=trial.task),
            extra_metrics=lambda _: {},
            on_record=lambda _: None,
        ).run()
        # A check's own trial lives until teardown, like any other. Its mutants would pile up.
        if trial.planned != self._planner.planned[item.nodeid]:
            remove_all(started)
        return result

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        if report.when == "setup" and _CHECK in item.stash:
            report.harbor_check = item.stash[_CHECK].model_dump_json()
        return report


def _worded(finding: Finding) -> str:
    parts = [finding.title, textwrap.indent(finding.diff, "    "), f"Fix: {finding.fix}."]
    return "\n".join(filter(None, parts))


def _explained(check: Check, auditor: Auditor) -> str:
    lines = [check.detail, *map(_worded, check.findings)]
    if witness := auditor.witness:
        lines += (witness.error or "").splitlines()[1:]
        lines.append(f"Trial folder: {os.path.relpath(witness.folder)}")
    return printable("\n".join(lines))
