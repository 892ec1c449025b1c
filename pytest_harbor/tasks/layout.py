"""Finds files and folders that are named almost as the task format wants, and so go unread."""

import os
import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from pathlib import Path

from pytest_harbor.tasks.problems import Problem, file_problem

#: What other tools, and older task formats, call the same thing.
_OTHER_NAMES = {
    "Dockerfile": ("Containerfile",),
    "docker-compose.yaml": ("docker-compose.yml", "compose.yaml", "compose.yml"),
    "instruction.md": ("instruction", "instructions.md", "instruction.markdown"),
    "solve.sh": ("solve", "solve.bash", "solution.sh"),
    "test.sh": ("test.bash", "tests.sh", "run-tests.sh"),
    "setup.sh": ("setup.bash",),
    "workdir": ("workingdir", "workspace"),
}
_FOLDERS = ("environment", "tests", "solution", "steps", "workdir")


def near_names(folder: Path, *wanted: str, are_folders: bool = False) -> Iterator[Problem]:
    """Report each entry of `folder` that is probably meant to have one of the `wanted` names."""
    # A listing keeps letter case where the disk ignores it, so the result is the same everywhere.
    present = sorted(os.listdir(folder)) if folder.is_dir() else []
    for name in wanted:
        is_folder = are_folders or name in _FOLDERS
        if name in present and is_folder and (folder / name).is_file():
            yield file_problem(
                folder / name,
                "is a file and must be a folder. If it was a link, check the task out again with"
                " `git -c core.symlinks=true`",
            )
        for other in present:
            if other in wanted or not (other.lower() == name.lower() or name not in present):
                continue
            if _is_near(other, name, is_folder) and (folder / other).is_dir() == is_folder:
                fix = f"merge it into {name}" if name in present else f"rename it {name}"
                yield file_problem(folder / other, f"is not read under that name; {fix}")


def _is_near(found: str, name: str, is_folder: bool) -> bool:
    letters = _letters(found)
    if letters in map(_letters, (name, f"{name}.txt", f"{name}{Path(name).suffix}")):
        return found.startswith(".") == name.startswith(".")
    if letters in map(_letters, _OTHER_NAMES.get(name, ())):
        return True
    # A slip of one letter counts. A longer name, such as Dockerfile.dev, is another file.
    is_slip = SequenceMatcher(None, letters, _letters(name)).ratio() >= 0.8
    same_kind = is_folder or Path(found).suffix.lower() == Path(name).suffix
    has_number = re.search(r"\d", found) or re.search(r"\d", name)
    return is_slip and same_kind and not has_number and abs(len(found) - len(name)) <= 1


def _letters(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
