"""`pytest-harbor shell`."""

import uuid
from pathlib import Path
from typing import TYPE_CHECKING

import click

from pytest_harbor.errors import ConfigError
from pytest_harbor.settings import Settings
from pytest_harbor.text import printable

if TYPE_CHECKING:
    from pytest_harbor import Environment, Task
    from pytest_harbor.tasks.step import Step


@click.command()
@click.argument("folder", metavar="TASK", type=click.Path(path_type=Path))
@click.option("--with-tests", is_flag=True, help="Put the tests in /tests.")
@click.option("--with-solution", is_flag=True, help="Put the solution in /solution.")
@click.option("--step", "step_name", metavar="NAME", help="Use this step's files, not the first's.")
@click.option("--user", help="Be this user, not the agent's.")
@click.option(
    "--harbor-pass-env",
    "pass_env",
    multiple=True,
    metavar="GLOB",
    help="Host variables that the task may take.",
)
@click.option(
    "--harbor-allow-host-access",
    "allow_host_access",
    is_flag=True,
    help="Let its compose file reach the host.",
)
def shell(
    folder: Path,
    with_tests: bool,
    with_solution: bool,
    step_name: str | None,
    user: str | None,
    pass_env: tuple[str, ...],
    allow_host_access: bool,
) -> None:
    """Open bash in a fresh environment of TASK, as its agent finds it. Exit to remove it.

    Give a row of a family as TASK/ID.
    """
    from pytest_harbor.context import HostVariables, RunContext
    from pytest_harbor.environments.base import load_provider
    from pytest_harbor.trials.startup import Environments, prepare_step

    task = _load(folder)
    step = _step(task, step_name)
    uploads = {"/tests/test.sh": step.verifier.tests} if with_tests else {}
    uploads |= {"/solution/solve.sh": (step.solution,)} if with_solution else {}
    for script, folders in uploads.items():
        if not any(map(Path.is_dir, folders)):
            raise ConfigError(f"{folder} has no {Path(script).parent.name}/ folder to put in")

    settings = Settings(Path.cwd(), pass_env=pass_env, allow_host_access=allow_host_access)
    host = RunContext(settings, HostVariables(pass_env), str(uuid.uuid4()), _say)
    provider = load_provider(host)
    provider.check()
    environments = Environments(provider)
    try:
        environment = environments(task)
        if user:
            _require_user(environment, user)
        prepare_step(task, environment, step)
        for script, folders in uploads.items():
            _upload(environment, task, script, folders)
        _say(f"you are in {task.name}; exit to remove it")
        environment.use_policy(step.agent_network)
        code = environment.attach(user or step.agent_user)
    finally:
        environments.remove()
    raise SystemExit(code)


def _load(folder: Path) -> "Task":
    from pytest_harbor.tasks.discovery import CONFIG_FILE, is_task
    from pytest_harbor.tasks.family import Catalog

    path = (folder.parent if folder.name == CONFIG_FILE else folder).absolute()
    catalog = Catalog(Path.cwd())
    task = catalog.task(path)
    if not is_task(task.path):
        raise ConfigError(f"{folder} is not a task: give the folder that holds {CONFIG_FILE}")
    task.check(verify=False)
    if (rows := catalog.rows(task)) and rows[0].case:
        raise ConfigError(f"{folder} is a family; name a row, as in {folder / rows[0].case.id}")
    return task


def _step(task: "Task", name: str | None) -> "Step":
    for step in task.steps:
        if name in (None, step.name):
            return step
    names = ", ".join(step.name for step in task.config.steps)
    fix = f"it has: {names}" if names else "it has no [[steps]], so leave out --step"
    raise ConfigError(f"{task.config_file} has no step named {name!r}; {fix}")


def _require_user(environment: "Environment", user: str) -> None:
    users = environment.exec_as_root("cut -d: -f1 /etc/passwd || true").split()
    name = user.partition(":")[0]
    if not name.isdigit() and name not in users:
        raise ConfigError(
            f"the image has no user {name!r}; give --user a number, or one of: {', '.join(users)}"
        )


def _upload(
    environment: "Environment", task: "Task", script: str, folders: tuple[Path, ...]
) -> None:
    from pytest_harbor.environments.packing import Archive

    target, _, entry = script.rpartition("/")
    archive = Archive()
    archive.add_scripts(target, task.files_in(*folders).items(), entry)
    archive.add_case(target, task.case)
    environment.upload(archive)
    _say(f"{script} is ready to run")


def _say(line: str) -> None:
    click.echo(f"harbor: {printable(line)}", err=True)
