"""What a variant may say about a package, and which files of a project go into it."""

import subprocess

import pytest

from fake_environment import FakeEnvironment
from pytest_harbor.agents.packaged.building import layer
from pytest_harbor.agents.packaged.sources import Sources
from pytest_harbor.errors import CannotRunError, ConfigError


def shipped(root, target, wanted=()):
    Sources(root, [root / each for each in wanted]).copy_to(target)
    return {str(path.relative_to(target)) for path in target.rglob("*") if not path.is_dir()}


@pytest.mark.parametrize("in_git", [False, True])
def test_tasks_jobs_secrets_and_ignored_files_stay_on_the_host(jobs, tmp_path_factory, in_git):
    jobs.task()
    jobs.run()
    kept = {"src/a.py", "src/prompt.md", "out/lib/cli.js"}
    left = {".env", "src/.ENV.local", "prod.env", "a.log", "src/own.txt", "out/map", "v/pyvenv.cfg"}
    for name in kept | left:
        jobs.write(name, "text")
    jobs.write(".gitignore", "\ufeff*.log\r\nout/\r\n")
    jobs.write("src/.gitignore", "/own.txt")
    links = {"answer": "tasks/hello/solution/solve.sh", "all": "tasks/hello", "key": ".env"}
    for name, target in (links | {"up": "..", "prompt": "src/prompt.md"}).items():
        (jobs.root / name).symlink_to(target)
    jobs.write("shared/expected.txt", "text")
    (jobs.root / "tasks/hello/tests/shared").symlink_to("../../../shared")
    if in_git:
        subprocess.run(["git", "init", "--quiet", jobs.root], check=True)
        jobs.write(".git/info/exclude", "mine.txt")
        jobs.write("mine.txt", "text")

    found = shipped(jobs.root, tmp_path_factory.mktemp("copy"), ["out/lib"])

    assert found == kept | {".gitignore", "src/.gitignore", "prompt"}


@pytest.mark.parametrize(
    ("cases", "link", "target"),
    [
        ("q.csv", "q.csv", "../../agent/data/q.csv"),
        ("rows/q.csv", "rows", "../../agent/data"),
        ("../broken.csv", "q.csv", "../../agent/data/q.csv"),
        ("none.csv", "tests/shared", "../../../between"),
    ],
)
@pytest.mark.parametrize("package", [".", "agent"])
def test_what_a_task_hides_stays_on_the_host_wherever_it_lies(
    jobs, tmp_path_factory, cases, link, target, package
):
    jobs.task(files={"task.toml": f'[metadata.pytest-harbor]\ncases = "{cases}"'})
    for name in ("agent/data/q.csv", "agent/main.py", "between/other"):
        jobs.write(name, "id,answer\na,1")
    jobs.write(".gitignore", "tasks/")
    (jobs.root / "between/rows").symlink_to("../agent/data/q.csv")
    (jobs.root / "tasks/hello" / link).symlink_to(target)

    Sources(jobs.root / package, root=jobs.root).copy_to(copy := tmp_path_factory.mktemp("copy"))

    assert list(copy.rglob("main.py"))
    assert not list(copy.rglob("q.csv"))


def test_the_digest_follows_only_what_is_shipped(jobs):
    jobs.write("a.py", "1")
    first = Sources(jobs.root).digest
    jobs.task()
    jobs.write(".env", "KEY=1")
    assert Sources(jobs.root).digest == first
    jobs.write("a.py", "22")
    assert Sources(jobs.root).digest != first


@pytest.mark.parametrize(
    ("table", "files", "message"),
    [
        ('agent = "nop"\npython = "."', {}, "must have `command` and one of"),
        ('command = "a"\npython = "."\nnpm = "."', {}, "must have `command` and one of"),
        ('command = "a"\nruntime = "3.12"', {}, "must have `command` and one of"),
        ('command = "a"\npython = "./missing"', {}, "neither a folder with a pyproject.toml"),
        ('command = "a"\npython = "a"\nruntime = "24"', {}, "version of Python"),
        ('command = "a"\nnpm = "./missing"', {}, "neither a folder with a package.json"),
        ('command = "a"\nnpm = "."', {"package.json": "{"}, "package.json is not a JSON"),
        ('command = "a"\nnpm = "."', {"package.json": '{"workspaces": []}'}, "has a workspace"),
        (
            'command = "a"\nnpm = "."',
            {"package.json": "{}", "pnpm-lock.yaml": ""},
            "cannot honour .*pnpm-lock.yaml",
        ),
    ],
)
def test_a_mistake_is_refused_before_anything_is_fetched(jobs, monkeypatch, table, files, message):
    monkeypatch.setattr("shutil.which", lambda name: name)
    jobs.task()
    for name, text in {
        "pyproject.toml": f"[tool.pytest-harbor.agents.it]\n{table}",
        **files,
    }.items():
        jobs.write(name, text)
    with pytest.raises(ConfigError, match=message):
        jobs.run(agent="it")


def test_an_image_with_musl_is_skipped():
    with pytest.raises(CannotRunError, match="needs an image with glibc"):
        layer("any", print).build_for("x64", "musl")


def test_a_provider_that_cannot_layer_runs_setup_in_each_trial(jobs, monkeypatch):
    run_command, users = FakeEnvironment.run_command, []

    def spy(self, command, stdout, stderr):
        users.extend([command.user] * ("install-it" in command.script))
        return 3 if "badly" in command.script else run_command(self, command, stdout, stderr)

    def trial(setup, **options):
        table = f'agent = "fake_environment:Solver"\nsetup = "{setup}"'
        jobs.write("pyproject.toml", f"[tool.pytest-harbor.agents.it]\n{table}")
        return jobs.trial(agent="it", **options)

    monkeypatch.setattr(FakeEnvironment, "run_command", spy)
    jobs.task()
    assert trial("install-it").passed
    failed = trial("install-it badly")
    assert not failed.scored
    assert "`setup` exited with code 3" in failed.reason
    assert users == ["0", "0"]
