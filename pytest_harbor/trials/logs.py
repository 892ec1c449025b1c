"""Takes logs and the trajectory out of a container, into the trial's folder."""

from contextlib import suppress
from pathlib import Path

from pytest_harbor.agents.base import TRAJECTORY_FILE
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.environments.base import AGENT_LOGS, Environment
from pytest_harbor.environments.unpacking import Download
from pytest_harbor.errors import ConfigError, DownloadLimitError, EngineError
from pytest_harbor.results.trajectory import Trajectory
from pytest_harbor.trials.trial import Trial


def take_logs(trial: Trial, environment: Environment, source: str, target: Path) -> None:
    """Copy a folder of logs. What an agent did to it is noted, and costs no result."""
    download = Download(target, environment.secrets, cut=True)
    target.mkdir(parents=True, exist_ok=True)
    try:
        environment.download(source, download)
    except FileNotFoundError:
        trial.log(f"{source} no longer exists")
    except DownloadLimitError as error:
        trial.log(f"{source} was copied only in part: {error}")
    if download.dropped:
        trial.log(f"left out of {source} as unsafe: {download.dropped[:20]}")


def take_trajectory(
    trial: Trial, environment: Environment, context: AgentContext
) -> Trajectory | None:
    """The agent's own account if it gives one, else the file that it left in its logs."""
    path = context.logs_dir / TRAJECTORY_FILE
    if trajectory := trial.agent.trajectory(context):
        content = environment.secrets.mask(trajectory.to_json()).encode()
        if not path.is_dir():
            path.unlink(missing_ok=True)
            path.write_bytes(content)
        with suppress(EngineError):  # If the container is gone, the verifier will say so.
            environment.replace_file(f"{AGENT_LOGS}/{TRAJECTORY_FILE}", content)
        return trajectory
    try:
        return Trajectory.read(path) if path.is_file() else None
    except ConfigError as error:
        trial.log(f"cost and tool calls are unknown, since {error}")
        return None
