"""A trial's `changes.json`: the files that the agent added, changed and removed."""

from pydantic import Field

from pytest_harbor.results.model import Stored

CHANGES_FILE = "changes.json"


class FileChanges(Stored):
    """Lists absolute paths in the container, those in the working directory first."""

    added: list[str] = Field(default_factory=list)
    changed: list[str] = Field(default_factory=list)
    #: A removed folder stands for all that it held.
    removed: list[str] = Field(default_factory=list)
    #: A unified diff of each text file in the working directory, by its path.
    diffs: dict[str, str] = Field(default_factory=dict)
    #: Whether a path or a part of a diff was left out, to keep the file small.
    truncated: bool = False
