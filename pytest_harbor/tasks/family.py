"""Makes a task of each row of a family. All that the rows share is read and hashed once."""

import hashlib
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pytest_harbor import limits
from pytest_harbor.errors import TaskError
from pytest_harbor.tasks import digest, files
from pytest_harbor.tasks.cases import CASE_FILE, Case, columns_in, read_cases, row_error
from pytest_harbor.tasks.checks import FileChecks
from pytest_harbor.tasks.config import PLUGIN_TABLE
from pytest_harbor.tasks.discovery import CONFIG_FILE
from pytest_harbor.tasks.links import Links, real
from pytest_harbor.tasks.problems import file_error, problem_of
from pytest_harbor.tasks.step import DOCKERFILE, INSTRUCTION_FILE, Step, is_blank, without_canary
from pytest_harbor.tasks.task import Task
from pytest_harbor.tasks.toml import read_toml, write_toml

_CASES_KEY = re.compile(r"""\bcases["']?[ \t]*=[ \t]*["']""")
_LEADING_COMMENTS = re.compile(r"(?:[ \t]*(?:#.*)?\n)*")


class Catalog:
    """Loads each task of a project once. A family's row has the path `TASK/ID`."""

    def __init__(self, root: Path | None = None) -> None:
        self._load = cache(lambda folder: Task.load(folder, root))
        self._family = cache(lambda folder: Family(self._load(folder)))

    def task(self, path: Path) -> Task:
        """Return the task or the row at `path`. Like `Task.load`, this never raises."""
        if os.path.lexists(path / CONFIG_FILE) or not _is_family(self._load(path.parent)):
            return self._load(path)
        family = self._family(path.parent)
        try:
            return family.row(path.name)
        except TaskError as error:
            return replace(family.template, load_problem=problem_of(error, path))

    def rows(self, task: Task) -> list[Task]:
        """List a family's tasks, of which any other task has none. A broken family raises."""
        if task.case or not _is_family(task):
            return []
        if task.load_problem:
            raise TaskError(task.load_problem)
        return list(self._family(task.path).rows.values())


def _is_family(task: Task) -> bool:
    """Tell whether a task names a cases file, even in a `task.toml` that is broken."""
    if task.load_problem:
        with suppress(TaskError):
            file = task.links.follow(task.config_file)
            return bool(_CASES_KEY.search(files.read_text(file, limits.TASK_TOML_BYTES)))
    return task.cases_file is not None


