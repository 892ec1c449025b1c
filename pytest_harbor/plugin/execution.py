"""What the fixtures do, in whichever process runs the item."""

import threading
import warnings
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace

import pytest

from pytest_harbor.agents.base import Agent
from pytest_harbor.environments.base import Environment
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.errors import CannotRunError, HarborError, TaskWarning, TrialError
from pytest_harbor.plugin import outcomes
from pytest_harbor.plugin.collector import TrialItem, slot_of
from pytest_harbor.plugin.marker import Marker
from pytest_harbor.plugin.planning import Planner
from pytest_harbor.plugin.run import Run
from pytest_harbor.results.summary import TrialRecord
from pytest_harbor.tasks.task import Task
from pytest_harbor.text import printable
from pytest_harbor.trials import startup
from pytest_harbor.trials.runner import Runner
from pytest_harbor.trials.trial import EnvironmentFactory, HarborResult, Trial


@dataclass
class _ItemState:
    record: TrialRecord | None = None
    #: A scored result stands, however often another plugin reruns the item.
    scored: HarborResult | None = None
    failed: bool = False
    kept: list[str] = field(default_factory=list)


_STATE = pytest.StashKey[_ItemState]()


def _state(item: pytest.Item) -> _ItemState:
    return item.stash.setdefault(_STATE, _ItemState())


def _remove(environments: list[Environment]) -> None:
    for environment in reversed(environments):
        with suppress(TrialError):  # What the engine cannot remove now is tried again at exit.
            environment.stop()


class Execution:
    def __init__(self, run: Run, planner: Planner) -> None:
        self._run = run
        self._planner = planner
        self._removal: threading.Thread | None = None

    def task(self, item: pytest.Item) -> Task:
        if isinstance(item, TrialItem):
            task = item.file.task
        else:
            task = self._run.task(Marker.of(item).task_dir(item))
            if task.load_error:
                pytest.fail(task.load_error, pytrace=False)
        for message in task.warnings:
            warning = TaskWarning(printable(message))
            warnings.warn_explicit(warning, None, filename=str(task.config_file), lineno=1)
        return task

    def agent(self, item: pytest.Item) -> Agent:
        slot = slot_of(item)
        if slot is None:
            pytest.fail("name harbor_agent or harbor_result as an argument", pytrace=False)
        return self._run.agent(slot.agent)

    @contextmanager
    def environment_factory(self, item: pytest.Item) -> Iterator[EnvironmentFactory]:
        made: list[Environment] = []

        def start(task: Task, spec: EnvironmentSpec | None = None) -> Environment:
            made.append(self._run.provider.create(spec or startup.agent_spec(task, self._run.host)))
            startup.bring_up(made[-1])
            return made[-1]

        try:
            yield start
        finally:
            state = _state(item)
            if self._run.settings.keep and state.failed:
                state.kept += filter(None, (environment.keep() for environment in made))
            self._await_removal()
            if isinstance(item, TrialItem) and state.scored:
                # Removal is mostly waiting, which the next trial's start can fill.
                self._removal = threading.Thread(target=_remove, args=[made])
                self._removal.start()
            else:
                _remove(made)

    def _await_removal(self) -> None:
        if self._removal:
            self._removal.join()

    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if not isinstance(item, TrialItem):
            self._await_removal()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:
            self._await_removal()

    def environment(
        self, item: pytest.Item, task: Task, factory: EnvironmentFactory
    ) -> Environment:
        try:
            task.check(verify=False)
            environment = factory(task)
        except CannotRunError as error:
            pytest.skip(str(error))
        except HarborError as error:
            raise pytest.fail.Exception(printable(str(error)), pytrace=False) from None
        item.ihook.pytest_harbor_env_started(env=environment, task=task)
        return environment

    def result(
        self, item: pytest.Item, task: Task, agent: Agent, factory: EnvironmentFactory
    ) -> HarborResult:
        state = _state(item)
        if state.scored:
            return state.scored
        collected = isinstance(item, TrialItem)
        item.stash[outcomes.GATED] = collected and bool(self._run.settings.gates)
        result = self._runner(item, task, agent, factory).run()
        item.user_properties += outcomes.properties(result)
        if result.record.scored:
            state.scored = replace(result, env=None)
        state.failed = collected and not result.passed
        outcomes.require_evidence(item, result)
        return result

    def _runner(
        self, item: pytest.Item, task: Task, agent: Agent, factory: EnvironmentFactory
    ) -> Runner:
        run, hooks, marker = self._run, item.ihook, Marker.of(item)
        planned = self._planner.planned.get(item.nodeid)
        if planned is None:
            pytest.fail("name harbor_result as an argument of the test", pytrace=False)

        def extra_metrics(result: HarborResult) -> dict[str, float]:
            answers = hooks.pytest_harbor_metrics(result=result)
            return {key: value for answer in reversed(answers) for key, value in answer.items()}

        return Runner(
            Trial(planned, task, agent, run.host, run.job, marker.instruction, marker.verify),
            run.provider,
            factory,
            on_started=lambda env: hooks.pytest_harbor_env_started(env=env, task=task),
            extra_metrics=extra_metrics,
            on_record=lambda record: setattr(_state(item), "record", record),
            # A user's test may need the container, which a reused trial does not have.
            reusable=run.reusable if isinstance(item, TrialItem) else None,
            regraded=run.regraded,
        )

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        """Reports are all that reaches the controller, and they carry only built-in types."""
        report = yield
        self._mask(report)
        if not item.get_closest_marker("harbor"):
            return report
        state = _state(item)
        state.failed |= report.failed
        if report.when == "setup" and state.record:
            report.harbor_record = state.record.model_dump_json()  # type: ignore[attr-defined]
        if report.when == "call" and report.passed and not state.scored:
            report.harbor_needs_no_score = True  # type: ignore[attr-defined]
        if report.when == "teardown":
            report.harbor_kept = state.kept  # type: ignore[attr-defined]
        return report

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, object]:
        try:
            return (yield)
        finally:  # Items live as long as the run; their trajectories need not.
            if _STATE in item.stash:
                _state(item).scored = None

    def _mask(self, report: pytest.TestReport) -> None:
        mask = self._run.secrets.mask
        report.sections = [(title, mask(content)) for title, content in report.sections]
        has_text = report.longrepr is not None and not isinstance(report.longrepr, tuple)
        if has_text and (masked := mask(report.longreprtext)) != report.longreprtext:
            report.longrepr = masked
        if isinstance(report.longrepr, tuple):
            file, line, reason = report.longrepr
            report.longrepr = (file, line, mask(reason))
        if hasattr(report, "wasxfail"):
            report.wasxfail = mask(report.wasxfail)
