import json
import os

import pytest

from cases import TOML
from families import FAMILY, OWN_IMAGE, ROWS, SEPARATE, STEPS, TABLE, jsonl
from pytest_harbor.errors import ConfigError, TaskError
from pytest_harbor.tasks import files
from pytest_harbor.tasks.expansion import expand_family
from pytest_harbor.tasks.family import Catalog
from pytest_harbor.tasks.lint import lint
from pytest_harbor.tasks.task import Task


def rows_of(folder):
    catalog = Catalog(folder.parent.parent)
    return catalog.rows(catalog.task(folder))


def test_each_row_has_its_name_keywords_and_instructions(jobs):
    first, second, _ = rows_of(jobs.task("words", STEPS))
    assert (first.name, second.name) == ("words/b", "words/a")
    assert "critical" in first.keywords - second.keywords
    assert [step.instruction for step in second.steps] == ["First ant.\n", "Then a.\n"]


def test_a_row_is_found_by_its_path(jobs):
    folder, catalog = jobs.task("words", FAMILY), Catalog()
    assert catalog.task(folder / "a").name == "words/a"
    assert "rows.jsonl has no row with the id 'tests'" in catalog.task(folder / "tests").load_error


def test_editing_one_row_reruns_only_it(jobs):
    folder = jobs.task("words", FAMILY)
    before = {t.task: t.task_digest for t in jobs.run().summary.trials}
    edited = [ROWS[2], ROWS[1] | {"answer": "asp"}, ROWS[0], ROWS[0] | {"id": "d"}]
    (folder / "rows.jsonl").write_text(jsonl(edited))
    trials = jobs.run(reuse=jobs.folder).summary.trials
    assert {t.task: t.rerun_because for t in trials if not t.reused} == {
        "words/a": "the task's files changed",
        "words/d": "the reused job did not run it",
    }
    assert [t.task for t in trials if t.task_digest == before.get(t.task)] == ["words/b", "words/c"]
    (folder / "tests" / "helper").write_text("new")
    assert not any(trial.reused for trial in jobs.run(reuse=jobs.folder).summary.trials)


def test_rows_are_regraded_and_stay_apart_when_their_family_is_renamed(jobs):
    folder = jobs.task("words", FAMILY | {TOML: SEPARATE + TABLE})
    past = {trial.case: trial.run_id for trial in jobs.run().summary.trials}
    (folder / TOML).write_text(f'{SEPARATE}{TABLE}[task]\nname = "org/new"\n')
    trials = jobs.run(regrade=jobs.folder).summary.trials
    assert {trial.task: trial.run_id for trial in trials if trial.passed} == {
        f"org/new/{name}": past[name] for name in "abc"
    }


def test_families_of_one_name_are_named_by_their_paths(jobs):
    for name in ("one", "two"):
        jobs.task(name, FAMILY | {TOML: f'[task]\nname = "org/x"\n{TABLE}'})
    names = [trial.task for trial in jobs.run().summary.trials]
    assert names == [f"tasks/{family}/{row}" for family in ("one", "two") for row in "abc"]


def test_rows_share_the_walks_of_their_task(jobs, monkeypatch):
    walked, walk = [], files.walk
    monkeypatch.setattr(files, "walk", lambda folder: walked.append(folder) or walk(folder))
    folder, counts = jobs.task("words", FAMILY), []
    for count in (1, 4):
        (folder / "rows.jsonl").write_text(jsonl(ROWS[0] | {"id": n} for n in range(count)))
        walked.clear()
        assert sum(trial.passed for trial in jobs.run().summary.trials) == count
        counts.append(len(walked))
    assert counts[0] == counts[1] > 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rows.jsonl": None}, "rows.jsonl is missing"),
        ({"rows.jsonl": jsonl([ROWS[0], {"id": 2}])}, "line 2 has no value for {{ word }}"),
        ({"rows.jsonl": jsonl([{"id": 2, "word": None}])}, "line 1 has no value for {{ word }}"),
        (
            {"instruction.md": "{{ word }}", "rows.jsonl": jsonl([{"id": 2, "word": " "}])},
            "line 1 leaves instruction.md empty",
        ),
        ({"rows.jsonl": jsonl([{"id": 2, "word": "\0"}])}, "line 1 would put a NUL"),
        ({TOML: TABLE.replace("rows", "../rows")}, "must be a path inside the task"),
        ({TOML: TABLE.replace("jsonl", "xlsx")}, "must name a .jsonl, .csv or .tsv file"),
        ({TOML: TABLE + "[agent"}, "is not valid TOML"),
        ({"environment/data/all": jsonl(ROWS)}, "has a copy"),
        *(
            (
                {TOML: TABLE.replace("rows", f"{place}/rows"), f"{place}/rows.jsonl": jsonl(ROWS)},
                "rows.jsonl is in a folder that goes into a container",
            )
            for place in ("environment", "tests", "solution", "steps/one/workdir")
        ),
    ],
)
def test_a_broken_family_is_refused(jobs, changes, message):
    with pytest.raises(TaskError) as raised:
        rows_of(jobs.task("words", FAMILY | changes))
    assert message in str(raised.value)


