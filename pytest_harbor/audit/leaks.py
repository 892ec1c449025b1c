"""Looks in the agent's container for copies of the solution and of the tests."""

import hashlib
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_harbor import limits
from pytest_harbor.agents.context import AgentContext
from pytest_harbor.agents.nop import Nop
from pytest_harbor.audit.history import Repository, find_repositories
from pytest_harbor.environments.base import Environment
from pytest_harbor.environments.bulk_files import Files, list_files, read_files
from pytest_harbor.tasks import files
from pytest_harbor.tasks.step import COMPOSE_FILE, DOCKERFILE
from pytest_harbor.tasks.task import Task

#: Shorter files are equal by chance.
_LEAST_BYTES = 16
_ENTRIES = ("solve.sh", "test.sh")
_HARMLESS = re.compile(rf"{DOCKERFILE}|{COMPOSE_FILE}|__init__\.py|requirements.*|.*\.(pyc|lock)")
_TELLING = re.compile(r"test|spec|expect|answer|gold|solution|grade|verif", re.IGNORECASE)


@dataclass(frozen=True)
class Leak:
    source: Path
    copy: str
    #: Otherwise it may be an input or a starter file, of which the task keeps a second copy.
    is_certain: bool


class Searcher(Nop):
    leaks: list[Leak]
    repositories: list[Repository]

    def unleaked_files(self, task: Task) -> dict[str, bytes]:
        """Return the tests and solutions of which the image has no plain copy, by name."""
        paths = {path for path, _ in _hidden(task)} - {leak.source for leak in self.leaks}
        small = (path for path in sorted(paths) if path.stat().st_size <= limits.SCRIPT_BYTES)
        return {str(path.relative_to(task.path)): path.read_bytes() for path in small}

    def run(self, instruction: str, environment: Environment, context: AgentContext) -> None:
        task = context.task
        told = "\n".join(step.instruction for step in task.steps)
        hidden = sorted(_hidden(task), key=lambda pair: pair[1])  # Of equal files, the last counts.
        sizes = {path.stat().st_size for path, _ in hidden}
        listing = list_files(environment)
        listed = listing.items()
        self.repositories = find_repositories(environment, listing)
        alike = {path: file for path, file in listed if file.is_plain and file.size in sizes}
        sizes = {file.size for file in alike.values()}
        by_hash = {
            files.file_hash(path): (path, is_telling)
            for path, is_telling in hidden
            if path.stat().st_size in sizes
        }
        self.leaks = []
        for copy, digest in _hashes(environment, alike):
            if digest not in by_hash:
                continue
            source, is_telling = by_hash[digest]
            # The instruction hands some files to the agent on purpose.
            if source.name in _ENTRIES or not _is_given(copy, told):
                self.leaks.append(Leak(source, copy, is_telling))
            elif is_telling and copy not in told:  # Its name may be that of the output.
                self.leaks.append(Leak(source, copy, is_certain=False))


def _hashes(environment: Environment, wanted: Files) -> Iterator[tuple[str, str]]:
    for path, file in sorted(read_files(environment, wanted).items()):
        if file and file.content is not None:
            yield path, hashlib.sha256(file.content).hexdigest()
            continue
        # It did not fit in memory.
        with suppress(FileNotFoundError), environment.open_file(path) as (_, stream):
            if stream:
                yield path, files.stream_hash(stream)


def _is_given(copy: str, instruction: str) -> bool:
    name = copy.rpartition("/")[2]
    if name not in instruction:
        return False
    paths = re.findall(rf"[\w./-]*(?<![\w.-]){re.escape(name)}(?![\w-])", instruction)
    return any(f"/{copy}".endswith("/" + path.removeprefix("./")) for path in paths)


def _hidden(task: Task) -> Iterator[tuple[Path, bool]]:
    """Yield each file of the tests and solutions, and whether its name suggests a secret."""
    for step in task.steps:
        for folder in filter(Path.is_dir, (*step.verifier.tests, step.solution)):
            for name in task.files_in(folder):
                path = folder / name
                is_file = path.is_file() and path.stat().st_size >= _LEAST_BYTES
                if is_file and not _HARMLESS.fullmatch(path.name):
                    yield path, name in _ENTRIES or bool(_TELLING.search(name))
