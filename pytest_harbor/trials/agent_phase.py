"""Sets the agent up, and runs it on a step."""

from contextlib import suppress
from pathlib import Path

from pytest_harbor.agents.context import AgentContext
from pytest_harbor.agents.faults import AgentUnusableError
from pytest_harbor.environments.base import AGENT_LOGS, Environment
from pytest_harbor.environments.deadline import within
from pytest_harbor.environments.packing import Archive
from pytest_harbor.errors import (
    AgentError,
    AgentSetupTimeoutError,
    AgentTimeoutError,
    StepSetupError,
    TrialError,
)
from pytest_harbor.tasks import files, scripts
from pytest_harbor.tasks.step import Step
from pytest_harbor.tasks.task import Task
from pytest_harbor.text import tail
from pytest_harbor.trials import spending
from pytest_harbor.trials.agent_view import AgentView
from pytest_harbor.trials.trial import Trial

_SETUP_TIMEOUT_SEC = 360
_LAST_WORD_SEC = 5
_DEFAULT_SKILLS_DIR = "/runtime/skills"


def context_for(trial: Trial, step: Step) -> AgentContext:
    config, table = trial.agent.config, trial.task.config.environment
    instruction = step.instruction if trial.instruction is None else trial.instruction

    def announce(line: str) -> None:
        trial.host.announce(f"[{trial.planned.task} {config.name}-{trial.planned.number}] {line}")

    return AgentContext(
        task=trial.task,
        step=step,
        instruction="\n\n".join(filter(None, [instruction, config.extra_instruction])),
        logs_dir=trial.step_folder(step) / "agent",
        variant_servers=config.mcp_servers,
        variables=trial.host.variables,
        skills_dir=table.skills_dir or (_DEFAULT_SKILLS_DIR if config.skills else None),
        stream=announce if trial.host.settings.stream else None,
    )


def set_up(trial: Trial, environment: Environment, context: AgentContext) -> None:
    config = trial.agent.config
    skills = {f"{context.skills_dir}/{skill.name}": skill for skill in config.skills}
    if skills:
        environment.replace_dirs(dict.fromkeys(skills, 0o755))
    if uploads := [*skills.items(), *((target, path) for path, target in config.upload.items())]:
        environment.upload(_archive_of(environment, uploads))
    view = AgentView(environment, context.step.agent_user, config.env)
    limit = trial.host.settings.scaled(_SETUP_TIMEOUT_SEC)
    late = AgentSetupTimeoutError(f"the set-up of {config.name} took more than {limit:g} s")
    try:
        within(limit, lambda: trial.agent.setup(view, context), late)
    finally:
        view.shut()


def _archive_of(environment: Environment, uploads: list[tuple[str, Path]]) -> Archive:
    archive = Archive()
    for given, source in uploads:
        path = source.resolve()
        if path.is_dir():
            archive.add_tree(environment.absolute(given), path)
            continue
        target = environment.destination(given, source.name)
        if scripts.is_script(path):
            archive.add_bytes(target, scripts.repaired(path), 0o755)
        else:
            archive.add_path(target, path)
    return archive


def prepare_workdir(task: Task, environment: Environment, step: Step) -> None:
    """Merge a step's workdir/ into the working directory, and run its setup.sh."""
    if step.workdir_files is None:
        return
    archive = Archive()
    for name, source in files.uploadable(step.workdir_files, task.path):
        if name == "setup.sh":
            archive.add_bytes(environment.absolute(name), scripts.repaired(source), 0o755)
        else:
            archive.add_path(environment.absolute(name), source)
    environment.upload(archive)
    if not (step.workdir_files / "setup.sh").is_file():
        return
    environment.use_policy(environment.spec.table.network)
    # Through a file, since a server that the script leaves behind would die with our pipe.
    log = f"{AGENT_LOGS}/.setup.txt"
    command = f"bash ./setup.sh > {log} 2>&1; code=$?; cat {log}; rm {log}; exit $code"
    done = environment.exec(command, user=step.agent_user)
    if done.return_code:
        output = tail(environment.secrets.mask(done.stdout + done.stderr).encode())
        script = step.workdir_files / "setup.sh"
        raise StepSetupError(f"{script} exited with code {done.return_code}:\n{output}")


def run(trial: Trial, environment: Environment, context: AgentContext) -> None:
    """Raises AgentTimeoutError only once all of the agent's processes are dead."""
    step = context.step
    view = AgentView(environment, step.agent_user, trial.agent.config.env)
    limit = step.agent_timeout_sec and trial.host.settings.scaled(step.agent_timeout_sec)
    late = AgentTimeoutError(f"the agent was stopped at its timeout of {limit or 0:g} s")
    try:
        try:
            within(limit, lambda: trial.agent.run(context.instruction, view, context), late)
        except AgentTimeoutError:
            within(_LAST_WORD_SEC, lambda: trial.agent.at_timeout(view), late)
            raise
    except AgentTimeoutError:
        view.kill_agent()
        raise
    except AgentError:
        raise
    except Exception as error:
        if isinstance(error, AgentUnusableError):
            spending.stop_agent(trial, error)
        with suppress(TrialError):  # It must not go on spending. The first error explains.
            view.kill_agent()
        raise
    finally:
        view.shut()
