"""Everything that can go wrong without being a bug of ours, and what it does to a trial.

Where Harbor has a name for the same fault, that name is used, so that Harbor's tools class our
trials as they class their own. We ourselves go by an error's `effect`, never by its name.
"""

from enum import Enum


class Effect(str, Enum):
    """What an error does to its trial."""

    #: The agent's own failure: its work is still verified and scored.
    SCORED = "scored"
    #: Unscored. The agent may have caused it, so a second try could hide the agent's failure.
    FINAL = "final"
    #: Unscored, and run again by `--harbor-reuse`.
    UNSCORED = "unscored"
    #: Unscored, and attempted again by `--harbor-retries`.
    RETRIED = "retried"
    #: Unscored, and shown as a skip.
    SKIPPED = "skipped"
    #: Unscored, and the agent's other trials do not start.
    STOPS_AGENT = "stops-agent"
    #: Unscored, and the run ends, since no other trial could do better.
    STOPS_JOB = "stops-job"


class Phase(str, Enum):
    """The part of a trial in which an error happened, in the order in which they run."""

    #: The task, the agent and the provider are asked whether they can work together.
    CHECKS = "checks"
    #: The job is asked whether it may still start the trial.
    ADMISSION = "admission"
    ENVIRONMENT = "environment"
    AGENT_SETUP = "agent-setup"
    STEP_SETUP = "step-setup"
    AGENT = "agent"
    ARTIFACTS = "artifacts"
    VERIFIER = "verifier"


class HarborError(Exception):
    """The message names the cause and the fix, and is shown without a traceback."""

    effect = Effect.UNSCORED
    #: Only an error in the user's own code has one. It is stored, and not shown.
    traceback = ""

    @property
    def name(self) -> str:
        """The name under which the error is shown and stored."""
        return type(self).__name__


class TaskWarning(UserWarning):
    """A task runs, but probably not as its author meant."""


class AuditWarning(UserWarning):
    """A wrong answer or a cheat got past a task's verifier."""


class ConfigError(HarborError):
    """The run was asked for wrongly, or cannot start."""

    effect = Effect.STOPS_JOB


class TrialError(HarborError):
    """The trial is left unscored."""


class CannotRunError(TrialError):
    """The trial is sound but cannot run here."""

    effect = Effect.SKIPPED


class CancelledError(TrialError):
    """The run was interrupted."""


class RegradeError(TrialError):
    """A recorded trial lacks what today's verifier needs."""


# Caused by the agent.


class AgentError(HarborError):
    """The agent failed. What it did until then is still verified and scored."""

    effect = Effect.SCORED


class AgentTimeoutError(AgentError):
    """The agent was stopped at its timeout."""


class NonZeroAgentExitCodeError(AgentError):
    """The agent's program exited with an error."""


# Perhaps caused by the agent. Before an agent has run, these count as the task's.


class SuspectError(TrialError):
    """The agent may have caused this, so the trial gets no second try."""

    effect = Effect.FINAL


class ContainerDiedError(SuspectError):
    """The container stopped, or became unusable, while the trial needed it."""


class ExecTimeoutError(SuspectError):
    """A command outlasted its `timeout_sec` and was killed."""


class DownloadLimitError(SuspectError):
    """A container offered more than `limits` allows."""


class ArtifactLinkError(SuspectError):
    """A link in an artifact leads to data of the verifier's own image, perhaps to the answer."""


class StepSetupError(SuspectError):
    """A step's setup.sh failed."""


class VerifierTimeoutError(SuspectError):
    """The verifier outlasted its timeout."""


class RewardFileNotFoundError(SuspectError):
    """The verifier wrote no reward."""


class RewardFileEmptyError(SuspectError):
    """The verifier wrote an empty reward file."""


class VerifierOutputParseError(SuspectError):
    """The reward file holds no usable reward."""


class DamagedTaskError(SuspectError):
    """The trial missed, and a file that a checkout has damaged could be the cause."""


class DisputedError(SuspectError):
    """The verifier gave more in the agent's container than in a clean copy of it."""


# Caused by the task.


class TaskError(TrialError):
    """The task's files are wrong."""


class BuildError(TrialError):
    """An image could not be built or pulled."""


class CollectHookError(TrialError):
    """A collect hook failed, so the verifier would not get what the task meant it to."""


class VerifierInstallError(TrialError):
    """The verifier could not install what it needs, so its reward says nothing of the agent."""


# Caused from outside.


class OutsideError(TrialError):
    """Neither the task nor the agent is at fault, so another attempt may succeed."""

    effect = Effect.RETRIED


class EngineError(OutsideError):
    """The container engine refused a request or went away."""


class RegistryError(OutsideError):
    """An image's registry limited the rate, failed or could not be reached."""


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
