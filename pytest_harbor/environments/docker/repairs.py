"""Repairs the scripts of a build context, in a copy."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_harbor.tasks import files, scripts
from pytest_harbor.tasks.dockerfile import instructions


@contextmanager
def repaired_context(context: Path, dockerfile: Path, text: str) -> Iterator[Path]:
    """The build context, or a copy of it in which the scripts that will be run can run."""
    damaged = [
        path
        for path in _code(context, dockerfile, text)
        if scripts.is_script(path) and scripts.is_damaged(path)
    ]
    if not damaged:
        yield context
        return
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(context, Path(scratch, "context"), symlinks=True))
        for path in damaged:
            twin = copy / path.relative_to(context)
            twin.chmod(0o755)
            twin.write_bytes(scripts.repaired(path))
        yield copy


def _code(context: Path, dockerfile: Path, text: str) -> Iterator[Path]:
    """What will be run. Mending another script may be the task, unless all is from Windows."""
    started = " ".join(
        words for keyword, words in instructions(text) if keyword in ("ENTRYPOINT", "CMD")
    )
    all_damaged = scripts.from_windows(dockerfile)
    for path in files.walk(context):
        is_test = context.name == "tests" and path.parent == context
        if all_damaged or is_test or path.name in started or scripts.runs(text, path.name):
            yield path
