"""Makes the files of a task from a commit that fixes a bug."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from pytest_harbor.errors import ConfigError
from pytest_harbor.tasks.commits import Commit
from pytest_harbor.tasks.scaffold import BASE_IMAGE, template

_TEST_PATH = re.compile(
    r"(^|/)([Tt]ests?|specs?|testdata|e2e|__(tests|snapshots|mocks)__)/"
    r"|(^|/)(test_[^/]*|tests?\.\w+|conftest\.py)$"
    r"|([_.-](test|spec)|[A-Za-z0-9]Tests?)\.\w+$"
)


@dataclass(frozen=True)
class BugFix:
    commit: Commit
    #: The shell command that runs the tests, and exits with 0 if they pass.
    command: str
    #: The globs of the test files. With none, they are known by their usual names.
    test_files: Sequence[str] = ()
    image: str | None = None
    installs: Sequence[str] = ()

    @property
    def tests(self) -> list[str]:
        """List the changed paths that are hidden from the agent."""
        return list(filter(self._is_test, self.commit.changed))

    @property
    def solution(self) -> list[str]:
        return [path for path in self.commit.changed if not self._is_test(path)]

    def files(self) -> dict[str, bytes]:
        """Return the task's files by their names."""
        self._check()
        commit = self.commit
        texts = {
            "task.toml": template("commit/task.toml", COMMIT=commit.sha),
            "instruction.md": template("commit/instruction.md"),
            "environment/Dockerfile": template(
                "commit/Dockerfile",
                IMAGE=self.image or BASE_IMAGE,
                TOOLS="" if self.image else template("commit/tools.Dockerfile"),
                INSTALL="".join(f"RUN {command}\n" for command in self.installs),
            ),
            "solution/solve.sh": template("commit/solve.sh", REMOVED=_words(self._removed())),
            "tests/test.sh": template(
                "commit/test.sh", REMOVED=_words(self.tests), COMMAND=shlex.quote(self.command)
            ),
            "tests/ctrf.py": template("ctrf.py"),
        }
        return {name: text.encode() for name, text in texts.items()} | {
            "environment/repository.tar.gz": commit.parent_archive(),
            "solution/fix.tar.gz": commit.archive(self.solution),
            "tests/tests.tar.gz": commit.archive(filter(self._is_test, commit.after)),
        }

    def _check(self) -> None:
        short, fix = self.commit.sha[:12], "If that is wrong, name them with --test-files GLOB"
        if not self.command.strip():
            raise ConfigError("--test is empty; give the command that runs the tests")
        if any("\n" in text for text in (self.image or "", *self.installs)):
            raise ConfigError("--image and --install take one line; repeat --install for more")
        if moved := sorted({*self.commit.submodules} & {*self.commit.changed}):
            raise ConfigError(f"{short} changes the submodule {moved[0]}; choose another commit")
        if not any(path in self.commit.after for path in self.tests):
            raise ConfigError(f"{short} adds or changes no test file. {fix}.")
        if not self.solution:
            raise ConfigError(f"{short} changes only test files, so it holds no fix. {fix}.")

    def _is_test(self, path: str) -> bool:
        if not self.test_files:
            return bool(_TEST_PATH.search(path))
        globs = (glob.removeprefix("./").rstrip("/") for glob in self.test_files)
        return any(fnmatchcase(path, glob) or fnmatchcase(path, f"{glob}/*") for glob in globs)

    def _removed(self) -> list[str]:
        """List what the solution replaces or deletes, and the folders that the commit empties."""
        kept = {folder for path in self.commit.after for folder in PurePosixPath(path).parents}
        folders = {folder for path in self.solution for folder in PurePosixPath(path).parents}
        return sorted({*self.solution, *map(str, folders - kept)})


def _words(paths: list[str]) -> str:
    """Quote paths for bash. One with unusual bytes is spelt in hex, to keep the script plain."""

    def quoted(path: str) -> str:
        spelt = "".join(f"\\x{byte:02x}" for byte in os.fsencode(path))
        return shlex.quote(path) if path.isprintable() else f"$'{spelt}'"

    return " \\\n        ".join(map(quoted, paths))
