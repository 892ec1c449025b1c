"""Holds the rules about Dockerfiles and what they copy."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pytest_harbor.tasks import files, scripts
from pytest_harbor.tasks.build_context import BuildContext
from pytest_harbor.tasks.checks import SETUP_SCRIPT, SOLVE_SCRIPT, TEST_SCRIPT
from pytest_harbor.tasks.dockerfile import base_images, logical_lines, shell_form
from pytest_harbor.tasks.lint.scripts import unpinned
from pytest_harbor.tasks.problems import Problem
from pytest_harbor.tasks.shell import commands
from pytest_harbor.tasks.step import DOCKERFILE
from pytest_harbor.tasks.task import Task

_INSTRUCTION = re.compile(r"(\w+)\s+((?:--\S+\s+)*)(.*)")
_HIDDEN = re.compile(r"(.*/)?(solve\.sh|tests/test\.sh)|\.\./(tests|solution)/?")
_HIDDEN_BELOW = ("solve.sh", "solution/solve.sh", "tests/test.sh")


def check(task: Task) -> Iterator[Problem]:
    for definition in task.definitions:
        if name := definition.table.docker_image:
            for problem in unpinned_image(task.config_file, name):
                yield replace(problem, keys=("docker_image",))
        else:
            yield from _dockerfile(task, definition.folder / DOCKERFILE)
    yield from _damaged_scripts(task)


def unpinned_image(path: Path, name: str, line: int | None = None) -> Iterator[Problem]:
    if "@sha256:" not in name and "$" not in name:
        message = f"the image {name} can change; pin it with @sha256:DIGEST"
        yield Problem(path, message, "unpinned-image", line, fatal=False)


def _damaged_scripts(task: Task) -> Iterator[Problem]:
    """Name the scripts that may not run. Each may be a fixture, so none is repaired or refused."""
    context = BuildContext(task.environment)
    for path in context.lacking_execute_bit():
        message = "it is not executable, and stays so; unless that is meant, run `chmod +x` on it"
        yield Problem(path, message, "damaged-script", fatal=False)
    uploads = [
        (folder, entry)
        for step in task.steps
        for folders, entry in (
            (step.verifier.tests, TEST_SCRIPT),
            ([step.solution], SOLVE_SCRIPT),
            (filter(None, [step.workdir_files]), SETUP_SCRIPT),
        )
        for folder in folders
    ]
    paths = context.used_files()
    for folder, entry in uploads:
        paths += (path for name, path in task.files_in(folder).items() if name != entry)
    refused = {each.path for each in (*task.problems(), *task.solution_problems())}
    for path in paths:
        if path not in refused and scripts.is_script(path) and scripts.has_crlf(path):
            message = "it has CRLF line endings, and keeps them; unless that is meant, use LF"
            yield Problem(path, message, "damaged-script", fatal=False)


def _dockerfile(task: Task, path: Path) -> Iterator[Problem]:
    text = files.read_script(task.links.follow(path))
    bases = base_images(text, {})
    for number, line in logical_lines(text):
        if not (parts := _INSTRUCTION.fullmatch(line)):
            continue
        keyword, flags, rest = parts[1].upper(), parts[2], parts[3]
        words = re.findall(r'[^\s",\[\]]+', rest)
        if keyword == "FROM" and words and words[0] in bases:
            yield from unpinned_image(path, words[0], number)
        elif keyword == "RUN":
            yield from unpinned(path, commands([(number, shell_form(rest))]))
        elif keyword in ("COPY", "ADD") and "--from" not in flags:
            for name in words[:-1] if path.parent == task.environment.folder else ():
                yield from _copied(task, path, number, name, words[-1])


def _copied(task: Task, dockerfile: Path, line: int, name: str, target: str) -> Iterator[Problem]:
    origin = dockerfile.parent / name.lstrip("/")
    holds_script = any((origin / each).is_file() for each in _HIDDEN_BELOW)
    if _HIDDEN.fullmatch(name) or _is_graded(task, origin) or holds_script:
        message = f"{name} puts the solution or tests where the agent can read them; leave it out"
        yield Problem(dockerfile, message, "agent-image-test-leak", line, fatal=False)
    if (skills_dir := task.config.environment.skills_dir) and origin.is_dir():
        skills_dir, target = posixpath.normpath(skills_dir), posixpath.normpath(target)
        if posixpath.dirname(target) == skills_dir:
            yield from _skill(origin)
        elif f"{skills_dir}/".startswith(f"{target.rstrip('/')}/"):
            for folder in (origin / posixpath.relpath(skills_dir, target)).glob("[!._]*"):
                yield from _skill(folder)


def _is_graded(task: Task, file: Path) -> bool:
    """Tell whether the verifier runs this file. Many tasks show the agent other tests."""
    if not file.match("test_*.py"):
        return False
    for step in task.steps:
        for folder in step.verifier.tests:
            named = re.findall(r"\btest_\w+\.py", files.read_script(folder / "test.sh"))
            if (folder / file.name).is_file() and (file.name in named or not named):
                return True
    return False


def _skill(folder: Path) -> Iterator[Problem]:
    if folder.is_dir() and not (folder / "SKILL.md").is_file():
        message = f"agents do not see the skill {folder.name}; add SKILL.md, in these capitals"
        yield Problem(folder / "SKILL.md", message, "missing-skill-file", fatal=False)
