"""Harbor itself runs what `pytest-harbor expand` writes."""

import json

from families import FAMILY, OWN_IMAGE, ROWS, STEPS, jsonl
from pytest_harbor.results.sources import load_summary


def test_harbor_runs_expanded_rows_with_our_digests(project):
    rows = {"rows.jsonl": jsonl([ROWS[0], ROWS[1] | {"answer": "other"}])}
    for name, family in {"words": FAMILY, "own": OWN_IMAGE, "steps": STEPS}.items():
        project.task(name, family | rows)
        assert project.cli("expand", f"tasks/{name}", f"plain/{name}").ret == 0
    datasets = [{"path": str(path)} for path in (project.path / "plain").iterdir()]
    project.write("job.json", json.dumps({"datasets": datasets, "agents": [{"name": "oracle"}]}))
    command = ["harbor", "run", "-c", "job.json", "--jobs-dir=theirs", "--job-name=main", "-q"]
    assert project.pytester.run(*command, timeout=600).ret == 0

    project.run("tasks").assert_outcomes(passed=3, failed=3)
    theirs, ours = (
        sorted((trial.task_digest, trial.status) for trial in load_summary(job).trials)
        for job in (project.path / "theirs" / "main", project.job)
    )
    assert theirs == ours
