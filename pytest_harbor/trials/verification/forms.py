"""From a step that the agent has finished to its rewards."""

import hashlib
import json
from functools import partial

from pytest_harbor.environments.base import VERIFIER_LOGS, Environment, Provider
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.errors import (
    BuildError,
    RewardFileEmptyError,
    RewardFileNotFoundError,
    TaskError,
    VerifierDisturbedError,
    VerifierOutputParseError,
)
from pytest_harbor.results.rewards import REWARD_FILES, parse_rewards
from pytest_harbor.tasks.step import Step
from pytest_harbor.text import printable
from pytest_harbor.trials.trial import Trial
from pytest_harbor.trials.verification.guarded import run_guarded
from pytest_harbor.trials.verification.leftovers import Leftovers
from pytest_harbor.trials.verification.once import once
from pytest_harbor.trials.verification.verifier import (
    SCRIPT,
    RewardFile,
    Verifier,
    VerifierRun,
    bundled_script,
)

# A shorter key is a metric's name, even if a host variable happens to hold the same word.
_SHORTEST_SECRET_KEY = 20


def check_verifiers(trial: Trial, provider: Provider) -> None:
    """Raise before the agent is paid for, if a separate verifier could not run."""
    for spec in trial.verifier_specs if trial.verify else ():
        provider.create(spec).stop()  # The provider may refuse it.
        if spec.bundles_tests:
            key = hashlib.sha256(repr((spec.folder, spec.table.docker_image)).encode()).hexdigest()
            file = trial.folder.parent / f".verifier-{key[:16]}.json"
            if fault := json.loads(once(file, partial(_try_image, provider, spec))):
                raise (BuildError if fault["in_build"] else TaskError)(fault["message"])


def _try_image(provider: Provider, spec: EnvironmentSpec) -> str:
    """Return, as JSON, what is wrong with a verifier's own image."""
    environment = provider.create(spec)
    try:
        environment.start()
        bundled_script(environment)
    except (BuildError, TaskError) as error:
        fault = {"in_build": isinstance(error, BuildError), "message": printable(str(error))}
        return json.dumps(fault)
    finally:
        environment.stop()
    return "null"


def verify(trial: Trial, step: Step, environment: Environment) -> dict[str, float]:
    verifier = Verifier(trial, step, environment)
    environment.use_policy(step.verifier.network)  # Before a leftover could send the tests out.
    run = _run(verifier)
    environment.check_network()
    try:
        rewards = _rewards(verifier, run.reward)
    except (RewardFileNotFoundError, RewardFileEmptyError, VerifierOutputParseError) as error:
        verifier.check_installs()
        ending = f"{SCRIPT} exited with code {run.exit_code}. {verifier.output}"
        raise type(error)(f"{error}; {ending}") from None
    if (trial.rule.score(rewards) or 0) < trial.rule.threshold:
        verifier.check_installs()
    if run.paused and (trial.rule.score(rewards) or 0) < trial.rule.threshold:
        raise VerifierDisturbedError(
            f"the trial missed while {run.paused} was paused, since its code names a reward file or"
            " reads /tests. If it is honest, remove that mention or use a separate verifier."
        )
    return rewards


def _run(verifier: Verifier) -> VerifierRun:
    step = verifier.step
    is_shared = step.verifier.separate is None
    if is_shared and (leftovers := Leftovers.find(verifier.environment, step.agent_user)):
        return run_guarded(verifier, leftovers)
    if step.verifier.uploads_tests:
        verifier.stage(verifier.tests())
    else:
        verifier.stage_bundled()
    run = verifier.run()
    verifier.take_logs()
    return run


def _rewards(verifier: Verifier, file: RewardFile | None) -> dict[str, float]:
    if file is None:
        names = " nor ".join(REWARD_FILES)
        raise RewardFileNotFoundError(f"the verifier wrote neither {names} in {VERIFIER_LOGS}")
    if file.content is None:
        raise VerifierOutputParseError(f"{file.name} must be a plain file, not a link")
    secrets = verifier.environment.secrets
    rewards = {}
    for number, (key, value) in enumerate(parse_rewards(file.name, file.content).items()):
        hides = len(key) >= _SHORTEST_SECRET_KEY and secrets.mask(key) != key
        rewards[f"{secrets.mask(key)}-{number}" if hides else key] = value
    if secrets.mask_bytes(file.content) != file.content:  # Our copy must not show another reward.
        copy = verifier.logs / file.name
        copy.unlink(missing_ok=True)
        copy.write_text(json.dumps(rewards if copy.suffix == ".json" else rewards["reward"]) + "\n")
    return rewards
