"""Tells task and job folders from others. Every pytest run imports this, so it stays light.

Names match in any letter case, so that `Task.toml` is seen, and then used or refused.
"""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

CONFIG_FILE = "task.toml"

#: The folders in which a task keeps code that is meant for its containers.
_TASK_FOLDERS = frozenset({"environment", "solution", "steps", "tests"})
#: The parts of a task besides its `task.toml`, each with the files that show it.
_PARTS = {
    "instruction": ("instruction.md", "steps/*/instruction.md"),
    "solution": ("solution/solve.sh", "steps/*/solution/solve.sh"),
    "verifier": ("tests/test.sh", "tests/test.bat", "steps/*/tests/test.sh"),
    "environment": ("environment/dockerfile", "environment/docker-compose.yaml"),
}
#: A folder with nothing but these is what is left of a task, and holds no project.
_REMAINS = frozenset({CONFIG_FILE, "readme.md", "environment", "solution"})
#: What `_entries` looks up one by one in a folder that may be entered but not listed.
_TELLING_NAMES = (CONFIG_FILE, "instruction.md", "config.json", "job.log", *_TASK_FOLDERS)

# A broken task.toml must be recognised too, so these stand in for a TOML parser.
_HARBOR_TABLE = re.compile(
    r"^[ \t]*\[(verifier[].]|(agent|environment)][^[]*?(timeout_sec|docker_image))", re.MULTILINE
)
_TABLE = re.compile(r"^[ \t]*\[+[ \t]*([\w-]+)[\w. -]*]+[ \t]*(?:#.*)?$", re.MULTILINE)
_KEY = re.compile(r"^[ \t]*([\w-]+)[\w. -]*=", re.MULTILINE)
_HARBOR_KEYS = frozenset(
    {"agent", "artifacts", "environment", "metadata", "multi_step_reward_strategy", "solution"}
    | {"schema_version", "source", "steps", "task", "verifier", "version"}
)
_CONFIG_CHARACTERS_READ = 16_384
_LONGEST_LINK = 256

#: How many levels are searched in `node_modules` and behind a link, either of which can be vast.
_SHALLOW_LEVELS = 2
#: A folder with one of these is a virtual environment or a tool's cache.
_GENERATED = frozenset({"pyvenv.cfg", "conda-meta", "cachedir.tag"})


def is_task(folder: Path) -> bool:
    """Return whether `folder` is meant as a task, sound or not."""
    return _signs_of_a_task(folder) >= 2


def is_job(folder: Path) -> bool:
    """Return whether `folder` is a job of ours or of Harbor's, finished or not."""
    names = _entries(folder)
    if "config.json" not in names or names.keys().isdisjoint({"job.log", "lock.json"}):
        return False
    return "pyvenv.cfg" in names or any(_is_trial(folder / name) for name in names.values())


def is_task_or_job(folder: Path) -> bool:
    return is_task(folder) or is_job(folder)


def enclosing(path: Path) -> Path | None:
    """Return the nearest task or job folder that `path` is, or lies in."""
    return next(filter(is_task_or_job, (path, *path.parents)), None)


def extras(folder: Path, *, is_run: bool = False) -> list[Path]:
    """Return what a task or job folder holds besides the places for a task's or an agent's code.

    Those places are trusted to hold no tests of the project only where `folder` is a task beyond
    doubt, so that a mistake here can never hide a test. Without a `task.toml` it may be a project,
    unless it `is_run` as a task, which reports that the file is missing.
    """
    paths = _children(folder)
    if _signs_of_a_task(folder) > 2 and (is_run or CONFIG_FILE in _entries(folder)):
        return [path for path in paths if path.name.casefold() not in _TASK_FOLDERS]
    return [path for path in paths if not _is_trial(path)] if is_job(folder) else paths


def walk(path: Path, levels: float = float("inf")) -> Iterator[Path]:
    """Yield `path` and all below it, but enter no task, job, `.git` or generated folder."""
    stack = [(path, levels)]
    while stack:
        path, levels = stack.pop()
        yield path
        if levels < 1 or path.name == ".git" or not os.path.isdir(path):
            continue
        if _GENERATED.isdisjoint(_entries(path)) and not is_task_or_job(path):
            if path.name == "node_modules" or os.path.islink(path):
                levels = min(levels, _SHALLOW_LEVELS)
            stack += ((child, levels - 1) for child in reversed(_children(path)))


