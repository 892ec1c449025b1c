"""Everything that can go wrong without being a bug of ours.

A trial records its error by class name. Where Harbor has a name for the same fault, that name
is used, so that Harbor's tools class our trials as they class their own.
"""


class HarborError(Exception):
    """The message names the cause and the fix, and is shown without a traceback."""


class TaskWarning(UserWarning):
    """A task runs, but probably not as its author meant."""


class AuditWarning(UserWarning):
    """A wrong answer or a cheat got past a task's verifier."""


class ConfigError(HarborError):
    """The run was asked for wrongly, or cannot start."""


class TrialError(HarborError):
    """Leaves a trial unscored."""


class TaskError(TrialError):
    """The task's files are wrong."""


class CannotRunError(TrialError):
    """The trial is sound but cannot run here, so it is skipped."""


class BuildError(TrialError):
    """An image could not be built or pulled."""


class ContainerDiedError(TrialError):
    """The container stopped, or became unusable, while the trial needed it."""


class ExecTimeoutError(TrialError):
    """A command outlasted its `timeout_sec` and was killed."""


class DownloadLimitError(TrialError):
    """A container offered more than `limits` allows."""


class StepSetupError(TrialError):
    """A step's setup.sh failed."""


class VerifierTimeoutError(TrialError):
    """The verifier outlasted its timeout."""


class VerifierDisturbedError(TrialError):
    """A miss that may be our doing, since a process of the agent's was paused."""


class RewardFileNotFoundError(TrialError):
    """The verifier wrote no reward."""


class RewardFileEmptyError(TrialError):
    """The verifier wrote an empty reward file."""


class VerifierOutputParseError(TrialError):
    """The reward file holds no usable reward."""


class RegradeError(TrialError):
    """A recorded trial lacks what today's verifier needs."""


class CancelledError(TrialError):
    """The run was interrupted."""


class OutsideError(TrialError):
    """A fault of neither task nor agent. Only these are retried."""


class EngineError(OutsideError):
    """The container engine refused a request or went away."""


class StorageError(OutsideError):
    """The host could not store the trial's files."""


class EnvironmentStartTimeoutError(OutsideError):
    """The environment did not start in time."""


class HealthcheckError(OutsideError):
    """The environment never became healthy."""


class AgentSetupTimeoutError(OutsideError):
    """The agent's set-up did not end in time."""


class WorkerCrashError(OutsideError):
    """The xdist worker died during the trial."""


class AgentError(HarborError):
    """The agent's own failure. What it did until then is still verified and scored."""


class AgentTimeoutError(AgentError):
    """The agent was stopped at its timeout."""


class NonZeroAgentExitCodeError(AgentError):
    """The agent's program exited with an error."""


class RewardTamperedError(HarborError):
    """A process left by the agent interfered with the verifier. The trial scores 0."""
