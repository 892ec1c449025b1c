"""`[metadata.pytest-harbor]` is read strictly, since nothing else would notice a slip in it."""

import pytest

from pytest_harbor.tasks.task import Task


def load(folder, toml):
    (folder / "task.toml").write_text(toml)
    return Task.load(folder)


def test_a_task_without_the_table_declares_nothing(tmp_path):
    task = load(tmp_path, "[metadata.harbor.lint]\nignore = []\n[metadata.pytest]\nargs = 1")
    assert (task.load_error, task.score_range, task.may_change) == (None, None, ())


@pytest.mark.parametrize("stated", ["[-1, 2.5]", '"-1..2.5"', '" -1 .. 25e-1 "'])
def test_a_score_range_is_a_pair_or_a_string(tmp_path, stated):
    task = load(tmp_path, f"[metadata.pytest-harbor]\nscore_range = {stated}")
    assert task.score_range == (-1, 2.5)
    assert not task.warnings


def test_paths_that_may_change_are_normalised(tmp_path):
    task = load(tmp_path, '[metadata.pytest-harbor]\nmay_change = ["/etc//./a/", "/bin/*", "/"]')
    assert task.may_change == ("/etc/a", "/bin/*", "/")


@pytest.mark.parametrize(
    ("line", "said"),
    [
        *(
            (f"score_range = {wrong}", "score_range: must be two numbers")
            for wrong in ("100", "[1]", "[1, 1]", "[9, 0]", '"0-9"', '"0...9"', "[false, true]")
        ),
        ("score_range = [0, inf]", "finite"),
        ('may_change = "/bin"', "must be a list"),
        ('may_change = ["bin"]', "absolute"),
        ('may_change = ["/a/../b"]', "without .."),
        ("score-range = [0, 9]", "did you mean score_range?"),
        ("colour = 1", "unknown key colour"),
    ],
)
def test_a_wrong_setting_is_refused(tmp_path, line, said):
    error = load(tmp_path, f"[metadata.pytest-harbor]\n{line}").load_error
    assert "metadata.pytest-harbor" in error
    assert said in error


@pytest.mark.parametrize(
    "name", ["pytest_harbor", "Pytest-Harbor", "pytest-harbour", "pytest.harbor"]
)
def test_a_misspelt_table_is_refused(tmp_path, name):
    task = load(tmp_path, f"[metadata.{name}]\nscore_range = [0, 9]")
    assert "name it [metadata.pytest-harbor]" in task.load_error
