"""Records a job in Phoenix: a dataset of tasks, an experiment an agent, and a run a trial."""

from pathlib import Path
from typing import Any

import httpx
from phoenix.client import Client
from phoenix.client.resources.datasets import Dataset
from phoenix.client.resources.experiments.types import Experiment
from phoenix.client.utils.config import get_env_client_headers

from pytest_harbor.reports.figures import count
from pytest_harbor.reports.phoenix import otlp
from pytest_harbor.reports.phoenix.spans import Trace, ended, instruction
from pytest_harbor.results.folder import Folder, StoredJob
from pytest_harbor.results.summary import Summary, TrialRecord


def connect(url: str) -> httpx.Client:
    """Open a client with `PHOENIX_API_KEY`, which is read as Phoenix's own client reads it."""
    http = httpx.Client(base_url=url, headers=get_env_client_headers(), timeout=otlp.TIMEOUT)
    try:
        answer = http.get("v1/datasets", params={"limit": 1}, timeout=10).raise_for_status()
        if "json" not in answer.headers.get("content-type", ""):
            raise ValueError("this is not Phoenix's API. Give the server's address, with no page.")
    except BaseException:
        http.close()
        raise
    return http


class Export:
    """Looks for each thing before it makes it, so a second export only fills in what is missing."""

    def __init__(self, http: httpx.Client, summary: Summary, job: Path) -> None:
        self._http = http
        self._client = Client(http_client=http)
        self._summary = summary
        self._job = StoredJob(Folder(job))
        self._damage: list[str] = []

    def run(self, dataset_name: str, address: str) -> list[str]:
        trials = ended(self._summary)
        if not trials:
            return ["Phoenix: the job has no trial that ran"]
        dataset = self._find_dataset(dataset_name)
        experiments = self._find_experiments(dataset) if dataset else {}
        if dataset is None or not experiments:  # Else an old job would undo newer versions.
            dataset = self._update_dataset(dataset_name, dataset)
        for agent in dict.fromkeys(trial.agent for trial in trials):
            experiment = experiments.get(agent) or self._new_experiment(dataset, agent)
            self._record(experiment, [trial for trial in trials if trial.agent == agent])
        link = f"{address.rstrip('/')}/datasets/{dataset.id}/experiments"
        return [*self._damage, f"Phoenix: {count(len(trials), 'trial')} at {link}"]

    def _find_dataset(self, name: str) -> Dataset | None:
        found = self._http.get("v1/datasets", params={"name": name}).raise_for_status().json()
        if not found["data"]:
            return None
        return self._client.datasets.get_dataset(dataset=found["data"][0]["id"])

    def _update_dataset(self, name: str, dataset: Dataset | None) -> Dataset:
        """Add and change examples but remove none, since a run may hold only some tasks."""
        stored = {example["id"]: example for example in dataset.examples} if dataset else {}
        changed = [each for each in self._examples() if _needs_update(each, stored.get(each["id"]))]
        if dataset and not changed:
            return dataset
        return self._client.datasets.add_examples_to_dataset(
            dataset={"name": name}, examples=changed
        )

    def _examples(self) -> list[dict[str, Any]]:
        instructions: dict[str, str] = {}
        digests: dict[str, str | None] = {}
        for trial in self._summary.trials:
            digests[trial.task] = digests.get(trial.task) or trial.task_digest
            if not instructions.get(trial.task):
                instructions[trial.task] = instruction(self._job.trial(str(trial.folder)))
        return [
            {
                "id": task,
                "input": {"task_name": task, "instruction": text},
                "output": {},
                "metadata": {"task_digest": digests[task]},
            }
            for task, text in instructions.items()
        ]

    def _find_experiments(self, dataset: Dataset) -> dict[str, Experiment]:
        return {
            experiment["metadata"]["agent"]: experiment
            for experiment in self._client.experiments.list(dataset_id=dataset.id)
            if experiment["metadata"].get("pytest_harbor_job_id") == self._summary.job_id
        }

    def _new_experiment(self, dataset: Dataset, agent: str) -> Experiment:
        summary = self._summary
        return self._client.experiments.create(
            dataset_id=dataset.id,
            dataset_version_id=dataset.version_id,
            experiment_name=" · ".join([summary.job_name, *agent.split("@", 1)]),
            experiment_metadata={"pytest_harbor_job_id": summary.job_id, "agent": agent},
            repetitions=max(trial.number for trial in summary.trials if trial.agent == agent),
        )

    def _record(self, experiment: Experiment, trials: list[TrialRecord]) -> None:
        api, project = self._client.experiments, str(experiment["project_name"])
        dataset = self._client.datasets.get_dataset(
            dataset=experiment["dataset_id"], version_id=experiment["dataset_version_id"]
        )
        examples = {example["id"]: example["node_id"] for example in dataset.examples}
        runs = {
            (run["dataset_example_id"], run["repetition_number"]): run
            for run in api._get_all_experiment_runs(experiment_id=experiment["id"])
        }
        for trial in trials:
            trace = Trace(self._summary, self._job, trial, project)
            otlp.send(self._http, otlp.TRACES_PATH, trace, project)
            self._damage += trace.stored.damage
            run = runs.get((examples[trial.task], trial.number)) or api.log_run(
                experiment_id=experiment["id"],
                dataset_example_id=examples[trial.task],
                repetition_number=trial.number,
                output=trace.output,
                start_time=trace.start,
                end_time=trace.end,
                trace_id=trace.id,
                error=trace.failure,
            )
            for name, score in _evaluations(trial).items():
                api.log_evaluation(experiment_run_id=run["id"], name=name, score=score)


def _needs_update(example: dict[str, Any], stored: Any) -> bool:
    """Tell whether an example adds anything. A trial that broke early knows less of its task."""
    if stored is None:
        return True
    if example["metadata"]["task_digest"] not in (None, stored["metadata"].get("task_digest")):
        return True
    return bool(example["input"]["instruction"] and not stored["input"].get("instruction"))


def _evaluations(trial: TrialRecord) -> dict[str, float]:
    """List a trial's numbers. An unscored one has no reward, as a 0 would lower the averages."""
    if trial.score is None:
        return trial.numbers | {"infra_ok": 0.0}
    ours = {"reward": trial.score, "passed": float(trial.passed), "infra_ok": 1.0}
    return trial.numbers | trial.rewards | ours
