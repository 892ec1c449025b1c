"""Writes a new task that is sound as it stands, for its author to change."""

import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from pytest_harbor.errors import ConfigError
from pytest_harbor.tasks.discovery import CONFIG_FILE

BASE_IMAGE = "debian:bookworm-slim"

_TEMPLATES = Path(__file__).with_name("templates")
_STEP_FILES = (
    "instruction.md",
    "solution/solve.sh",
    "tests/test.sh",
    "tests/test_outputs.py",
    "tests/ctrf.py",
)
_FROM = f"FROM {BASE_IMAGE}\n"
_SHARED = """
[metadata.harbor.lint]
# The agent is not root, and test.sh loads nothing that the agent can write.
ignore = ["shared-verifier"]
"""


def write_task(folder: Path, make_files: Callable[[], Mapping[str, bytes]]) -> list[Path]:
    """Write a task's files, which are made only once `folder` is known to be fit for them."""
    if "[" in str(folder) or "::" in str(folder):
        raise ConfigError(
            f"pytest cannot be given {folder}, since it reads [ and :: as part of a test's name;"
            " choose a name without them"
        )
    with new_folder(folder):
        files = {folder / name: content for name, content in make_files().items()}
        for path, content in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o777 if path.suffix == ".sh" else 0o666, exist_ok=False)
            path.write_bytes(content)
    return list(files)


@contextmanager
def new_folder(folder: Path) -> Iterator[None]:
    """Make `folder`, which may exist if it is empty. If the block fails, nothing is left in it."""
    try:
        existed = folder.exists()
        if existed and (not folder.is_dir() or any(folder.iterdir())):
            raise ConfigError(
                f"{folder} already exists and is never overwritten; choose a new name"
            )
        folder.mkdir(parents=True, exist_ok=True)
        try:
            yield
        except BaseException:
            for path in folder.iterdir() if existed else [folder]:
                shutil.rmtree(path) if path.is_dir() else path.unlink()
            raise
    except OSError as error:
        raise ConfigError(f"{folder} cannot be made: {error.strerror}") from None


def sample_files(separate_verifier: bool, steps: int | None) -> dict[str, bytes]:
    """Return the files of a small task, by their names."""
    names = [f"step-{number + 1}" for number in range(steps or 0)]
    return {name: text.encode() for name, text in _files(names, separate_verifier)}


def _files(steps: list[str], separate: bool) -> Iterator[tuple[str, str]]:
    answers = {f"steps/{step}/": f"/app/{step}.txt" for step in steps} or {"": "/app/hello.txt"}
    config, pytest_layer = template(CONFIG_FILE), template("pytest.Dockerfile")
    if separate:
        artifacts = ", ".join(f'"{path}"' for path in answers.values())
        config = (
            f"# The verifier has a container of its own, and sees only these.\n"
            f'artifacts = [{artifacts}]\n\n{config}environment_mode = "separate"\n'
        )
    else:
        config += _SHARED
    yield CONFIG_FILE, config + "".join(f'\n[[steps]]\nname = "{step}"\n' for step in steps)
    tools = "" if separate else pytest_layer
    yield "environment/Dockerfile", _FROM + tools + template("environment.Dockerfile")
    for prefix, answer in answers.items():
        for name in _STEP_FILES:
            yield prefix + name, template(Path(name).name, ANSWER=answer)
        if separate:
            yield f"{prefix}tests/Dockerfile", f"{_FROM}{pytest_layer}COPY . /tests/\n"


def template(name: str, **values: str) -> str:
    """Return a template with each `@KEY@` filled in."""
    text = (_TEMPLATES / f"{name}.in").read_text(encoding="utf-8")
    return re.sub(r"@([A-Z]+)@", lambda key: values[key[1]], text)
