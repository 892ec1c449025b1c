"""Tells task and job folders from others. Every pytest run imports this, so it stays light."""

import os
from pathlib import Path

CONFIG_FILE = "task.toml"


def _has(folder: Path, *names: str) -> bool:
    return any(os.path.lexists(os.path.join(folder, name)) for name in names)


def is_task(folder: Path) -> bool:
    """Whether `folder` is meant as a task, sound or not."""
    if _has(folder, CONFIG_FILE):
        # A Python project may have a task.toml for some other tool.
        is_project = _has(folder, "pyproject.toml", "setup.py")
        return not is_project or _has(folder, "instruction.md", "steps", "tests/test.sh")
    return _has(folder, "instruction.md") and _has(folder, "tests/test.sh", "solution/solve.sh")


def is_job(folder: Path) -> bool:
    """Whether `folder` is a job of ours or of Harbor's, and so holds files that agents wrote."""
    return _has(folder, "job.log") and _has(folder, "config.json")


def is_untrusted(path: Path) -> bool:
    """Whether `path` is, or lies in, a task or job folder."""
    return any(is_task(folder) or is_job(folder) for folder in (path, *path.parents))
