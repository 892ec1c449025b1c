"""Links may share files within a project, and every hash follows them."""

import os

import pytest

from cases import COMPOSE, DOCKERFILE, HELLO, TEST, TOML, Case, dockerfile, write
from pytest_harbor.errors import TaskError
from pytest_harbor.paths import remove_tree
from pytest_harbor.tasks.files import tree_hash
from pytest_harbor.tasks.links import datasets_folder
from pytest_harbor.tasks.task import Task

STEP = {TOML: '[[steps]]\nname = "one"\n', "steps/one/instruction.md": "Go.\n"}
PROJECT = {
    ".env": "KEY=secret",
    ".git/config": "",
    "shared/env/Dockerfile": HELLO[DOCKERFILE],
    "shared/env/.dockerignore": "",
    "shared/lib/check.py": "",
    "leaky/Dockerfile": HELLO[DOCKERFILE],
    "leaky/deep/.env": "KEY=secret",
    "jobs/1/job.log": "",
    "jobs/1/t__1/trial.log": "",
    "jobs/1/config.json": "{}",
    "../outside/Dockerfile": HELLO[DOCKERFILE],
}


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def linked(root, link, target, files=None):
    """Return `tasks/b` of a new project, with `link` leading to the project's `target`."""
    root.mkdir(parents=True)
    for name, text in PROJECT.items():
        put(root / name, text)
    write(Case("a", "format", "", STEP | {"environment/.env": "PORT=1"}), root / "tasks")
    folder = write(Case("b", "format", "", files or {}), root / "tasks")
    remove_tree(path := folder / link)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(root / target, path.parent))
    return Task.load(folder, root)


@pytest.mark.parametrize(
    ("link", "target", "changed"),
    [
        ("environment", "tasks/a/environment", "tasks/a/environment/Dockerfile"),
        ("environment", "shared/env", "shared/env/Dockerfile"),
        (DOCKERFILE, "shared/env/Dockerfile", "shared/env/Dockerfile"),
        ("tests", "tasks/a/tests", "tasks/a/tests/test.sh"),
        (TEST, "tasks/a/tests/test.sh", "tasks/a/tests/test.sh"),
        ("tests/lib", "shared/lib", "shared/lib/check.py"),
        ("solution", "tasks/a/solution", "tasks/a/solution/solve.sh"),
        ("instruction.md", "tasks/a/instruction.md", "tasks/a/instruction.md"),
        (TOML, "shared/lib/check.py", "shared/lib/check.py"),
    ],
)
def test_a_link_within_the_project_is_followed(tmp_path, link, target, changed):
    task = linked(root := tmp_path / "project", link, target)
    task.check()
    task.check_solution()
    before = task.digest, task.content_hash

    put(root / changed, (root / changed).read_text() + "# edited\n")

    again = Task.load(task.path, root)
    assert again.digest != before[0]
    assert again.content_hash != before[1]


def test_an_images_name_and_an_upload_follow_a_linked_folder(tmp_path):
    task = linked(tmp_path / "one", "environment", "shared/env")
    assert tree_hash(task.environment.folder) == tree_hash(tmp_path / "one/shared/env")
    task = linked(tmp_path / "two", "tests/lib", "shared/lib")
    assert list(task.files_in(task.path / "tests")) == ["lib", "lib/check.py", "test.sh"]


@pytest.mark.parametrize(
    ("link", "target", "files", "said"),
    [
        ("environment", "../outside", {}, "outside the project"),
        ("environment", ".", {}, "circle"),
        ("environment", "absent", {}, "broken"),
        ("environment", "leaky", {}, "hidden .*leaky/deep/.env"),
        ("environment", "tasks/a", {}, "agent must not see"),
        ("environment", "tasks/b/tests", {}, "agent must not see"),
        ("instruction.md", ".env", {}, "hidden"),
        ("instruction.md", "tasks/b/solution/solve.sh", {}, "agent must not see"),
        ("tests/vars", ".env", {}, "hidden"),
        ("tests/history", ".git", {}, "hidden"),
        ("tests/earlier", "jobs", {}, "the job"),
        ("steps/one/workdir", "tasks/a/solution", STEP, "agent must not see"),
        ("steps/one/workdir/key", ".git/config", STEP, "hidden"),
        ("steps/one", "../outside", STEP, "outside the project"),
        (
            "environment/check.py",
            "shared/lib/check.py",
            {DOCKERFILE: dockerfile("COPY . .")},
            "Docker follows no link out of environment/",
        ),
    ],
)
def test_a_link_to_what_no_container_may_get_is_refused(tmp_path, link, target, files, said):
    with pytest.raises(TaskError, match=f"b/{link} .*{said}"):
        linked(tmp_path / "project", link, target, files).check()


@pytest.mark.parametrize(
    ("target", "is_held"),
    [("shared/lib", True), (".env", False), ("tasks/a/tests", False), ("../outside", False)],
)
def test_a_compose_file_may_use_only_the_links_that_may_be_followed(tmp_path, target, is_held):
    task = linked(root := tmp_path / "project", "environment/link", target)
    assert task.links.holds(task.path / "environment/link") == is_held
    assert not task.links.holds(root / "shared/lib")
    assert not task.links.holds(f"{task.path}/environment/link/../env")


def test_the_home_folder_is_no_project(tmp_path, monkeypatch):
    monkeypatch.setattr("pytest_harbor.tasks.links.account_home", lambda: tmp_path / "home")
    with pytest.raises(TaskError, match="outside the task"):
        linked(tmp_path / "home", "environment", "shared/env").check()


def test_a_dataset_in_the_projects_cache_is_its_own_project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    inside = linked(datasets_folder() / "1/repo", "environment", "shared/env")
    Task.load(inside.path, tmp_path).check()
    outside = linked(datasets_folder() / "2/repo", "environment", "../outside")
    with pytest.raises(TaskError, match="outside the project"):
        Task.load(outside.path, tmp_path).check()


JOB = {"job.log": "", "config.json": "{}", "t__1/trial.log": ""}


@pytest.mark.parametrize("folder", ["tests", "environment", "solution", "steps", "data"])
def test_the_content_hash_covers_a_folder_with_a_job_like_fixture(tmp_path, folder):
    files = {f"{folder}/sample/{name}": text for name, text in JOB.items()}
    files[COMPOSE] = "services: {main: {volumes: ['../data:/data']}}"
    path = write(Case("t", "format", "", files), tmp_path)
    before = Task.load(path).content_hash
    put(path / folder / "sample/job.log", "edited")
    assert Task.load(path).content_hash != before


@pytest.mark.parametrize("mode", [0o644, 0o700])
def test_the_content_hash_covers_modes_and_not_a_tasks_own_jobs(tmp_path, mode):
    path = write(Case("t", "format", ""), tmp_path)
    before = Task.load(path).content_hash
    for name, text in JOB.items():
        put(path / "jobs/1" / name, text)
    assert Task.load(path).content_hash == before
    (path / TEST).chmod(mode)
    assert Task.load(path).content_hash != before
