"""Keeps an earlier scored trial in place of a new one, if none of its inputs has changed."""

import hashlib
import json

from pytest_harbor.agents.base import TRAJECTORY_FILE, Agent
from pytest_harbor.environments.base import Provider
from pytest_harbor.errors import ConfigError
from pytest_harbor.results.trajectory import Trajectory
from pytest_harbor.results.trial import TrialResult
from pytest_harbor.tasks import files
from pytest_harbor.trials import startup
from pytest_harbor.trials.agent_code import code_hashes
from pytest_harbor.trials.earlier import EarlierJob, copy_within
from pytest_harbor.trials.trial import HarborResult, Trial, step_folder

_WRITTEN_ANEW = ("config.json", "lock.json", "result.json")


def fingerprint(trial: Trial, provider: Provider) -> str:
    """A hash of all that can change the trial's outcome, chance apart."""
    task, host, settings = trial.task, trial.host, trial.host.settings
    specs = [startup.agent_spec(task, host, trial.agent.allowed_hosts), *trial.verifier_specs]
    verifier_envs = [step.verifier.env for step in trial.steps if trial.verify]
    inputs = [
        task.content_hash,
        [(provider.image_identity(spec), spec.env) for spec in specs],
        [host.variables.expand(env, task.config_file) for env in verifier_envs],
        [host.variables.peek(value) for value in task.config.solution.env.values()],
        _agent_inputs(trial.agent),
        [settings.env, settings.env_options, settings.allow_host_access],
        [settings.cpus, settings.memory, settings.timeout_multiplier],
        [trial.planned.number, trial.instruction, trial.verify],
    ]
    return hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()


def _agent_inputs(agent: Agent) -> list[object]:
    config, root = agent.config, agent.host.settings.root
    matched = sorted(path for pattern in config.fingerprint for path in root.glob(pattern))
    # By content and not by place, so that a checkout elsewhere can reuse the trial.
    return [
        agent.version,
        config.model_dump(mode="json", exclude={"upload", "skills"}),
        list(config.upload.values()),
        [(each.name, files.path_hash(each)) for each in (*config.upload, *config.skills, *matched)],
        code_hashes(agent.implementation),
    ]


def reuse(trial: Trial, earlier: EarlierJob, wanted: str, new: TrialResult) -> HarborResult | None:
    old = earlier.counterpart(trial.planned)
    if old is None or not old.scored:
        return None
    try:
        result = TrialResult.read(earlier.folder(old) / "result.json")
    except ConfigError:
        return None
    if result.pytest_harbor is None or result.pytest_harbor.fingerprint != wanted:
        return None
    copy_within(earlier.folder(old), trial.folder, leave_out=_WRITTEN_ANEW)
    place = ("task_name", "trial_name", "trial_uri", "task_id", "config")
    result = result.model_copy(update={key: getattr(new, key) for key in place})
    here = {key: getattr(trial.planned, key) for key in ("task", "folder", "node_id")}
    record = old.model_copy(update=here | {"reused": True}).judged(trial.rule)
    return HarborResult(record, result, trial.folder, _stored_trajectory(trial))


def _stored_trajectory(trial: Trial) -> Trajectory | None:
    paths = [
        step_folder(trial.folder, step.name) / "agent" / TRAJECTORY_FILE for step in trial.steps
    ]
    try:
        return Trajectory.joined([Trajectory.read(path) for path in paths if path.is_file()])
    except ConfigError:
        return None
