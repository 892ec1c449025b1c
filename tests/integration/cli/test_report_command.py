"""`pytest-harbor report`, and the jobs that it can read."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from cases import TOML
from pytest_harbor.cli import main
from pytest_harbor.results.sources import load_summary
from pytest_harbor.results.summary import PassRule
from summaries import job, scores


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("GITHUB_STEP_SUMMARY", raising=False)


def report(*arguments):
    return CliRunner().invoke(main, ["report", *arguments], catch_exceptions=False)


def save(name, tasks, **fields):
    Path(name).mkdir(parents=True)
    Path(name, "job.log").touch()
    job(tasks, name=name, **fields).write(Path(name, "summary.json"))
    return name


def put(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.mark.parametrize("style", ["text", "markdown", "json"])
@pytest.mark.parametrize(
    ("bound", "verdict", "code"), [(0.3, "passed", 0), (0.5, "inconclusive", 1), (0.9, "failed", 1)]
)
def test_only_a_pass_exits_zero(style, bound, verdict, code):
    result = report(save("a", {"t": [1, 0, "error"]}), f"--gate=mean>={bound}", "--format", style)
    assert result.exit_code == code
    assert (
        f'"verdict": "{verdict}"' if style == "json" else f"{bound}: {verdict}"
    ) in result.output


def test_a_summary_saved_by_another_editor_is_a_baseline():
    saved = Path(save("main", {"t": [1]}), "summary.json").read_text()
    Path("base line.JSON").write_text(saved, encoding="utf-8-sig", newline="\r\n")
    result = report(save("a", {"t": [0]}), "--baseline", "base line.JSON", "--gate=delta(mean)==-1")
    assert result.exit_code == 0


def test_the_installed_command_starts_without_heavy_imports():
    command = [sys.executable, "-X", "importtime", Path(sys.executable).with_name("pytest-harbor")]
    result = subprocess.run([*command, "--version"], capture_output=True, text=True, check=True)
    assert result.stdout.startswith("pytest-harbor, version")
    assert "pydantic" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "nowhere does not exist"),
        (["jobs"], "such as jobs/a"),
        (["notes"], "is not a job"),
        (["notes/other.json"], "is not a job's summary"),
        (["cut.json"], "cut.json is damaged"),
        (["newer.json"], "Upgrade pytest-harbor"),
        (["jobs/a", "--gate=mean"], "quotes"),
        (["jobs/a", "--gate=no-regression"], "needs a baseline"),
        (["jobs/a", "--baseline=nowhere"], "the baseline nowhere does not exist"),
        (["jobs/a", "lenient"], "different thresholds"),
        (["jobs/a", "--score-range=100"], "--score-range takes LOW..HIGH"),
        (["jobs/a", "--score-range=5..0"], "LOW below HIGH"),
        (["jobs/a", "--threshold=nan"], "a finite number"),
        (["jobs/a", "--threshold=50"], "outside the range of scores, 0..1"),
        (["jobs/a", "edited"], "the task t changed"),
    ],
)
def test_bad_input_is_a_usage_error(arguments, message):
    save("jobs/a", {"t": [{"rewards": {"reward": 1}, "task_digest": "1"}]})
    save("edited", {"t": [{"rewards": {"reward": 1}, "task_digest": "2"}]})
    save("lenient", {"t": [1]}, rule=PassRule(threshold=0.5))
    put("notes/other.json", {"name": "x"})
    put("cut.json", '{"version": 1, "tri')
    put("newer.json", {"version": 2})
    result = report(*arguments)
    assert result.exit_code == 4
    assert message in result.output


def test_stored_rewards_are_judged_again_by_a_key_a_range_and_a_threshold():
    save("a", {"t": [{"rewards": {"passed": 3, "failed": 7}}]})
    options = ["--reward-key=passed", "--score-range=0..10", "--threshold=10"]
    assert "--reward-key" in report("a").output
    assert "--score-range" in report("a", options[0]).output
    assert report("a", *options, "--gate=mean==3", "--gate=pass@1==0").exit_code == 0


def test_a_removed_task_must_be_named():
    arguments = [save("pr", {"a": [1]}), "--baseline", save("main", {"a": [1], "b": [1]})]
    assert report(*arguments, "--gate=delta(mean)>=0").exit_code == 1
    assert report(*arguments, "--gate=delta(mean)>=0", "--allow-missing=b").exit_code == 0


def test_harbors_score_needs_a_range_too():
    harbor_job([lock()])
    harbor_trial("1", lock(), verifier_result={"rewards": {"reward": 80}})
    assert report("job", "--gate=mean>=0.9").exit_code == 1
    assert report("job", "--gate=mean==80", "--score-range=0..100").exit_code == 0


@pytest.mark.parametrize(
    ("stated", "score"), [("[0, 100]", 80), ('"0..100"', 80), ("[9, 0]", "error")]
)
def test_harbors_trial_has_the_range_that_its_task_declares(stated, score):
    put("t/task.toml", f"[metadata.pytest-harbor]\nscore_range = {stated}")
    harbor_job([lock()])
    harbor_trial("1", lock(), verifier_result={"rewards": {"reward": 80}})
    assert scores(load_summary(Path("job"))) == [score]


def test_a_killed_job_is_rebuilt_from_its_plan():
    plan = job({"t": [{"folder": name} for name in ("done", "cut", "waiting")]})
    done = job({"t": [1]}).trials[0].model_dump()
    put("killed/done/result.json", {"pytest_harbor": {"record": done}})
    put("killed/cut/result.json", "{")
    plan.write(Path("killed/plan.json"))
    assert scores(load_summary(Path("killed"))) == [1, "error", "unrun"]


def test_a_missing_shard_keeps_a_gate_from_passing():
    save("1", {"a": [1], "b": ["unrun"]})
    save("2", {"a": ["unrun"], "b": [1]})
    assert report("1", "2", "--gate=mean>=1").exit_code == 0
    assert report("1", "1/summary.json", "--gate=mean>=1").exit_code == 1


def harbor_job(planned):
    started = {"id": "x", "started_at": "2026-01-01T00:00:00", "n_total_trials": len(planned)}
    put("job/result.json", started)
    put("job/lock.json", {"trials": planned})


def harbor_trial(folder, lock, **fields):
    put(f"job/{folder}/lock.json", lock)
    required = dict.fromkeys(["trial_name", "trial_uri", "task_checksum"], "")
    required |= {"task_name": "org/t", "task_id": {}, "config": {}, "agent_info": {"name": "a"}}
    put(f"job/{folder}/result.json", required | fields)


def lock(**agent):
    return {
        "task": {"name": "t", "path": "t", "digest": "sha256:1"},
        "agent": {"name": "a", **agent},
    }


PASS = {"verifier_result": {"rewards": {"reward": 1}}}


def test_harbors_job_keeps_its_broken_and_missing_trials():
    harbor_job([lock(model_name="p/m")] * 4)
    hung = {"exception_type": "VerifierTimeoutError", "exception_message": ""}
    for folder, fields in ("1", PASS), ("2", {"exception_info": hung}), ("3", {"task_id": 3}):
        harbor_trial(folder, lock(model_name="p/m"), **fields)
    step = {
        "step_id": 1,
        "source": "agent",
        "tool_calls": [{"tool_call_id": "", "function_name": ""}],
    }
    put("job/1/agent/trajectory.json", {"agent": {"name": "a", "version": ""}, "steps": [step]})
    summary = load_summary(Path("job"))
    assert scores(summary) == [1, "error", "error", "unrun"]
    assert {(t.task, t.agent, t.task_digest) for t in summary.trials} == {
        ("org/t", "a@p/m", "sha256:1")
    }
    assert [t.folder for t in summary.trials] == ["1", "2", "3", None]
    assert summary.trials[0].numbers == {"tool_calls": 1, "turns": 1}


def test_harbors_agents_that_differ_in_kwargs_stay_apart_without_showing_them():
    harbor_job([lock(kwargs={"key": "secret-1"}), lock(kwargs={"key": "secret-2"})])
    agents = {trial.agent for trial in load_summary(Path("job")).trials}
    assert len(agents) == 2
    assert all(agent.startswith("a#") and "secret" not in agent for agent in agents)


def test_steps_that_harbor_never_reached_count_as_zero():
    put("t/task.toml", '[[steps]]\nname = "one"\n[[steps]]\nname = "two"\n')
    harbor_job([lock()])
    harbor_trial("1", lock(), **PASS, step_results=[{"step_name": "one", **PASS}])
    assert scores(load_summary(Path("job"))) == [0.5]


def test_harbors_job_is_refused_if_it_cannot_say_what_is_missing():
    harbor_job([lock()] * 2)
    harbor_trial("1", lock(), **PASS)
    Path("job/lock.json").unlink()
    assert "holds 1 of its 2 trials" in report("job").output


def test_a_job_and_harbors_regrade_of_it_count_once():
    source = "0a6a8a3e-8d0b-4f0c-9a55-3c1f4c1d2b7e"
    harbor_job([lock()])
    harbor_trial("1", lock(), **PASS, id=source)
    Path("job").rename("source")
    harbor_job([lock()])
    harbor_trial("1", lock(), **PASS, config={"source_trial": {"trial_id": source}})
    put("job/result.json", json.loads(Path("job/result.json").read_text()) | {"id": "regrade"})
    assert "1/1 trials passed" in report("source", "job").output


def test_a_run_and_its_regrades_count_once(project):
    toml = 'artifacts = ["/app/out.txt"]\n[verifier]\nenvironment_mode = "separate"\n'
    project.task(files={TOML: toml})
    project.run("--harbor-job-name=run")
    project.pytest("--harbor-regrade=jobs/run", "--harbor-job-name=again")
    project.pytest("--harbor-regrade=jobs/again", "--harbor-job-name=third")

    assert "1/1 trials passed" in report("jobs/run", "jobs/again", "jobs/third").output
