"""From a task to a started, healthy environment."""

import time
from collections.abc import Iterable

from pytest_harbor.context import RunContext
from pytest_harbor.environments.base import AGENT_LOGS, ARTIFACTS, VERIFIER_LOGS, Environment
from pytest_harbor.environments.packing import Archive
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.errors import ExecTimeoutError, HealthcheckError
from pytest_harbor.tasks.config import Healthcheck
from pytest_harbor.tasks.step import Verifier
from pytest_harbor.tasks.task import Task
from pytest_harbor.text import tail


def agent_spec(task: Task, host: RunContext, agent_hosts: Iterable[str] = ()) -> EnvironmentSpec:
    policies = [step.agent_network.allowing(agent_hosts) for step in task.steps]
    policies += [step.verifier.network for step in task.steps if not step.verifier.separate]
    return EnvironmentSpec.of(task, task.environment, policies, host.settings, host.variables)


def verifier_spec(task: Task, host: RunContext, verifier: Verifier) -> EnvironmentSpec | None:
    """None for a verifier that shares the agent's environment."""
    if verifier.separate is None:
        return None
    policies = [verifier.network]
    return EnvironmentSpec.of(task, verifier.separate, policies, host.settings, host.variables)


def bring_up(environment: Environment) -> None:
    spec = environment.spec
    environment.start()
    archive = Archive()
    if spec.has_loose_files:
        archive.add_tree(environment.workdir, spec.folder)
    for folder in (AGENT_LOGS, VERIFIER_LOGS, ARTIFACTS):
        archive.add_folder(folder, 0o777)
    environment.upload(archive)
    await_health(environment, spec.table.healthcheck)


def await_health(environment: Environment, check: Healthcheck | None) -> None:
    if check is None:
        return
    grace_ends = time.monotonic() + check.start_period_sec
    failures = 0
    while True:
        in_grace = time.monotonic() < grace_ends
        try:
            probe = environment.exec(check.command, timeout_sec=check.timeout_sec)
            if probe.return_code == 0:
                return
            output = environment.secrets.mask(probe.stdout + probe.stderr).encode()
            last = f"exited with code {probe.return_code}:\n{tail(output)}"
        except ExecTimeoutError:
            last = f"timed out after {check.timeout_sec:g} s"
        failures += not in_grace
        if failures >= max(check.retries, 1):
            raise HealthcheckError(
                f"the healthcheck `{check.command}` failed {failures} times; the last probe {last}"
            )
        time.sleep(check.start_interval_sec if in_grace else check.interval_sec)
