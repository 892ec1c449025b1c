"""The README's first commands, in an empty environment outside the checkout."""

import os
import re
import shutil
import subprocess
import venv

import pytest

from manual import ROOT, blocks, type_in
from repositories import Repository

# pytester moves HOME.
PIP_SETTINGS = os.path.expanduser("~/.config/pip/pip.conf")


@pytest.fixture
def clone(tmp_path):
    """A repository of the working tree, less what git ignores."""
    repository = Repository(tmp_path / "clone")
    unwanted = shutil.ignore_patterns(".git", ".tox", ".venv")
    shutil.copytree(ROOT, repository.path, ignore=unwanted, dirs_exist_ok=True)
    repository.commit()
    return repository


def wheel(clone):
    """By way of the source archive, so that a file missing from either shows."""
    subprocess.run(["uv", "build", "--quiet"], cwd=clone.path, check=True)
    (built,) = clone.path.glob("dist/*.whl")
    return built


def git_url(clone):
    return f"git+{clone.url}"


@pytest.mark.parametrize("source", [wheel, git_url])
def test_install_init_and_run(clone, project, tmp_path, monkeypatch, source):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    if os.path.exists(PIP_SETTINGS):
        monkeypatch.setenv("PIP_CONFIG_FILE", PIP_SETTINGS)
    venv.create(tmp_path / "empty", with_pip=True)
    programs = tmp_path / "empty/bin"
    commands = blocks("README.md", "sh")[0].replace("/path/to/pytest-harbor", str(source(clone)))

    run = type_in(project, commands, programs)

    assert run.ret == 0
    shown = re.sub(r" +[\d.]+s$", "", blocks("README.md", "text")[0], flags=re.MULTILINE)
    run.stdout.fnmatch_lines([f"{line}*" for line in shown.splitlines()], consecutive=True)
    skill = re.search(r"the skill in (.*)", run.stdout.str())[1]
    assert skill.startswith(str(tmp_path / "empty"))
    assert os.path.isfile(f"{skill}/SKILL.md")
    assert "<script" in (project.job / "report.html").read_text("utf-8")
