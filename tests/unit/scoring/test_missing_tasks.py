"""A task of the baseline is compared, or left out on purpose, or keeps a gate from passing."""

import pytest

from pytest_harbor.errors import ConfigError
from pytest_harbor.reports.explanation import explain
from summaries import card, job, outcome


def task(path, digest=None, score=1):
    fields = {"node_id": f"{path}/task.toml::agent", "task_digest": digest}
    return [{"rewards": {"reward": score}, **fields}] * 5


KEPT = {"a": task("tasks/a", "A")}
BASELINE = job(KEPT | {"org/b[1]": task("tasks/old/b", "B")})


@pytest.mark.parametrize(
    "gate", ["no-regression", "delta(mean)>=-1", "each delta(mean)>-1", "delta(pass@1)>=0"]
)
@pytest.mark.parametrize("fields", [{}, {"ignored_tasks": ["tasks/old/b"]}])
def test_a_missing_task_is_named_with_the_option_and_no_gate_on_the_change_passes(gate, fields):
    scorecard = card(job(KEPT, **fields), gate, baseline=BASELINE)
    (verdict,) = scorecard.verdicts
    assert verdict.outcome == "inconclusive"
    assert "Missing from this run: org/b[1]. " in explain(scorecard, verdict)[1]
    assert "--harbor-allow-missing" in explain(scorecard, verdict)[1]


@pytest.mark.parametrize(
    ("glob", "passes"),
    [
        *[(glob, True) for glob in ("org/b[1]", "org/*", "b*", "tasks/old/*", "./tasks/old/b/")],
        *[(glob, False) for glob in ("a", "org", "ORG/*", "")],
    ],
)
def test_a_glob_names_tasks_that_were_removed_on_purpose(glob, passes):
    scorecard = card(job(KEPT), "no-regression", baseline=BASELINE, allow_missing=[glob])
    assert scorecard.passed == passes


def test_a_glob_does_not_excuse_a_task_that_ran():
    run = job(KEPT | {"org/b[1]": task("tasks/old/b", "B", 0)})
    assert not card(run, "delta(mean)>=0", baseline=BASELINE, allow_missing=["*"]).passed


def test_a_deselected_task_is_named_and_not_paired_with_a_copy():
    run = job(KEPT | {"copy": task("tasks/copy", "B", 0)}, dropped_tasks=["org/b[1]"])
    scorecard = card(run, "delta(mean)>=0", baseline=BASELINE)
    assert scorecard.passed
    assert explain(scorecard, scorecard.verdicts[0])[-1] == "Tasks left out: org/b[1]."


def test_a_gate_that_does_not_use_the_baseline_does_not_miss_its_tasks():
    assert outcome(job(KEPT), "mean>=1", BASELINE) == "passed"


@pytest.mark.parametrize(
    ("new", "renamed_to", "expected"),
    [
        ({"c": task("moved", "B")}, "c", "passed"),
        ({"c": task("moved", "B", 0)}, "c", "failed"),
        ({"c": task("tasks/old/b", "edited", 0)}, "c", "failed"),
        ({"c": task("moved", "B", 0), "d": task("tasks/old/b", "D")}, "cd", "failed"),
        ({"c": task("copied", "B"), "d": task("tasks/old/b", "D", 0)}, "cd", "failed"),
        ({"c": task("moved", "edited")}, "", "inconclusive"),
        ({"c": task("moved")}, "", "inconclusive"),
        ({"c": task("moved", "B"), "d": task("copied", "B", 0)}, "", "inconclusive"),
    ],
)
def test_a_renamed_task_pairs_by_its_digest_or_by_its_path(new, renamed_to, expected):
    scorecard = card(job(KEPT | new), "each delta(mean)>=0", baseline=BASELINE)
    assert scorecard.renamed == dict.fromkeys(renamed_to, "org/b[1]")
    assert scorecard.verdicts[0].outcome == expected


def test_a_task_that_moves_into_a_deleted_ones_place_does_not_stand_for_it():
    run = job({"moved": task("tasks/old/b", "A")})
    assert card(run, baseline=BASELINE).comparisons["agent"].unaccounted == ["org/b[1]"]


def test_one_new_task_does_not_stand_for_two_equal_old_ones():
    before = job(KEPT | {"b": task("b", "B"), "c": task("c", "B")})
    assert outcome(job(KEPT | {"d": task("d", "B")}), "delta(mean)>=0", before) == "inconclusive"


def test_too_few_trials_in_the_baseline_are_refused_before_digests_are_known():
    with pytest.raises(ConfigError, match="has 1 in the baseline"):
        card(job({"new": ["unrun"] * 2}), "delta(pass^2)>=0", baseline=job({"old": [1]}))


def test_each_agent_needs_the_tasks_of_its_own_baseline():
    before = job(agents={"x": {"a": [1], "b": [1]}, "y": {"a": [1], "b": [1]}})
    after = job(agents={"x": {"a": [1], "b": [1]}, "y": {"a": [1]}})
    assert outcome(after, "delta(mean)>=0", before) == "inconclusive"
    assert outcome(after, "delta(mean)>=0", "x") == "inconclusive"


def test_an_agent_of_the_baseline_that_did_not_run_is_named():
    before = job(agents={"agent": KEPT, "other": KEPT})
    scorecard = card(job(KEPT), "delta(mean)>=0", baseline=before)
    assert scorecard.passed
    assert explain(scorecard, scorecard.verdicts[0])[-1].endswith("so not compared: other.")
