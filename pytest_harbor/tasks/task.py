"""A task folder, read and checked."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pytest_harbor import limits
from pytest_harbor.errors import TaskError
from pytest_harbor.tasks import digest, files, scripts
from pytest_harbor.tasks.config import TaskConfig
from pytest_harbor.tasks.discovery import CONFIG_FILE
from pytest_harbor.tasks.step import COMPOSE_FILE, DOCKERFILE, Definition, Step, resolve_steps
from pytest_harbor.tasks.toml import read_toml, unknown_keys, validate

_QUOTED = re.compile(r"""["']([\w./-]+)""")
_OTHER_COMPOSE_NAMES = ("docker-compose.yml", "compose.yaml", "compose.yml")


@dataclass(frozen=True)
class Task:
    path: Path
    config: TaskConfig
    #: Why `task.toml` could not be read. `config` then holds the defaults, and `check` raises.
    load_error: str | None = None

    @classmethod
    def load(cls, path: Path) -> "Task":
        """Read `task.toml`. This is quick; `check` looks at the other files."""
        file = path / CONFIG_FILE
        try:
            if file.is_symlink():
                files.inside_task(file, path)
            return cls(path, validate(TaskConfig, read_toml(file), file))
        except TaskError as error:
            return cls(path, TaskConfig(), str(error))

    @property
    def name(self) -> str:
        return self.config.task.name if self.config.task else self.path.name

    @property
    def config_file(self) -> Path:
        return self.path / CONFIG_FILE

    @property
    def score_range(self) -> tuple[float, float] | None:
        """Return the lowest and the highest score, if the task declares them."""
        return self.config.plugin.score_range

    @property
    def may_change(self) -> tuple[str, ...]:
        """Return the absolute container paths or globs that the agent is meant to change."""
        return self.config.plugin.may_change

    @property
    def environment(self) -> Definition:
        return Definition(self.config.environment, self.path / "environment")

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        """A task without `[[steps]]` has one."""
        return resolve_steps(self.config, self.path)

    @property
    def instruction(self) -> str:
        return self.steps[0].instruction

    @property
    def definitions(self) -> list[Definition]:
        """The agent's container, then those of separate verifiers."""
        separate = (step.verifier.separate for step in self.steps)
        return [self.environment, *filter(None, separate)]

    @property
    def keywords(self) -> set[str]:
        """What `-k` matches besides the node id."""
        if self.load_error:
            return {self.name, *self._quoted_words()}
        words = [self.name, *(self.config.task.keywords if self.config.task else ())]
        for key in ("tags", "category", "difficulty"):
            value = self.config.metadata.get(key, [])
            words += map(str, value if isinstance(value, list) else [value])
        return set(words)

    def _quoted_words(self) -> list[str]:
        """So that `-k` does not drop a task just because its tags cannot be parsed."""
        with suppress(TaskError):
            file = files.inside_task(self.config_file, self.path)
            return _QUOTED.findall(files.read_text(file, limits.TASK_TOML_BYTES))
        return []

    @cached_property
    def digest(self) -> str:
        return digest.package_digest(self.path)

    @cached_property
    def content_hash(self) -> str:
        return digest.content_hash(self.path)

    @property
    def warnings(self) -> list[str]:
        keys = unknown_keys(self.config)
        found = [f"{self.config_file}: {key}" for key in keys if not key.drops_safeguard]
        for folder in dict.fromkeys(each.folder for each in self.definitions):
            if not (folder / COMPOSE_FILE).exists():
                found += [
                    f"{folder / name} is ignored; to run its services, rename it {COMPOSE_FILE}"
                    for name in _OTHER_COMPOSE_NAMES
                    if (folder / name).exists()
                ]
        return found

    def check(self, *, verify: bool = True) -> None:
        """Raise unless the task has all that a trial needs."""
        if problem := next(self.problems(verify=verify), None):
            raise TaskError(problem)

    def problems(self, *, verify: bool = True) -> Iterator[str]:
        if self.load_error:
            yield self.load_error
            return
        for key in unknown_keys(self.config):
            if key.drops_safeguard:
                yield (
                    f"{self.config_file}: {key} (It looks like a network setting, and ignoring it"
                    " could leave the network open. Correct it, or move it to [environment].)"
                )
        if os.path.lexists(self.path / "conftest.py"):
            yield (
                f"{self.path / 'conftest.py'} is refused: nothing in a task folder runs on the"
                " host. Move it into tests/ if the verifier needs it, or out of the task."
            )
        try:
            for definition in self.definitions:
                self._check_definition(definition)
            for step in self.steps:
                self._check_step(step, verify)
        except TaskError as error:
            yield str(error)

    def _check_definition(self, definition: Definition) -> None:
        folder = definition.folder
        present = [folder / name for name in (DOCKERFILE, COMPOSE_FILE) if (folder / name).exists()]
        for path in [folder, *present] if folder.exists() else []:
            files.inside_task(path, self.path)
        if not present and not definition.table.docker_image:
            raise TaskError(
                f"{folder / DOCKERFILE} is missing (the name's letter case counts)."
                f" Add it, or set docker_image in {self.config_file}."
            )

    def _check_step(self, step: Step, verify: bool) -> None:
        _ = step.instruction
        files.inside_task(step.folder / "instruction.md", self.path)
        if not (verify and step.verifier.uploads_tests) or self.config.environment.os == "windows":
            return
        uploaded = [dict(files.uploadable(folder, self.path)) for folder in step.verifier.tests]
        if not any("test.sh" in names for names in uploaded):
            script = step.folder / "tests" / "test.sh"
            cause = f"is excluded by {files.IGNORE_FILE}" if script.exists() else "is missing"
            raise TaskError(f"{script} {cause}; the verifier needs it")
        for names in uploaded:
            if "test.sh" in names:
                scripts.refuse_utf16(names["test.sh"])