class Family:
    """Holds the task that names a cases file, as the template of its rows."""

    def __init__(self, template: Task) -> None:
        self.template = template

    @cached_property
    def file(self) -> Path:
        task = self.template
        if task.load_problem:
            raise TaskError(task.load_problem)
        assert task.cases_file is not None
        for part in (task.cases_file, *task.cases_file.parents):
            if task.path in part.parents:
                task.links.follow(part)
        return task.cases_file

    @cached_property
    def rows(self) -> dict[str, Task]:
        """Map each id to its task, in the order of the file."""
        task = self.template
        try:
            cases = read_cases(self.file)
            self._require_hidden()
            for name, text in self._instructions.items():
                self._require_columns(cases, name, without_canary(text))
        except OSError as error:
            raise TaskError(problem_of(error, task.path)) from None
        return {
            case.id: Row(task.path, task.config, None, task.root, case, family=self)
            for case in cases
        }

    def row(self, name: str) -> Task:
        if name not in self.rows:
            raise file_error(self.file, f"has no row with the id {name!r}")
        return self.rows[name]

    def own_files(self, case: Case) -> dict[str, bytes]:
        """Return, by name, the files in which a row as a plain task differs from the template."""
        own = {name: case.fill(text).encode() for name, text in self._instructions.items()}
        own[CONFIG_FILE] = self._config_of(case).encode()
        return own | self._dockerfiles | dict.fromkeys(self._case_files, case.content)

    def digest_of(self, case: Case) -> str:
        own = {
            name: hashlib.sha256(data).hexdigest() for name, data in self.own_files(case).items()
        }
        return self._package.digest(own)

    @cached_property
    def content_hash(self) -> str:
        return digest.content_hash(self.template.path, self.template.links, without=self.file)

    @cached_property
    def _package(self) -> digest.PackageDigest:
        own = [CONFIG_FILE, *self._instructions, *self._dockerfiles, *self._case_files]
        return digest.PackageDigest(self.template.path, self.template.links, own)

    @cached_property
    def _instructions(self) -> dict[str, str]:
        task, texts = self.template, {}
        for file in (step.folder / INSTRUCTION_FILE for step in task.steps):
            task.links.follow(file, for_agent=True)
            texts[self._name(file)] = files.read_text(file, limits.INSTRUCTION_BYTES)
        return texts

    @cached_property
    def _case_files(self) -> list[str]:
        solutions = [step.solution for step in self.template.steps if step.solution.is_dir()]
        folders = {self.template.path / "tests", *solutions, *self._verifier_contexts}
        return [self._name(folder / CASE_FILE) for folder in folders]

    @cached_property
    def _dockerfiles(self) -> dict[str, bytes]:
        """Harbor uploads nothing to a verifier's own image, so its build must add the row."""
        paths = (folder / DOCKERFILE for folder in self._verifier_contexts)
        line = f"\nCOPY {CASE_FILE} /tests/{CASE_FILE}\n".encode()
        return {self._name(path): path.read_bytes() + line for path in paths if path.is_file()}

    @property
    def _verifier_contexts(self) -> list[Path]:
        return [each.folder for each in self.template.definitions if each.bundles_tests]

    @cached_property
    def _config(self) -> tuple[str, dict[str, Any]]:
        """Return the comments that start `task.toml`, such as a canary, and its tables."""
        file = self.template.config_file
        tables = read_toml(file)
        del tables["metadata"][PLUGIN_TABLE]["cases"]
        comments = _LEADING_COMMENTS.match(files.read_text(file, limits.TASK_TOML_BYTES))
        return comments[0] if comments else "", tables

    def _config_of(self, case: Case) -> str:
        comments, tables = self._config
        own = {}
        if case.tags:
            tags = tables["metadata"].get("tags", [])
            tags = [*(tags if isinstance(tags, list) else [tags]), *case.tags]
            own["metadata"] = tables["metadata"] | {"tags": tags}
        if package := tables.get("task"):
            own["task"] = package | {"name": f"{package['name']}-{case.id}"}
        return comments + write_toml(tables | own)

    def _name(self, path: Path) -> str:
        return path.relative_to(self.template.path).as_posix()

    def _require_columns(self, cases: list[Case], name: str, text: str) -> None:
        columns = columns_in(text)
        may_be_blank = is_blank(replace(cases[0], values=dict.fromkeys(columns, "")).fill(text))
        for case in cases:
            for column in (column for column in columns if case.get(column) is None):
                raise row_error(
                    self.file,
                    case.line,
                    f"has no value for {{{{ {column} }}}} in {name}. Add that column, or name one"
                    f" of: {', '.join(case.values)}. For the braces themselves, write"
                    ' {{ "{{" }}.',
                )
            if b"\\u0000" in case.content and "\0" in case.fill(text):
                raise row_error(self.file, case.line, f"would put a NUL into {name}; remove it")
            if may_be_blank and columns and is_blank(case.fill(text)):
                raise row_error(self.file, case.line, f"leaves {name} empty; fill in its values")

    def _require_hidden(self) -> None:
        """Raise if the whole file could reach a container. A compose file is judged as it runs."""
        source, size = real(self.file), self.file.stat().st_size
        for path in self._container_files():
            if real(path) == source:
                cause = "is in" if path == self.file else f"is the same file as {path}, in"
            elif path.stat().st_size == size and files.file_hash(path) == files.file_hash(source):
                cause = f"has a copy, {path}, in"
            else:
                continue
            raise file_error(
                self.file,
                f"{cause} a folder that goes into a container. The agent must see no row, and the"
                f" verifier only its own: keep the file beside {CONFIG_FILE}, and nowhere else.",
            )

    def _container_files(self) -> Iterator[Path]:
        links = self.template.links
        for folder in filter(links.allows, (self.template.path / name for name in digest.FOLDERS)):
            yield from filter(Path.is_file, files.walk_linked(folder, links))


@dataclass(frozen=True, kw_only=True)
class Row(Task):
    """Is the task of one row. What does not depend on the row is the template's."""

    family: Family = field(repr=False, compare=False)

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        return tuple(replace(step, case=self.case) for step in self.family.template.steps)

    @cached_property
    def digest(self) -> str:
        """Return the digest of the plain task that `expand` writes for this row."""
        assert self.case is not None
        return self.family.digest_of(self.case)

    @cached_property
    def content_hash(self) -> str:
        assert self.case is not None
        return hashlib.sha256(self.family.content_hash.encode() + self.case.content).hexdigest()

    @cached_property
    def links(self) -> Links:
        return self.family.template.links

    @cached_property
    def _checks(self) -> FileChecks:
        return self.family.template._checks
