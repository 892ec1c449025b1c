"""Writes down every trial that the run owes, before the first one starts."""

import os
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress

import pytest

from pytest_harbor.errors import TaskError
from pytest_harbor.plugin.collector import Collector, Slot, TaskFile, TrialItem, slot_of
from pytest_harbor.plugin.marker import Marker
from pytest_harbor.plugin.run import Run
from pytest_harbor.results.job import trial_folder_name
from pytest_harbor.results.summary import PassRule, Summary, TrialRecord
from pytest_harbor.results.trial import now


class Planner:
    def __init__(self, run: Run, collector: Collector) -> None:
        self._run = run
        self._files = collector.files
        #: Other shards' items. They stay in the plan, so that a missing shard shows as unrun.
        self._elsewhere: list[pytest.Item] = []
        #: By node id.
        self.planned: dict[str, TrialRecord] = {}

    @pytest.hookimpl(trylast=True)
    def pytest_collection_modifyitems(
        self, config: pytest.Config, items: list[pytest.Item]
    ) -> None:
        # A task that two arguments name is still one task.
        first = {item.nodeid: item for item in reversed(items) if isinstance(item, TrialItem)}
        items[:] = [item for item in items if first.get(item.nodeid, item) is item]
        tasks = sorted({item.path for item in first.values()})
        beyond = set(tasks[self._run.settings.limit or len(tasks) :])
        _deselect(config, items, [item for item in items if item.path in beyond])
        if shard := self._run.settings.shard:
            # By node id, since another plugin may shuffle the items differently on each machine.
            trials = sorted(filter(slot_of, items), key=lambda item: item.nodeid)
            self._elsewhere = [t for n, t in enumerate(trials) if n % shard[1] != shard[0] - 1]
            _deselect(config, items, self._elsewhere)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        """In every worker, since only they see what was deselected. All come to the same plan."""
        if session.config.option.collectonly:
            return
        plan = self._plan(session)
        self.planned = {str(trial.node_id): trial for trial in (*plan.trials, *plan.test_trials)}
        if not self._run.job.plan_file.exists():
            if self._run.settings.shard:  # So that shards of different versions cannot be merged.
                for trial in plan.trials:
                    task = self._files[trial.file].task
                    with suppress(TaskError, OSError):
                        trial.task_digest = task.digest
            plan.write(self._run.job.plan_file)

    def _plan(self, session: pytest.Session) -> Summary:
        settings, option = self._run.settings, session.config.option
        selected = [i for i in (*session.items, *self._elsewhere) if isinstance(i, TrialItem)]
        files = sorted({item.file.nodeid for item in selected})
        agents = {item.slot.agent for item in selected}
        names = _distinct_names(self._files.values())
        limits = ("cpus", "memory", "timeout_multiplier")
        return Summary(
            job_name=self._run.job.path.name,
            job_id=self._run.host.job_id,
            started_at=now(),
            rule=PassRule(threshold=settings.threshold, reward_key=settings.reward_key),
            overrides={
                key: value
                for key in limits
                if (value := getattr(settings, key)) != getattr(type(settings), key)
            },
            dropped_tasks=[names[file] for file in sorted(names.keys() - files)],
            dropped_agents=[name for name in settings.agents if names and name not in agents],
            biased=any(getattr(option, name, False) for name in ("lf", "stepwise")),
            # Deselecting some trials of a task leaves them unrun; it does not shrink the sample.
            trials=[
                self._record(names[file], slot, f"{file}::{slot}")
                for file in files
                for slot in self._files[file].slots
                if slot.agent in agents
            ],
            test_trials=[record for item in session.items if (record := self._of_test(item))],
        )

    def _of_test(self, item: pytest.Item) -> TrialRecord | None:
        slot = slot_of(item)
        uses_result = "harbor_result" in getattr(item, "fixturenames", ())
        if isinstance(item, TrialItem) or slot is None or not uses_result:
            return None
        marker = Marker.of(item)
        if marker.task is None:
            return None
        return self._record(self._run.task(marker.task_dir(item)).name, slot, item.nodeid)

    def _record(self, task: str, slot: Slot, node_id: str) -> TrialRecord:
        folder = trial_folder_name(task, self._run.host.job_id, node_id)
        return TrialRecord(
            task=task, agent=slot.agent, number=slot.number, folder=folder, node_id=node_id
        )


def _deselect(config: pytest.Config, items: list[pytest.Item], unwanted: list[pytest.Item]) -> None:
    if dropped := set(unwanted):
        config.hook.pytest_deselected(items=unwanted)
        items[:] = [item for item in items if item not in dropped]


def _distinct_names(files: Iterable[TaskFile]) -> dict[str, str]:
    """Tasks that share a name go by their paths, so that their trials are never pooled."""
    names = {file.nodeid: file.task.name for file in files}
    uses = Counter(names.values())
    return {file: os.path.dirname(file) if uses[name] > 1 else name for file, name in names.items()}
