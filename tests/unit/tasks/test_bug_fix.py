import io
import os
import shutil
import subprocess
import tarfile

import pytest
from click.testing import CliRunner

from pytest_harbor.cli import main
from pytest_harbor.tasks import files
from pytest_harbor.tasks.bug_fix import BugFix
from pytest_harbor.tasks.commits import Commit
from repositories import Repository

ODD = "it's $(odd)\n-café"


def write(repository, contents):
    for name, content in contents.items():
        (repository.path / name).parent.mkdir(parents=True, exist_ok=True)
        (repository.path / name).write_bytes(content)


def tree(folder):
    paths = (path for path in files.walk(folder) if ".git" not in path.parts)
    return {path.relative_to(folder): files.state(path) for path in paths}


@pytest.fixture
def repository(tmp_path):
    repository = Repository(tmp_path / "project")
    write(repository, {"first": b"1"})
    repository.commit()
    names = ("old/name", "gone", "run", "file", "folder/inner", "tests/gone", "tests/same", ODD)
    write(repository, {name: name.encode() for name in names})
    write(repository, {".gitattributes": b"tests export-ignore\n", "lines": b"a\nb\n"})
    repository.commit()
    return repository


def test_the_solution_and_the_tests_turn_the_parent_into_the_commit(
    repository, tmp_path, monkeypatch
):
    source, before = repository.path, tree(repository.path)
    repository.git("mv", "old/name", "renamed")
    repository.git("rm", "-r", "gone", "file", "folder", "tests/gone")
    shutil.rmtree(source / "old", ignore_errors=True)
    write(repository, {"file/inner": b"\0\xff", "folder": b"\r\n", ODD: b"", "tests/new": b"new"})
    (source / "run").chmod(0o755)
    (source / "link").symlink_to("run")
    fixed, after = repository.commit(), tree(source)
    write(repository, {"later": b"later"})
    repository.git("tag", "later", repository.commit())
    (tmp_path / "gitconfig").write_text("[core]\nautocrlf = true\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "gitconfig"))

    fix = BugFix(Commit(f"{repository.url}@{fixed}", tmp_path), "true")
    made, app = fix.files(), tmp_path / "app"

    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    with tarfile.open(fileobj=io.BytesIO(made["environment/repository.tar.gz"])) as archive:
        archive.extractall(app, filter="tar")
    assert tree(app) == before
    parent = repository.git("rev-list", "--objects", "--no-walk", "--no-object-names", f"{fixed}^")
    repository.path = app
    held = repository.git("cat-file", "--batch-all-objects", "--batch-check=%(objectname)")
    assert sorted(held.split()) == sorted(parent.split())
    assert (repository.git("status", "--short"), repository.git("fsck")) == ("", "")
    assert str(source) not in (app / ".git" / "config").read_text()

    assert fix.tests == ["tests/gone", "tests/new"]
    (app / "tests" / "same").write_text("changed by the agent")
    for name in ("solution/fix.tar.gz", "tests/tests.tar.gz"):
        (tmp_path / os.path.basename(name)).write_bytes(made[name])
    for name in ("solution/solve.sh", "tests/test.sh"):
        script = made[name].decode().replace("cd /app", "cd .").replace("/logs/verifier/", "../")
        script = script.replace(f"-xzmf /{name.partition('/')[0]}/", "-xzmf ../")
        subprocess.run(["bash", "-c", script], cwd=app, check=True)
    assert tree(app) == after


@pytest.mark.parametrize(
    ("changed", "options", "message"),
    [
        (["src/latest.py"], [], "adds or changes no test file"),
        (["a.test.js", "b_test.go", "CTest.java", "test_d.py"], [], "changes only test files"),
        (["checks/a"], ["--test-files=./checks/"], "changes only test files"),
        (["a"], ["--from-commit=project@HEAD~2"], "has no parent"),
        (["a"], ["--from-commit=project@nosuch"], "has no commit nosuch"),
        (["a"], ["--from-commit=absent@HEAD"], "git cannot read the repository"),
        (["a"], ["--from-commit=git@host:project"], "takes REPO@SHA"),
        (["a"], ["--steps=2"], "give it alone"),
        (["a"], ["--test= "], "--test is empty"),
    ],
)
def test_what_is_no_bug_fix_leaves_no_folder(repository, monkeypatch, changed, options, message):
    write(repository, dict.fromkeys(changed, b"new"))
    repository.commit()
    monkeypatch.chdir(repository.path.parent)

    arguments = ["init", "task", "--from-commit=project@HEAD", "--test=true", *options]
    result = CliRunner().invoke(main, arguments)

    assert (result.exit_code, os.path.exists("task")) == (4, False)
    assert message in result.output
