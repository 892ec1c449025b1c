"""Runs a step's verifier and reads its reward."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_harbor import limits
from pytest_harbor.environments.base import TESTS, VERIFIER_LOGS, Environment
from pytest_harbor.environments.deadline import within
from pytest_harbor.environments.packing import Parcel
from pytest_harbor.errors import (
    ContainerDiedError,
    EngineError,
    RewardFileEmptyError,
    RewardFileNotFoundError,
    TaskError,
    VerifierOutputParseError,
    VerifierTimeoutError,
)
from pytest_harbor.results.rewards import REWARD_FILES, parse_rewards
from pytest_harbor.tasks import files
from pytest_harbor.tasks.step import Step
from pytest_harbor.text import file_tail
from pytest_harbor.trials.agent_phase import take_logs
from pytest_harbor.trials.leftovers import Leftovers
from pytest_harbor.trials.trial import Trial

OUTPUT_FILE = "test-stdout.txt"

_SCRIPT = f"{TESTS}/test.sh"


@dataclass(frozen=True)
class _RewardFile:
    name: str
    owner: int
    #: None if it is a link, a folder or a pipe.
    content: bytes | None


class Verification:
    def __init__(self, trial: Trial, step: Step, environment: Environment) -> None:
        self._trial = trial
        self._step = step
        self._verifier = step.verifier
        self._environment = environment
        self._logs: Path = trial.step_folder(step) / "verifier"

    def run(self) -> dict[str, float]:
        shared = self._verifier.separate is None
        leftovers = Leftovers.find(self._environment, self._step.agent_user) if shared else None
        self._stage(leftovers)
        try:
            with self._environment.network(self._verifier.network):
                exit_code = self._run_script()
                reward = self._read_reward()
        except VerifierTimeoutError as error:
            self._take_logs()
            raise VerifierTimeoutError(f"{error}{self._output()}") from None
        self._take_logs()
        if leftovers:
            owner = reward.owner if reward else None
            leftovers.cross_check(self._tests(), owner, self._verifier.user)
        try:
            return self._parse(reward)
        except (RewardFileNotFoundError, RewardFileEmptyError, VerifierOutputParseError) as error:
            ending = f"; {_SCRIPT} exited with code {exit_code}{self._output()}"
            raise type(error)(f"{error}{ending}") from None

    def _stage(self, leftovers: Leftovers | None) -> None:
        """Replace /tests and /logs/verifier, whatever was put or linked there."""
        environment = self._environment
        if not self._verifier.uploads_tests:
            environment.replace_dirs({VERIFIER_LOGS: 0o777})
            self._make_bundled_script_runnable()
            return
        fresh = {VERIFIER_LOGS: 0o777, TESTS: 0o755}
        try:
            environment.replace_dirs(fresh)
        except (EngineError, ContainerDiedError):
            if leftovers:  # A folder that someone keeps filling cannot be removed.
                leftovers.rehearse(None)
            environment.replace_dirs({"/logs": 0o755} | fresh)  # The agent made it no folder.
        environment.deliver(self._tests())
        if leftovers:
            leftovers.rehearse(self._tests())

    def _tests(self) -> Parcel:
        content: dict[str, Path] = {}
        for folder in self._verifier.tests:
            content.update(files.uploadable(folder, self._trial.task.path))
        parcel = Parcel()
        parcel.add_scripts(TESTS, content.items(), "test.sh")
        return parcel

    def _make_bundled_script_runnable(self) -> None:
        try:
            with self._environment.open_file(_SCRIPT) as (header, _):
                runnable = header.mode & 0o555 == 0o555
        except FileNotFoundError:
            raise TaskError(
                f"the verifier's own image has no {_SCRIPT}, and nothing is uploaded to such an"
                f" image. Add `COPY . {TESTS}` to the Dockerfile that builds it."
            ) from None
        if not runnable:
            self._environment.exec_as_root(f"chmod a+rx {_SCRIPT}")

    def _run_script(self) -> int:
        host, verifier = self._trial.host, self._verifier
        env = host.variables.expand(verifier.env, self._trial.task.config_file)
        command = f"({_SCRIPT}) > {VERIFIER_LOGS}/{OUTPUT_FILE} 2>&1"
        limit = host.settings.scaled(verifier.timeout_sec)
        late = VerifierTimeoutError(f"the verifier was stopped at its timeout of {limit:g} s")
        # Not `timeout_sec`, which would leave its mark on the verifier's processes.
        return within(
            limit, lambda: self._environment.exec(command, env=env, user=verifier.user), late
        ).return_code

    def _read_reward(self) -> _RewardFile | None:
        """From the container and not from our copy, in which masking may have changed it."""
        for name in REWARD_FILES:
            path = f"{VERIFIER_LOGS}/{name}"
            with suppress(FileNotFoundError), self._environment.open_file(path) as (header, file):
                content = file.read(limits.REWARD_BYTES + 1) if file else None
                return _RewardFile(name, header.uid, content)
        return None

    def _parse(self, reward: _RewardFile | None) -> dict[str, float]:
        if reward is None:
            names = " nor ".join(REWARD_FILES)
            raise RewardFileNotFoundError(f"the verifier wrote neither {names} in {VERIFIER_LOGS}")
        if reward.content is None:
            raise VerifierOutputParseError(f"{reward.name} must be a plain file, not a link")
        mask = self._environment.secrets.mask
        rewards = parse_rewards(reward.name, reward.content)
        if all(mask(key) == key for key in rewards):
            copy = self._logs / reward.name
            copy.unlink(missing_ok=True)
            copy.write_bytes(reward.content)
        return {mask(key): value for key, value in rewards.items()}

    def _take_logs(self) -> None:
        take_logs(self._trial, self._environment, VERIFIER_LOGS, self._logs)

    def _output(self) -> str:
        return f". Its output ends:\n{file_tail(self._logs / OUTPUT_FILE)}"
