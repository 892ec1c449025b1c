"""A job that Harbor really ran, as a baseline."""

import json
import shutil

from cases import TOML
from pytest_harbor.results.sources import load_summary


def test_harbors_job_is_a_baseline(project, monkeypatch):
    monkeypatch.setenv("HARBOR_TELEMETRY", "0")
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    project.task(files={TOML: '[task]\nname = "org/greeting"\n'})
    config = {"tasks": [{"path": "tasks/hello"}], "agents": [{"name": "oracle"}, {"name": "nop"}]}
    project.write("job.json", json.dumps(config))
    command = ["harbor", "run", "-c", "job.json", "--jobs-dir=theirs", "--job-name=main", "-q"]
    assert project.pytester.run(*command, timeout=300).ret == 0
    theirs = project.path / "theirs" / "main"

    gate = "--harbor-gate=each delta(mean)==0"
    result = project.run("tasks", "--harbor-agent=nop", f"--harbor-baseline={theirs}", gate)
    assert result.ret == 0
    result.stdout.fnmatch_lines(["oracle against oracle in main: 1 shared task"])

    def identities(summary):
        return {(t.task, t.agent, t.number, t.task_digest, t.status) for t in summary.trials}

    baseline = load_summary(theirs)
    assert identities(baseline) == identities(load_summary(project.job))

    # As if Harbor had been killed before it started this trial.
    shutil.rmtree(theirs / next(trial.folder for trial in baseline.trials if trial.passed))
    statuses = {(trial.task, trial.agent): trial.status for trial in load_summary(theirs).trials}
    assert statuses == {("org/greeting", "oracle"): "unrun", ("org/greeting", "nop"): "failed"}
