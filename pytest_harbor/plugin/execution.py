"""What the fixtures do, in whichever process runs the item."""

import warnings
from dataclasses import replace

import pytest

from pytest_harbor.agents.base import Agent
from pytest_harbor.environments.base import Environment
from pytest_harbor.errors import CannotRunError, HarborError, TaskWarning
from pytest_harbor.plugin import outcomes
from pytest_harbor.plugin.collector import TrialItem, slot_of
from pytest_harbor.plugin.environments import Environments
from pytest_harbor.plugin.item_state import state_of
from pytest_harbor.plugin.marker import Marker
from pytest_harbor.plugin.planning import Planner
from pytest_harbor.plugin.run import Run
from pytest_harbor.tasks.task import Task
from pytest_harbor.text import printable
from pytest_harbor.trials.runner import Runner
from pytest_harbor.trials.trial import EnvironmentFactory, HarborResult, Trial


class Execution:
    def __init__(self, run: Run, planner: Planner) -> None:
        self._run = run
        self._planner = planner
        self.environments = Environments(run)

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
        state = state_of(item)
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
            on_record=lambda record: setattr(state_of(item), "record", record),
            # A user's test may need the container, which a reused trial does not have.
            reusable=run.reusable if isinstance(item, TrialItem) else None,
            regraded=run.regraded,
        )
