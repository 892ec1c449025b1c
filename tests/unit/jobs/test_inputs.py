"""Which changes make `--harbor-reuse` run a trial again, and what it then says."""

import subprocess

import pytest

from pytest_harbor.jobs import inputs

AGENT = """
from fake_environment import Solver

class Mine(Solver):
    def later(self):
        import beside, installed_elsewhere
"""
FILES = {
    "my_agent.py": AGENT,
    "beside.py": "",
    "prompts/system.md": "Be brief.",
    "README.md": "",
    ".gitignore": "scratch/\nvendor/\n*.log\n.env\n",
    "scratch/notes": "",
    "run.log": "",
    "vendor/installed_elsewhere/__init__.py": "",
    "env/pyvenv.cfg": "",
    "pyproject.toml": "[tool.pytest-harbor.agents.narrow]\n"
    'agent = "my_agent:Mine"\nfingerprint = ["prompts/*"]\n',
}


@pytest.fixture
def rerun(jobs, monkeypatch):
    """Runs a job, makes a change, and returns why each task's trial then ran again."""
    jobs.task("a"), jobs.task("b")
    for name, text in FILES.items():
        jobs.write(name, text)
    monkeypatch.syspath_prepend(jobs.root / "vendor")
    subprocess.run(["git", "init", "-q"], cwd=jobs.root, check=True)

    def rerun(change, agent="my_agent:Mine", **options):
        jobs.run(agent)
        if isinstance(change, str):
            old = jobs.root / change
            jobs.write(change, (old.read_text() if old.exists() else "") + "\n# changed")
        else:
            change()
        trials = jobs.run(agent, reuse=jobs.folder, **options).summary.trials
        assert [trial.reused for trial in trials] == [not t.rerun_because for t in trials]
        return [trial.rerun_because for trial in trials]

    return rerun


@pytest.mark.parametrize(
    ("file", "reason"),
    [
        ("prompts/system.md", "prompts/system.md changed"),
        ("prompts/new.md", "prompts/new.md changed"),
        ("README.md", "README.md changed"),
        ("beside.py", "beside.py changed"),
        ("vendor/installed_elsewhere/__init__.py", "the module installed_elsewhere changed"),
        ("scratch/notes", None),
        ("run.log", None),
        (".env", ".env changed"),
        ("env/lib/anything.py", None),
        ("jobs/README", "jobs/README changed"),
    ],
)
def test_each_project_file_that_git_does_not_ignore_is_an_input(rerun, file, reason):
    assert rerun(file) == [reason] * 2


def test_editing_one_task_keeps_the_trials_of_the_others(rerun):
    assert rerun("tasks/a/tests/test.sh") == ["the task's files changed", None]


def test_a_removed_file_is_a_change(rerun, jobs):
    assert rerun((jobs.root / "README.md").unlink) == ["README.md changed"] * 2


def test_a_file_behind_a_link_is_an_input(rerun, jobs, tmp_path_factory):
    elsewhere = tmp_path_factory.mktemp("elsewhere")
    (elsewhere / "loop").symlink_to(elsewhere)
    (jobs.root / "shared").symlink_to(elsewhere)

    assert rerun("shared/prompt.md") == ["shared/prompt.md changed"] * 2


@pytest.mark.parametrize(
    ("file", "reason"),
    [
        ("README.md", None),
        ("prompts/system.md", "prompts/system.md changed"),
        ("beside.py", "the module beside changed"),
    ],
)
def test_a_fingerprint_narrows_the_project_to_its_globs_and_the_code(rerun, file, reason):
    assert rerun(file, agent="narrow") == [reason] * 2


def test_the_model_endpoint_is_an_input(rerun, monkeypatch):
    reasons = rerun(lambda: monkeypatch.setenv("OTHER_BASE_URL", "http://localhost:1"))

    assert reasons == ["the host's endpoints changed"] * 2


def test_a_changed_limit_is_named(rerun):
    assert rerun(lambda: None, memory=64) == ["the limits changed"] * 2


def test_a_project_that_is_too_large_to_hash_is_never_taken_for_unchanged(rerun, monkeypatch):
    monkeypatch.setattr(inputs, "MOST_PROJECT_FILES", 2)

    assert all("too large" in reason for reason in rerun(lambda: None))


@pytest.mark.parametrize(
    ("file", "reason"),
    [
        ("sibling/installed_elsewhere/prompt.md", "the module installed_elsewhere changed"),
        ("site-packages/needed-2.0.dist-info/METADATA", "the installed packages changed"),
        ("on-the-path/imported_by_name.py", "on-the-path/imported_by_name.py changed"),
    ],
)
def test_code_outside_the_project_is_an_input(rerun, monkeypatch, tmp_path_factory, file, reason):
    outside = tmp_path_factory.mktemp("outside")
    (outside / "sibling/installed_elsewhere").mkdir(parents=True)
    (outside / "sibling/installed_elsewhere/__init__.py").touch()
    monkeypatch.syspath_prepend(outside / "sibling")
    monkeypatch.syspath_prepend(outside / "site-packages")
    monkeypatch.setenv("PYTHONPATH", str(outside / "on-the-path"))

    assert all(each.endswith(reason) for each in rerun(str(outside / file)))
