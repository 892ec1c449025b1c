"""A step's verifier in its container: its files, its script and its reward file."""

import shlex
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_harbor import limits
from pytest_harbor.environments.base import TESTS, VERIFIER_LOGS, Environment
from pytest_harbor.environments.deadline import within
from pytest_harbor.environments.packing import Archive
from pytest_harbor.errors import (
    ContainerDiedError,
    EngineError,
    TaskError,
    VerifierInstallError,
    VerifierTimeoutError,
)
from pytest_harbor.results.rewards import REWARD_FILES
from pytest_harbor.tasks.scripts import repair
from pytest_harbor.tasks.step import Step
from pytest_harbor.text import file_tail
from pytest_harbor.trials.trial import Trial
from pytest_harbor.trials.verification.installs import Installs

OUTPUT_FILE = "test-stdout.txt"
SCRIPT = f"{TESTS}/test.sh"

_PROBE_TIMEOUT_SEC = 60


@dataclass(frozen=True)
class RewardFile:
    name: str
    owner: int
    #: None if it is a link, a folder or a pipe.
    content: bytes | None


@dataclass(frozen=True)
class VerifierRun:
    exit_code: int
    reward: RewardFile | None
    #: Names the agent's processes that were paused meanwhile.
    paused: str = ""


@dataclass(frozen=True)
class Verifier:
    trial: Trial
    step: Step
    environment: Environment

    @property
    def logs(self) -> Path:
        return self.trial.step_folder(self.step) / "verifier"

    @property
    def output(self) -> str:
        return f"Its output ends:\n{file_tail(self.logs / OUTPUT_FILE)}"

    @cached_property
    def test_files(self) -> dict[str, Path]:
        return self.trial.task.files_in(*self.step.verifier.tests)

    def tests(self) -> Archive:
        archive = Archive()
        archive.add_scripts(TESTS, self.test_files.items(), "test.sh")
        return archive

    def stage(self, tests: Archive, *, sticky: bool = False) -> None:
        """Replace /tests and /logs/verifier, whatever was put or linked there.

        With `sticky`, one user cannot replace another's reward file.
        """
        fresh = {VERIFIER_LOGS: 0o1777 if sticky else 0o777, TESTS: 0o755}
        try:
            self.environment.replace_dirs(fresh)
        except (EngineError, ContainerDiedError):  # The agent may have made /logs a file.
            self.environment.replace_dirs({"/logs": 0o755} | fresh)
        self.environment.upload(tests)

    def stage_bundled(self) -> None:
        """For an image that holds its own tests."""
        self.environment.replace_dirs({VERIFIER_LOGS: 0o777})
        mode, content = bundled_script(self.environment)
        if len(content) < limits.SCRIPT_BYTES and repair(content) != content:
            self.trial.log(f"repaired the line endings or byte order mark of the image's {SCRIPT}")
            self.environment.replace_file(SCRIPT, repair(content), 0o755)
        elif mode & 0o555 != 0o555:
            self.environment.exec_as_root(f"chmod a+rx {SCRIPT}")

    def check_installs(self) -> None:
        """Raise if the run that has just missed never got as far as its tests."""
        scripts = (path for name, path in self.test_files.items() if name.endswith(".sh"))
        installs = Installs("\n".join(map(_start_of, scripts)))
        if not installs.packages:
            return
        logs = sorted(path for path in self.logs.iterdir() if path.suffix in (".txt", ".log"))
        if evidence := installs.failure("\n".join(map(_start_of, logs)), self._succeeds):
            raise VerifierInstallError(
                f"the verifier's own install failed, so it never tested the work: {evidence}."
                f" Install what {SCRIPT} needs in the image, or give it the network. {self.output}"
            )

    def _succeeds(self, command: str) -> bool:
        done = self.environment.exec_own(command, self.step.verifier.user, _PROBE_TIMEOUT_SEC)
        return done.return_code == 0

    def run(self) -> VerifierRun:
        limit = self.trial.host.settings.scaled(self.step.verifier.timeout_sec)
        late = VerifierTimeoutError(f"the verifier was stopped at its timeout of {limit:g} s")
        try:
            # Not `timeout_sec`, which would leave its mark on the verifier's processes.
            exit_code = within(limit, self._run_script, late)
        except VerifierTimeoutError:
            self.take_logs()
            raise VerifierTimeoutError(f"{late}. {self.output}") from None
        found = filter(None, map(self.read_reward_file, REWARD_FILES))
        return VerifierRun(exit_code, next(found, None))

    def _run_script(self) -> int:
        environment, settings = self.environment, self.step.verifier
        env = self.trial.host.variables.expand(settings.env, self.trial.task.config_file)
        command = f"({SCRIPT}) > {VERIFIER_LOGS}/{OUTPUT_FILE} 2>&1"
        try:
            return environment.exec(command, env=env, user=settings.user).return_code
        except ContainerDiedError:  # It did not start, as when the agent removed the workdir.
            environment.exec_as_root(f"mkdir -p {shlex.quote(environment.workdir)}")
            return environment.exec(command, env=env, user=settings.user).return_code

    def read_reward_file(self, name: str) -> RewardFile | None:
        """From the container and not from our copy, in which masking may have changed it."""
        try:
            with self.environment.open_file(f"{VERIFIER_LOGS}/{name}") as (header, file):
                content = file.read(limits.REWARD_BYTES + 1) if file else None
                return RewardFile(name, header.uid, content)
        except FileNotFoundError:
            return None

    def take_logs(self) -> None:
        self.trial.take_logs(self.environment, VERIFIER_LOGS, self.logs)


def bundled_script(environment: Environment) -> tuple[int, bytes]:
    """Return the mode and content of the test.sh in a verifier's own image."""
    try:
        with environment.open_file(SCRIPT) as (header, content):
            return header.mode, content.read(limits.SCRIPT_BYTES) if content else b""
    except FileNotFoundError:
        raise TaskError(
            f"the verifier's own image has no {SCRIPT}, and nothing is uploaded to such an"
            f" image. Add `COPY . {TESTS}` to the Dockerfile that builds it."
        ) from None


def _start_of(path: Path) -> str:
    if not path.is_file():
        return ""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(limits.MIB)
