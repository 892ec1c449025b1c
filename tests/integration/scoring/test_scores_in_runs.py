"""Ranges, renamed and missing tasks in real runs. tests/unit/scoring has the tables."""

import json
import shutil

import pytest

from cases import NO_SINGLE_STEP, SOLVE, TEST, TOML, bash


def gives(score):
    return bash(f"echo {score} > /logs/verifier/reward.txt")


def scores(project):
    return {trial["task"]: trial.get("score") for trial in project.trials}


def test_a_score_needs_its_range_and_reuse_scores_it_without_another_trial(project):
    steps = NO_SINGLE_STEP | {TOML: '[[steps]]\nname = "2"\n[[steps]]\nname = "0"\n'}
    for name in "20":
        steps |= {f"steps/{name}/instruction.md": "Go on.", f"steps/{name}/{TEST}": gives(name)}
    project.task("steps", steps | {SOLVE: bash(":")})
    project.task("bare", {TEST: gives(5)})
    project.task("own", {TEST: gives(50), TOML: "[metadata.pytest-harbor]\nscore_range = [0, 100]"})

    run = project.run("--harbor-job-name=first")
    assert scores(project) == {"steps": None, "bare": None, "own": 50}
    run.stdout.fnmatch_lines(["*in step 1, the score 2 is outside the range 0..1*"])
    assert run.ret == 1

    run = project.run("--harbor-reuse=jobs/first", "--harbor-score-range=0..10")
    assert scores(project) == {"steps": 1, "bare": 5, "own": 50}
    assert all(trial["reused"] for trial in project.trials)
    assert run.ret == 0

    assert project.run("--harbor-threshold=101").ret == pytest.ExitCode.USAGE_ERROR


def test_a_moved_task_keeps_its_baseline_and_a_deleted_one_must_be_named(project):
    for name in "ab":
        project.task(name, {"README.md": name})
    project.run("--harbor-job-name=main")
    (project.path / "tasks/a").rename(project.path / "tasks/moved")
    shutil.rmtree(project.path / "tasks/b")
    options = ["--harbor-baseline=jobs/main", "--harbor-gate=delta(mean)>=0"]

    run = project.run(*options)
    (gate,) = json.loads((project.job / "verdicts.json").read_text("utf-8"))["gates"]
    assert (run.ret, gate["verdict"]) == (1, "inconclusive")
    assert gate["explanation"][1].startswith("Missing from this run: b.")
    run.stdout.fnmatch_lines(["*Renamed: a to moved."])

    assert project.run(*options, "--harbor-allow-missing=b").ret == 0
