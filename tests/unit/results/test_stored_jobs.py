"""Jobs as each format version wrote them. Never edit these: add a folder for a new version."""

import json
import shutil
from pathlib import Path

import pytest

from pytest_harbor.results.folder import Folder, StoredJob
from pytest_harbor.results.merging import merge
from pytest_harbor.results.sources import load_summary

JOBS = sorted((Path(__file__).parents[2] / "support" / "stored_jobs").iterdir())


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.name)
@pytest.mark.parametrize("finished", [True, False], ids=["finished", "killed"])
def test_every_stored_fact_is_read(job, finished, tmp_path):
    stored = json.loads((job / "summary.json").read_text("utf-8"))
    copy = shutil.copytree(job, tmp_path / "job")
    if not finished:
        (copy / "summary.json").unlink()
        stored["finished_at"] = None

    read = load_summary(copy).model_dump(mode="json")

    for was, now in zip(stored.pop("trials"), read["trials"], strict=True):
        assert was.items() <= now.items()
    assert stored.pop("rule").items() <= read["rule"].items()
    assert stored.items() <= read.items()


@pytest.mark.parametrize("job", JOBS, ids=lambda job: job.name)
def test_a_stored_trial_and_its_reused_copy_count_once(job):
    stored = load_summary(job)
    copies = [trial.model_copy(update={"reused": True}) for trial in stored.trials]
    later = stored.model_copy(update={"job_id": "later", "trials": copies})

    assert len(merge([stored, later]).trials) == len(stored.trials)


def test_the_verdicts_that_a_job_kept_only_in_its_report_are_read():
    (job,) = (job for job in JOBS if job.name == "version-1-gated")

    stored = StoredJob(Folder(job)).verdicts()

    assert [(each.gate, each.verdict) for each in stored.gates] == [
        ("delta(mean)>=0", "failed"),
        ("mean>=0", "passed"),
    ]
    assert stored.gates[1].explanation == ["nop: mean is 0.00, which meets >= 0."]
    assert stored.comparisons[0].parts[0].rows[0] == ["mean", "1.00", "0.00", "-1.00"]
