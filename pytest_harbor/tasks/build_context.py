"""Finds what in a build context would spoil a trial without failing the build."""

import os
import posixpath
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path

from pytest_harbor.paths import resolves_inside
from pytest_harbor.tasks import files, layout, scripts, shell
from pytest_harbor.tasks.dockerfile import copied_names, instructions, shell_form
from pytest_harbor.tasks.problems import Problem, file_problem
from pytest_harbor.tasks.step import COMPOSE_FILE, DOCKERFILE, Definition

_COMPOSE_COMMAND = re.compile(r"(?m)^[ \t]*(?:entrypoint|command|test):(.*(?:\n[ \t]*- .*)*)")


class BuildContext:
    """Looks at the folder that a container is made from. No file in it is ever changed."""

    def __init__(self, definition: Definition) -> None:
        self._definition = definition
        self._folder = definition.folder
        self._dockerfile = files.read_script(self._folder / DOCKERFILE)
        self._compose = files.read_script(self._folder / COMPOSE_FILE)
        # Many tasks keep the Dockerfile that their prebuilt image was made from.
        is_unused = definition.table.docker_image and self._dockerfile and not self._compose
        self._paths = [] if is_unused else list(files.walk(self._folder))
        self._sources = copied_names(self._dockerfile)
        rules = files.read_script(self._folder / ".dockerignore")
        self._ignored = files.ignore_spec(rules.splitlines()) if rules else None

    def near_names(self, mentions: str) -> Iterator[Problem]:
        """Report misnamed build files. One that the build or `mentions` names is data."""
        text = re.sub(r"(?m)^\s*#.*", "", f"{self._dockerfile}\n{self._compose}")
        named = re.findall(r"[\w.-]*\w", f"{text}\n{mentions}")
        for problem in layout.near_names(self._folder, DOCKERFILE, COMPOSE_FILE, ".dockerignore"):
            if problem.path.name not in named:
                yield problem

    def used_files(self) -> list[Path]:
        """List the files that may reach a container."""
        return [path for path in self._paths if self._is_used(path) and path.is_file()]

    def problems(self) -> Iterator[Problem]:
        yield from self._dangling_links()
        yield from self._damaged_scripts()

    def lacking_execute_bit(self) -> list[Path]:
        """List the scripts that will not be executable in the container, as far as is sure."""
        return [
            path
            for path in (() if self._compose else self.used_files())
            if path.suffix == ".sh"
            and not (scripts.is_executable(path) or scripts.may_set_mode(self._dockerfile, path))
        ]

    def _is_used(self, path: Path) -> bool:
        if self._compose or not self._dockerfile or path == self._folder / DOCKERFILE:
            return True
        return self._is_copied(path)

    def _is_copied(self, path: Path) -> bool:
        name = path.relative_to(self._folder).as_posix()
        return not (self._ignored and self._ignored.match_file(name)) and any(
            source == "." or fnmatchcase(name, source) or fnmatchcase(name, f"{source}/*")
            for source in self._sources
        )

    def _dangling_links(self) -> Iterator[Problem]:
        """Report links that lead to a file here, but to nothing in the container."""
        is_loose = not (self._dockerfile or self._compose or self._definition.bundles_tests)
        for path in self._paths:
            if not path.is_symlink() or path.name in (DOCKERFILE, COMPOSE_FILE):
                continue
            target = os.readlink(path)
            # An absolute link is meant for the container, and a broken one may be the task.
            leaves = not (os.path.isabs(target) or resolves_inside(path, self._folder))
            if leaves and os.path.exists(path) and (is_loose or self._is_copied(path)):
                yield file_problem(
                    path,
                    f"links to {target}, and Docker follows no link out of {self._folder.name}/;"
                    " copy the file in, or make the whole folder the link",
                )

    def _damaged_scripts(self) -> Iterator[Problem]:
        """Report scripts with CRLF that a build or a container's start would run."""
        for folder, runner, text, commands in self._runners():
            run = {posixpath.basename(call.path) for call in scripts.calls(commands, ".")}
            run |= {command.call[0] for command in commands}
            for path in self._paths:
                is_run = path.name in run and path.is_relative_to(folder) and self._is_used(path)
                if is_run and scripts.is_script(path):
                    yield from filter(None, [scripts.unrunnable(path, runner, text)])

    def _runners(self) -> Iterator[tuple[Path, str, str, list[shell.Command]]]:
        """Yield each folder with a name for what runs its scripts, that text, and its commands."""
        dockerfiles = [path for path in self._paths if path.name == DOCKERFILE]
        texts = {path.parent: files.read_script(path) for path in dockerfiles if self._compose}
        for folder, text in (texts | {self._folder: self._dockerfile}).items():
            # The main container's CMD is replaced, so it never runs.
            run = ("RUN", "ENTRYPOINT", "HEALTHCHECK", *(["CMD"] if folder != self._folder else []))
            code = [shell_form(rest) for keyword, rest in instructions(text) if keyword in run]
            yield folder, "the Dockerfile", text, shell.parse("\n".join(code))
        everything = "".join([self._dockerfile, self._compose, *texts.values()])
        started = [re.sub(r"\s+- ", " ", each) for each in _COMPOSE_COMMAND.findall(self._compose)]
        code = [shell_form(each.strip()) for each in started]
        yield self._folder, COMPOSE_FILE, everything, shell.parse("\n".join(code))
        if check := self._definition.table.healthcheck:
            yield self._folder, "the healthcheck", everything, shell.parse(check.command)
