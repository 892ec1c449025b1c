"""A task that is left out other than by a selection is never excused."""

from pytest_harbor.jobs.plan import Selection, make_plan
from pytest_harbor.settings import Settings
from pytest_harbor.tasks.task import Task


def test_a_task_that_a_hook_removed_is_not_counted_as_deselected(jobs):
    found = {f"tasks/{name}/task.toml": (Task.load(jobs.task(name)), []) for name in "ab"}
    selection = Selection(found, tasks=(), agents=(), ignored=["tasks/a"])

    plan = make_plan(selection, Settings(jobs.root), "job", "id")

    assert (plan.dropped_tasks, plan.ignored_tasks) == (["b"], ["tasks/a"])
