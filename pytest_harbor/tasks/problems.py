"""Describes what is wrong with a task as data, for a run to raise and for lint to list."""

from dataclasses import dataclass
from pathlib import Path

from pytest_harbor.errors import TaskError

INVALID_FILES = "invalid-task-files"
INVALID_CONFIG = "invalid-task-config"

#: The way to a value in a TOML or YAML file, such as `("agent", "user")`.
Keys = tuple[str | int, ...]


@dataclass(frozen=True)
class Problem:
    path: Path
    #: The cause, then the fix.
    message: str
    #: The lint rule that reports it.
    rule: str = INVALID_FILES
    #: Either the line or the keys that lead to it, where one is known.
    line: int | None = None
    keys: Keys = ()
    #: Whether it breaks a run. Otherwise it is a warning.
    fatal: bool = True
    #: Whether the file's name starts the sentence, as in "X is missing".
    file_is_subject: bool = False
    #: Whether right work may fail for it. Then a pass still counts, and a miss is unscored.
    may_cause_miss: bool = False

    def __str__(self) -> str:
        return encodable(f"{self.path}{' ' if self.file_is_subject else ': '}{self.message}")


def file_problem(
    path: Path, predicate: str, rule: str = INVALID_FILES, line: int | None = None
) -> Problem:
    """Return the problem that is stated by the file's name followed by `predicate`."""
    return Problem(path, predicate, rule, line, file_is_subject=True)


def damaged_file(path: Path, predicate: str) -> Problem:
    """Return the warning for a damaged file that the task may or may not depend on."""
    return Problem(path, predicate, fatal=False, file_is_subject=True, may_cause_miss=True)


def file_error(path: Path, predicate: str) -> TaskError:
    return TaskError(file_problem(path, predicate))


def problem_of(error: TaskError | OSError, folder: Path) -> Problem:
    """Return the problem that an error carries, or else one of the whole `folder`."""
    if isinstance(error, OSError):
        return file_problem(Path(error.filename or folder), f"cannot be read: {error.strerror}")
    cause = error.args[0]
    return cause if isinstance(cause, Problem) else Problem(folder, str(cause))


def encodable(text: str) -> str:
    r"""Spell each byte of a file name that is not UTF-8 as `\xe9`, so that any sink takes it."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
