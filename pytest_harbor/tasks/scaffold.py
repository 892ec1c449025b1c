"""Writes a new task that is sound as it stands, for its author to change."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_harbor.errors import ConfigError
from pytest_harbor.tasks.discovery import CONFIG_FILE

_TEMPLATES = Path(__file__).with_name("templates")
_STEP_FILES = ("instruction.md", "solution/solve.sh", "tests/test.sh", "tests/test_outputs.py")
_FROM = "FROM debian:bookworm-slim\n"
_SHARED = """
[metadata.harbor.lint]
# The agent is not root, and test.sh loads nothing that the agent can write.
ignore = ["shared-verifier"]
"""


def create_task(folder: Path, *, separate_verifier: bool, steps: int | None) -> list[Path]:
    """Write the task, and return the files that it consists of."""
    if "[" in str(folder) or "::" in str(folder):
        raise ConfigError(
            f"pytest cannot be given {folder}, since it reads [ and :: as part of a test's name;"
            " choose a name without them"
        )
    names = [f"step-{number + 1}" for number in range(steps or 0)]
    files = {folder / name: text for name, text in _files(names, separate_verifier)}
    with new_folder(folder):
        for path, text in files.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(0o777 if path.suffix == ".sh" else 0o666, exist_ok=False)
            path.write_bytes(text.encode())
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


def _files(steps: list[str], separate: bool) -> Iterator[tuple[str, str]]:
    answers = {f"steps/{step}/": f"/app/{step}.txt" for step in steps} or {"": "/app/hello.txt"}
    config, pytest_layer = _template(CONFIG_FILE), _template("pytest.Dockerfile")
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
    yield "environment/Dockerfile", _FROM + tools + _template("environment.Dockerfile")
    for prefix, answer in answers.items():
        for name in _STEP_FILES:
            yield prefix + name, _template(Path(name).name).replace("@ANSWER@", answer)
        if separate:
            yield f"{prefix}tests/Dockerfile", f"{_FROM}{pytest_layer}COPY . /tests/\n"


def _template(name: str) -> str:
    return (_TEMPLATES / f"{name}.in").read_text(encoding="utf-8")
