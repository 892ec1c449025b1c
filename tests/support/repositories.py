"""Git repositories of tasks, on this machine."""

import shutil
import subprocess
import tempfile
from pathlib import Path

from cases import Case, write


class Repository:
    def __init__(self, path):
        self.path = path
        self.url = path.as_uri()
        path.mkdir()
        self.git("init", "--initial-branch=main")

    def git(self, *args):
        who = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
        command = ["git", *who, "-C", self.path, *args]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    def add(self, *tasks, files=None):
        """Commit `cases.HELLO`, with `files` laid over it, at each of these paths."""
        for task in tasks:
            with tempfile.TemporaryDirectory() as scratch:
                made = write(Case("task", "format", "", files or {}), Path(scratch))
                shutil.copytree(made, self.path / task, dirs_exist_ok=True)
        return self.commit()

    def commit(self):
        self.git("add", "--all")
        self.git("commit", "--message=Change")
        return self.git("rev-parse", "HEAD")


def collected(result):
    assert result.ret == 0, result.stderr.str()
    return [line for line in result.outlines if "::" in line]