def test_a_link_cannot_show_the_rows_to_the_agent(jobs):
    folder = jobs.task("words", FAMILY)
    (folder / "environment" / "data").symlink_to("../rows.jsonl")
    with pytest.raises(TaskError, match="is the same file as"):
        rows_of(folder)


def test_a_cases_file_is_not_read_from_outside_the_project(jobs, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "rows.jsonl").write_text(jsonl(ROWS))
    folder = jobs.task("words", FAMILY | {TOML: TABLE.replace("rows", "data/rows")})
    (folder / "data").symlink_to(outside)
    with pytest.raises(TaskError, match="outside the project"):
        rows_of(folder)


@pytest.mark.parametrize(
    "service", ["volumes: ['..:/task']", "volumes: ['../rows.jsonl:/r']", "build: {context: ..}"]
)
def test_a_compose_file_cannot_show_the_rows(jobs, service):
    compose = {"environment/docker-compose.yaml": f"services:\n  main:\n    {service}\n"}
    problems = lint(Task.load(jobs.task("words", FAMILY | compose)), allow_host_access=True)
    assert any(each.fatal and "gives a container rows.jsonl" in each.message for each in problems)


@pytest.mark.parametrize("toml", ['cases = "rows.jsonl"', '[metadata]\ncases = "rows.jsonl"'])
def test_cases_in_another_table_is_no_plain_task(jobs, toml):
    with pytest.raises(TaskError, match=r"read only under \[metadata.pytest-harbor\]"):
        Task.load(jobs.task("words", FAMILY | {TOML: toml})).check()


@pytest.mark.parametrize(
    "family", [FAMILY, OWN_IMAGE, STEPS, FAMILY | {".gitignore": "*.json\n", "tests/case.json": ""}]
)
def test_expanded_tasks_are_the_rows(jobs, family):
    folder, target = jobs.task("words", family), jobs.root / "plain"
    jobs.write("shared/helper.py", "shared")
    (folder / "tests" / "lib").symlink_to("../../../shared")
    (folder / "tests" / "again.sh").symlink_to("test.sh")
    assert expand_family(folder, target, jobs.root) == 3
    assert not [*target.rglob("rows.jsonl")]
    for row, values in zip(rows_of(folder), ROWS, strict=True):
        plain = Task.load(target / values["id"])
        plain.check()
        assert (plain.digest, plain.cases_file) == (row.digest, None)
        assert [step.instruction for step in plain.steps] == [s.instruction for s in row.steps]
        assert ("critical" in plain.keywords) == ("tags" in values)
        for place in (plain.path / "tests", *(step.solution for step in plain.steps)):
            assert json.loads((place / "case.json").read_text()) == values
        assert os.access(plain.path / "tests" / "test.sh", os.X_OK)


def test_expand_overwrites_nothing(jobs):
    folder = jobs.task("words", FAMILY)
    jobs.write("plain/mine", "kept")
    for source, target, message in [
        (folder, jobs.root / "plain", "never overwritten"),
        (folder, folder / "out", "inside the family"),
        (jobs.task("other"), jobs.root / "new", "is no family"),
    ]:
        with pytest.raises(ConfigError, match=message):
            expand_family(source, target, jobs.root)
    assert os.listdir(jobs.root / "plain") == ["mine"]
