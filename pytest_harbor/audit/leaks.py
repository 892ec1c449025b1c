"""Looks in the agent's container for copies of the solution and of the tests."""

import hashlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pytest_harbor.agents.context import AgentContext
from pytest_harbor.agents.nop import Nop
from pytest_harbor.environments.base import Environment
from pytest_harbor.environments.changes import list_files, read_files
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

    def run(self, instruction: str, environment: Environment, context: AgentContext) -> None:
        task = context.task
        hidden = {files.file_hash(path): (path, certain) for path, certain in _hidden(task)}
        sizes = {path.stat().st_size for path, _ in hidden.values()}
        listed = list_files(environment).items()
        alike = {path: file for path, file in listed if file.is_plain and file.size in sizes}
        told = "\n".join(step.instruction for step in task.steps)
        self.leaks = []
        for copy, file in sorted(read_files(environment, alike).items()):
            found = file and file.content and hidden.get(hashlib.sha256(file.content).hexdigest())
            # The instruction hands some files to the agent on purpose.
            if found and (found[0].name in _ENTRIES or not _is_given(copy, told)):
                self.leaks.append(Leak(found[0], copy, found[1]))
            elif found and found[1] and copy not in told:  # Its name may be that of the output.
                self.leaks.append(Leak(found[0], copy, is_certain=False))


def _is_given(copy: str, instruction: str) -> bool:
    name = re.escape(copy.rpartition("/")[2])
    paths = re.findall(rf"[\w./-]*(?<![\w.-]){name}(?![\w-])", instruction)
    return any(f"/{copy}".endswith("/" + path.removeprefix("./")) for path in paths)


def _hidden(task: Task) -> Iterator[tuple[Path, bool]]:
    for step in task.steps:
        for folder in filter(Path.is_dir, (*step.verifier.tests, step.solution)):
            for name, path in files.uploadable(folder, task.path):
                is_file = path.is_file() and path.stat().st_size >= _LEAST_BYTES
                if is_file and not _HARMLESS.fullmatch(path.name):
                    yield path, name in _ENTRIES or bool(_TELLING.search(name))
