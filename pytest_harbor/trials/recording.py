"""Opens a trial's folder, and closes it with the result."""

from contextlib import suppress

from pytest_harbor.errors import TaskError, TrialError
from pytest_harbor.results import harbor_files
from pytest_harbor.results.outcome import deciding_error, is_voided, record_of, total
from pytest_harbor.results.summary import TrialRecord
from pytest_harbor.results.trial import Extension, TrialResult, Usage, now
from pytest_harbor.trials.faults import classify, describe
from pytest_harbor.trials.trial import Trial

#: Earlier attempts keep their files here, each in a numbered folder.
ATTEMPTS = "attempts"


def new_result(trial: Trial) -> TrialResult:
    planned, agent = trial.planned, trial.agent
    digest = None
    with suppress(TaskError, OSError):  # The attempt will report a broken task.
        digest = trial.task.digest
    planned.task_digest = digest
    return TrialResult(
        task_name=planned.task,
        trial_name=trial.folder.name,
        trial_uri=trial.folder.as_uri(),
        task_id={"path": str(trial.task.path)},
        task_checksum=(digest or "").removeprefix("sha256:"),
        source=harbor_files.source_of(planned),
        config=harbor_files.trial_config(
            trial.folder,
            planned,
            trial.task.path,
            agent.model,
            trial.host.settings,
            trial.host.job_id,
        ),
        agent_info=harbor_files.agent_info(agent.name, agent.model),
        started_at=now(),
    )


def open_folder(trial: Trial, result: TrialResult) -> None:
    trial.folder.mkdir(exist_ok=True)
    harbor_files.write_trial_inputs(trial.folder, trial.planned, result.config)


def judge(trial: Trial, result: TrialResult) -> TrialRecord:
    result.finished_at = now()
    if result.step_results:
        spent = [(step.agent_result or Usage()).model_dump() for step in result.step_results]
        sums = {key: total(each[key] for each in spent) for key in spent[0]}
        result.agent_result = Usage.model_validate(sums)
    strategy = trial.task.config.multi_step_reward_strategy
    record = record_of(
        result, trial.planned, trial.rule, planned_steps=len(trial.steps), strategy=strategy
    )
    if not trial.verify and not is_voided(result):
        record.status = "skipped"
    return record


def close(trial: Trial, result: TrialResult, record: TrialRecord, fingerprint: str | None) -> None:
    """Write the result. If that fails, `record` becomes an error: its evidence is gone."""
    result.pytest_harbor = Extension(record=record, fingerprint=fingerprint)
    try:
        if error := deciding_error(result):
            text = error.exception_traceback or f"{error.exception_type}: {error.exception_message}"
            (trial.folder / "exception.txt").write_text(text + "\n", encoding="utf-8")
        result.write(trial.folder / "result.json")
    except OSError as failure:
        result.exception_info = error = describe(classify(failure), trial.host.variables.secrets)
        record.status, record.score, record.rewards = "error", None, {}
        record.error, record.reason = error.exception_type, error.exception_message
    ending = " ".join(map(str, filter(None, [record.error, record.reused and "reused"])))
    trial.job.log(f"end {record.folder} {record.status} score={record.score} {ending}".rstrip())


def record_loss(trial: Trial, error: TrialError) -> TrialRecord:
    """Close a trial whose own process cannot."""
    result = new_result(trial)
    result.exception_info = describe(error, trial.host.variables.secrets)
    record = judge(trial, result)
    record.attempts, record.duration = attempts_made(trial) or 1, None
    with suppress(OSError):
        open_folder(trial, result)
    close(trial, result, record, None)
    return record


def attempts_made(trial: Trial) -> int:
    """Counted on disk, since an earlier attempt's worker may have died."""
    if not trial.folder.exists():
        return 0
    return 1 + len(list(trial.folder.glob(f"{ATTEMPTS}/*")))