def is_out_of_reach(path: Path) -> bool:
    """Return whether `path` could hold tasks that cannot be seen.

    That is an unreadable folder, a git submodule that is not checked out, a link to a folder that
    was checked out as text, or a broken link that is not named like a file.
    """
    if os.path.isdir(path):
        if not os.access(path, os.R_OK | os.X_OK):
            return True
        return not _entries(path) and _is_submodule(path)
    if (target := link_in_text(path)) and os.path.isdir(target):
        return any(map(is_task, walk(target, _SHALLOW_LEVELS)))
    if not os.path.islink(path) or os.path.exists(path) or path.name.startswith(".#"):
        return False
    return not path.suffix[1:].isalpha() or any(map(is_task, _children(path.parent)))


def link_in_text(file: Path) -> Path | None:
    """Return what `file` names, if it looks like a link that git wrote with `core.symlinks` off."""
    if not os.path.isfile(file) or os.path.getsize(file) > _LONGEST_LINK:
        return None
    text = _start_of(file)
    target = file.parent / text
    is_path = text.isprintable() and text.strip("./") and not os.path.isabs(text)
    return target if is_path and target != file and os.path.exists(target) else None


def _signs_of_a_task(folder: Path) -> int:
    """Count the evidence: a task's parts, and what its `task.toml` says. Two signs make a task."""
    names = _entries(folder)
    if names.keys().isdisjoint({CONFIG_FILE, "instruction.md", "solution", "steps"}):
        return 0
    parts = {
        part
        for part, patterns in _PARTS.items()
        if any(_has(folder, pattern.split("/")) for pattern in patterns)
    }
    if CONFIG_FILE not in names:
        # Any project may have a tests/test.sh and a Dockerfile.
        return len(parts) if parts & {"instruction", "solution"} else 0
    signs = _signs_in_config(folder / names[CONFIG_FILE])
    if signs and not parts and all(name in _REMAINS or name.startswith(".") for name in names):
        return 2
    is_project = "instruction" not in parts and {"pyproject.toml", "setup.py"} & names.keys()
    return len(parts) + signs - bool(is_project)


def _signs_in_config(file: Path) -> int:
    """Return 2 for a `task.toml` that is plainly Harbor's, 0 for another tool's, and else 1."""
    text = _start_of(file)
    if _HARBOR_TABLE.search(text):
        return 2
    before_tables = _TABLE.split(text, maxsplit=1)[0]
    return int({*_KEY.findall(before_tables), *_TABLE.findall(text)} <= _HARBOR_KEYS)


def _is_trial(folder: Path) -> bool:
    names = _entries(folder).keys()
    has_logs = bool(names & {"agent", "verifier"}) and folder.name not in ("src", "test", "tests")
    return has_logs or "trial.log" in names


def _is_submodule(folder: Path) -> bool:
    return any(
        parent / listed.strip() == folder
        for parent in folder.parents
        for listed in re.findall(r"\bpath\s*=(.+)", _start_of(parent / ".gitmodules"))
    )


def _has(folder: Path, pattern: list[str]) -> bool:
    if not pattern:
        return True
    found = (name for key, name in _entries(folder).items() if pattern[0] in (key, "*"))
    return any(_has(folder / name, pattern[1:]) for name in found)


def _entries(folder: Path) -> dict[str, str]:
    """Return the names in `folder` by their lower-case form, which wins where there are twins."""
    try:
        names = sorted(os.listdir(folder))
    except PermissionError:
        names = [name for name in _TELLING_NAMES if os.path.lexists(folder / name)]
    except OSError:
        names = []
    return {name.casefold(): name for name in names}


def _children(folder: Path) -> list[Path]:
    with suppress(OSError):
        return sorted(folder.iterdir())
    return []


def _start_of(file: Path) -> str:
    if os.path.isfile(file):  # Opening a pipe would block.
        with suppress(OSError), open(file, encoding="utf-8-sig", errors="replace") as stream:
            return stream.read(_CONFIG_CHARACTERS_READ)
    return ""
