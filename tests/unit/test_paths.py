"""Copying and removing folders."""

import inspect
import os
import sys

from pytest_harbor import paths


def test_a_copy_has_no_link_that_leads_out_and_nothing_that_is_no_file(tmp_path):
    source = tmp_path / "source"
    (source / "sub").mkdir(parents=True)
    for name in ("file", "skipped", "sub/skipped"):
        (source / name).write_text(name)
    for name, target in {"inner": "../file", "up": "../..", "absolute": source / "file"}.items():
        (source / "sub" / name).symlink_to(target)
    os.mkfifo(source / "pipe")

    for _ in range(2):
        paths.copy_tree(source, tmp_path / "copy", leave_out=["skipped"])

    copied = [name for name, _ in paths.walk_tree(tmp_path / "copy")]
    assert copied == ["file", "sub", "sub/inner", "sub/skipped"]
    assert (tmp_path / "copy/sub/inner").read_text() == "file"


def test_copying_and_removing_do_not_recurse(tmp_path):
    (tmp_path / ("old" + "/a" * 99)).mkdir(parents=True)
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(len(inspect.stack(0)) + 80)
    try:
        paths.copy_tree(tmp_path / "old", tmp_path / "new")
        paths.remove_tree(tmp_path / "old")
    finally:
        sys.setrecursionlimit(limit)

    assert os.listdir(tmp_path) == ["new"]
    assert len(list(paths.walk_tree(tmp_path))) == 100
