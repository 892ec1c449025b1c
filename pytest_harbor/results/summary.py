"""A job's trials, one small record each. This is `summary.json`, and all that scoring reads."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import Field

from pytest_harbor.errors import Effect, Phase, RewardTamperedError
from pytest_harbor.results.model import Stored, write_atomically

Status = Literal["passed", "failed", "error", "skipped", "unrun"]

#: The built-in keys of `TrialRecord.numbers`. None of them can be negative.
USAGE_KEYS = ("cost", "tokens", "tool_calls", "turns", "seconds")


class PassRule(Stored):
    """What counts as a pass."""

    threshold: float = 1.0
    reward_key: str | None = None
    #: The range of scores that the run declares.
    score_range: tuple[float, float] | None = None

    def score(self, rewards: dict[str, float]) -> float | None:
        if self.reward_key is not None:
            return rewards.get(self.reward_key)
        return rewards.get("reward", min(rewards.values(), default=None))


class TrialRecord(Stored):
    """One planned trial, and what became of it."""

    task: str
    #: The agent as it was named for the run, such as `codex@openai/gpt-5` or a variant.
    agent: str
    number: int
    status: Status = "unrun"
    #: None unless the status is passed or failed.
    score: float | None = None
    #: Steps that were never reached count as 0 here.
    rewards: dict[str, float] = Field(default_factory=dict)
    all_steps_ran: bool = True
    #: `USAGE_KEYS` and the metrics hook's numbers. A missing key is unknown, not 0.
    numbers: dict[str, float] = Field(default_factory=dict)
    #: The class name and first line of the error, which a scored trial can have too.
    error: str | None = None
    reason: str | None = None
    #: What the error did to the trial, and when it happened.
    effect: Effect | None = None
    phase: Phase | None = None
    #: The range of scores that the task declares.
    score_range: tuple[float, float] | None = None
    #: Seconds from start to result.
    duration: float | None = None
    task_digest: str | None = None
    #: The trial's folder in its job.
    folder: str | None = None
    node_id: str | None = None
    #: The `id` of the result in which the agent did this work. Reuse and regrades keep it.
    run_id: str | None = None
    #: How the verifier ran, such as `shared` or `separate`. None if it did not.
    verification: str | None = None
    attempts: int = 1
    reused: bool = False
    #: Why `--harbor-reuse` ran the trial again.
    rerun_because: str | None = None

    @property
    def file(self) -> str:
        """The node id's file, from the rootdir: for a collected trial, its `task.toml`."""
        return str(self.node_id).partition("::")[0]

    @property
    def scored(self) -> bool:
        return self.score is not None

    @property
    def passed(self) -> bool:
        return self.status == "passed"

    def judged(self, rule: PassRule) -> "TrialRecord":
        """This trial with the score and status that `rule` gives its rewards."""
        if not self.rewards:
            return self
        if self.error == RewardTamperedError.__name__:
            return self.model_copy(update={"score": 0.0, "status": "failed"})
        score = rule.score(self.rewards)
        if score is None:
            keys = ", ".join(self.rewards)
            reason = f"--harbor-reward-key is {rule.reward_key!r}, but the rewards are: {keys}"
            return self.model_copy(update={"score": None, "status": "error", "reason": reason})
        passed = score >= rule.threshold and self.all_steps_ran
        return self.model_copy(update={"score": score, "status": "passed" if passed else "failed"})


class Summary(Stored):
    """Every planned trial of a job. `plan.json` is the summary before anything has run."""

    version: Literal[1] = 1
    job_name: str
    job_id: str
    started_at: datetime
    finished_at: datetime | None = None
    rule: PassRule = Field(default_factory=PassRule)
    #: `--harbor-cpus` and the like, where given.
    overrides: dict[str, float] = Field(default_factory=dict)
    #: Left out whole by `-k`, `-m` or `--harbor-limit`.
    dropped_tasks: list[str] = Field(default_factory=list)
    #: Tasks that pytest was told not to collect, as by `--ignore`, by their paths.
    ignored_tasks: list[str] = Field(default_factory=list)
    dropped_agents: list[str] = Field(default_factory=list)
    #: `--lf` or `--sw` chose the trials by their earlier outcome, so they are no fair sample.
    biased: bool = False
    trials: list[TrialRecord]
    #: The trials of users' own tests, which stay out of tables, gates and baselines.
    test_trials: list[TrialRecord] = Field(default_factory=list)

    def judged(self, rule: PassRule) -> "Summary":
        if rule == self.rule:
            return self
        trials = [trial.judged(rule) for trial in self.trials]
        return self.model_copy(update={"rule": rule, "trials": trials})

    def named_like(self, other: "Summary") -> "Summary":
        """With the name that `other` gives a task in the same place, if neither has both names.

        A task loses its name to a mistake in its task.toml, or to a new task of the same name.
        """
        ours, theirs = ({trial.task for trial in each.trials} for each in (self, other))
        by_file = {t.file: t.task for t in other.trials if t.node_id and t.task not in ours}
        trials = [
            trial.model_copy(update={"task": by_file[trial.file]})
            if trial.task not in theirs and trial.file in by_file
            else trial
            for trial in self.trials
        ]
        return self.model_copy(update={"trials": trials})

    def write(self, path: Path) -> None:
        """One line a trial, so that a committed baseline stays small and its diffs readable."""
        lists = {"trials": self.trials, "test_trials": self.test_trials}
        parts = [self.model_dump_json(exclude=set(lists)).removesuffix("}")]
        for key, trials in lists.items():
            lines = ",".join("\n" + each.model_dump_json(exclude_defaults=True) for each in trials)
            parts.append(f'"{key}":[{lines}\n]')
        write_atomically(path, ",\n".join(parts) + "}")
