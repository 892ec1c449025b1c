"""Finds the host variables that a job's trials need and would not get, before any starts."""

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from pytest_harbor.agents.nop import Nop
from pytest_harbor.agents.oracle import Oracle
from pytest_harbor.context import name_in
from pytest_harbor.gateway.judges import key_variables
from pytest_harbor.jobs.job import Job
from pytest_harbor.tasks.task import Task
from pytest_harbor.tasks.variables import RequiredVariable, required_variables

_MOST_NAMED = 5


class Requirements:
    """Knows what each task requires. The rows of a family share their folder's answer."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._agent = cache(job.agent)
        self._by_folder: dict[Path, set[RequiredVariable]] = {}

    def of(self, task: Task) -> set[RequiredVariable]:
        if task.path not in self._by_folder:
            steps = task.steps if self._job.settings.replay else ()  # Its judges need no key.
            keys = {
                name_in(each.verifier.env[key]) for each in steps for key in key_variables(each)
            }
            self._by_folder[task.path] = {
                variable
                for variable in required_variables(task)
                if not (variable.consumer == "verifier" and variable.name in keys)
            }
        return self._by_folder[task.path]

    def unmet(self, trials: Iterable[tuple[Task, str, bool]]) -> list[str]:
        """Describe each variable that is lacking. A trial is a task, an agent and `verify`."""
        tasks: dict[str, set[str]] = defaultdict(set)
        for task, agent, verify in trials:
            for variable in self.of(task):
                if self._is_used(variable, agent, verify):
                    tasks[variable.name].add(task.name)
        return [
            f"{name} {lack}. Needed by: {_listed(sorted(tasks[name]))}"
            for name in sorted(tasks)
            if (lack := self._job.host.variables.lack(name))
        ]

    def _is_used(self, variable: RequiredVariable, name: str, verify: bool) -> bool:
        if variable.consumer == "verifier":
            return verify
        if self._job.settings.regrade:
            return False
        agent = self._agent(name)  # An audit makes its own, of which several run the solution.
        if variable.consumer == "solution":
            return agent is None or isinstance(agent, Oracle)
        if variable.consumer == "mcp":
            if agent is None or isinstance(agent, Oracle | Nop):
                return False
            return all(server.name != variable.server for server in agent.config.mcp_servers)
        return True


def _listed(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more} more" * (more > 0)
