"""Rules about Dockerfiles and what they copy."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from pytest_harbor.tasks.dockerfile import base_images, logical_lines
from pytest_harbor.tasks.lint import installs
from pytest_harbor.tasks.lint.findings import Finding, in_config, source
from pytest_harbor.tasks.lint.shell import commands
from pytest_harbor.tasks.step import DOCKERFILE
from pytest_harbor.tasks.task import Task

_INSTRUCTION = re.compile(r"(\w+)\s+((?:--\S+\s+)*)(.*)")
_HIDDEN = re.compile(r"(.*/)?(solve\.sh|tests/test\.sh)|\.\./(tests|solution)/?")
_HIDDEN_BELOW = ("solve.sh", "solution/solve.sh", "tests/test.sh")


def check(task: Task) -> Iterator[Finding]:
    for definition in task.definitions:
        if name := definition.table.docker_image:
            place = in_config(task, "docker_image", "", "")
            yield from unpinned_image(place.path, place.line, name)
        else:
            yield from _dockerfile(task, definition.folder / DOCKERFILE)


def unpinned_image(path: Path, line: int, name: str) -> Iterator[Finding]:
    if "@sha256:" not in name and "$" not in name:
        message = f"the image {name} can change; pin it with @sha256:DIGEST"
        yield Finding(path, line, "unpinned-image", message)


def _dockerfile(task: Task, path: Path) -> Iterator[Finding]:
    text = source(task, path)
    bases = base_images(text, {})
    for number, line in logical_lines(text):
        if not (parts := _INSTRUCTION.fullmatch(line)):
            continue
        keyword, flags, rest = parts[1].upper(), parts[2], parts[3]
        words = re.findall(r'[^\s",\[\]]+', rest)
        if keyword == "FROM" and words and words[0] in bases:
            yield from unpinned_image(path, number, words[0])
        elif keyword == "RUN":
            code = " ".join(words) if rest.startswith('["') else rest
            yield from installs.unpinned(path, commands([(number, code)]))
        elif keyword in ("COPY", "ADD") and "--from" not in flags:
            for name in words[:-1] if path.parent == task.environment.folder else ():
                yield from _copied(task, path, number, name, words[-1])


def _copied(task: Task, dockerfile: Path, line: int, name: str, target: str) -> Iterator[Finding]:
    origin = dockerfile.parent / name.lstrip("/")
    holds_script = any((origin / each).is_file() for each in _HIDDEN_BELOW)
    if _HIDDEN.fullmatch(name) or _is_graded(task, origin) or holds_script:
        message = f"{name} puts the solution or tests where the agent can read them; leave it out"
        yield Finding(dockerfile, line, "agent-image-test-leak", message)
    if (skills_dir := task.config.environment.skills_dir) and origin.is_dir():
        skills_dir, target = posixpath.normpath(skills_dir), posixpath.normpath(target)
        if posixpath.dirname(target) == skills_dir:
            yield from _skill(origin)
        elif f"{skills_dir}/".startswith(f"{target.rstrip('/')}/"):
            for folder in (origin / posixpath.relpath(skills_dir, target)).glob("[!._]*"):
                yield from _skill(folder)


def _is_graded(task: Task, file: Path) -> bool:
    """Many tasks show the agent some tests on purpose, and grade it with others."""
    if not file.match("test_*.py"):
        return False
    for step in task.steps:
        for folder in step.verifier.tests:
            named = re.findall(r"\btest_\w+\.py", source(task, folder / "test.sh"))
            if (folder / file.name).is_file() and (file.name in named or not named):
                return True
    return False


def _skill(folder: Path) -> Iterator[Finding]:
    if folder.is_dir() and not (folder / "SKILL.md").is_file():
        message = f"agents do not see the skill {folder.name}; add SKILL.md, in these capitals"
        yield Finding(folder / "SKILL.md", 1, "missing-skill-file", message)
