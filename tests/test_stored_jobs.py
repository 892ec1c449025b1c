"""Jobs as each format version wrote them. Never edit these: add a folder for a new version."""

import json
import shutil
from pathlib import Path

import pytest

from pytest_harbor.results.sources import load_summary

JOBS = sorted(Path(__file__).with_name("stored_jobs").iterdir())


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
    assert stored.items() <= read.items()
