"""Finds what in a task's files would keep a trial from running, or from being fair."""

import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from pytest_harbor.errors import TaskError
from pytest_harbor.tasks import files, scripts, shell
from pytest_harbor.tasks.build_context import BuildContext
from pytest_harbor.tasks.discovery import CONFIG_FILE
from pytest_harbor.tasks.dockerfile import instructions
from pytest_harbor.tasks.layout import near_names
from pytest_harbor.tasks.links import Links
from pytest_harbor.tasks.problems import INVALID_CONFIG, Problem, file_problem, problem_of
from pytest_harbor.tasks.scripts import Upload
from pytest_harbor.tasks.step import (
    COMPOSE_FILE,
    DOCKERFILE,
    INSTRUCTION_FILE,
    Definition,
    Step,
    is_blank,
)

TEST_SCRIPT = "test.sh"
SOLVE_SCRIPT = "solve.sh"
SETUP_SCRIPT = "setup.sh"

_STEP_PARTS = {INSTRUCTION_FILE, "tests", "solution", "workdir"}
#: A shell would expand these. Brackets are left out, since some frameworks name files with them.
_UNEXPANDED = re.compile(r"[*?]|^~|\$\{?[A-Z]{2}")
#: A compose file with one of these is an older format's, or the author's way to start the image.
_OTHER_PURPOSE = re.compile(r"T_BENCH_|\benvironment\b(?![\"']?\s*:)")


@dataclass(frozen=True)
class FileChecks:
    """Checks one task, part by part, since a run needs the tests or the solution only at times."""

    path: Path
    links: Links
    environment: Definition
    steps: tuple[Step, ...]

    @cached_property
    def for_agent(self) -> list[Problem]:
        """List the problems of all that any trial needs."""
        per_step = (self._instruction, self._workdir)
        return self._collect(
            self._layout,
            self._unlisted_steps,
            self._misplaced_build_files,
            partial(self._definition, self.environment),
            *(partial(check, step) for step in self.steps for check in per_step),
        )

    @cached_property
    def for_verifier(self) -> list[Problem]:
        return self._collect(*(partial(self._verifier, step) for step in self.steps))

    @cached_property
    def for_oracle(self) -> list[Problem]:
        """List the problems of the solution. To have none at all is no problem."""
        return self._collect(*(partial(self._solution, step) for step in self.steps))

    def uploads(self, folders: Iterable[Path], *, for_agent: bool = False) -> dict[str, Path]:
        found = (files.uploadable(folder, self.links, for_agent=for_agent) for folder in folders)
        return dict(each for pairs in found for each in pairs)

    def _collect(self, *checks: Callable[[], Iterator[Problem]]) -> list[Problem]:
        found: list[Problem] = []
        for check in checks:
            try:
                for problem in check():
                    found.append(problem)  # What came before an error is kept.
            except (TaskError, OSError) as error:
                found.append(problem_of(error, self.path))
        return list(dict.fromkeys(found))

    def _layout(self) -> Iterator[Problem]:
        if os.path.lexists(self.path / "conftest.py"):
            yield file_problem(
                self.path / "conftest.py",
                "is refused: nothing in a task folder runs on the host. Move it into tests/ if the"
                " verifier needs it, or out of the task.",
            )
        yield from near_names(self.path, CONFIG_FILE, "environment")
        if names := [step.name for step in self.steps if step.name]:
            yield from near_names(self.path, "steps")
            for folder in (self.path / "steps", *(step.folder for step in self.steps)):
                self.links.follow(folder)
            yield from near_names(self.path / "steps", *names, are_folders=True)

    def _unlisted_steps(self) -> Iterator[Problem]:
        listed = [step.folder for step in self.steps if step.folder.is_dir()]
        for folder in sorted(self.path.glob("steps/[!.]*")):
            is_step = folder.is_dir() and _STEP_PARTS & {*map(str.lower, os.listdir(folder))}
            if is_step and not any(map(folder.samefile, listed)):
                fix = f'Add [[steps]] with name = "{folder.name}", or move the folder out of steps/'
                yield file_problem(folder, f"is a step that {CONFIG_FILE} does not list. {fix}")

    def _misplaced_build_files(self) -> Iterator[Problem]:
        """Report a compose file or Dockerfile beside `task.toml` that was meant to be used."""
        folder, image = self.environment.folder, self.environment.table.docker_image
        if (folder / COMPOSE_FILE).exists():
            return
        for name in sorted(os.listdir(self.path)):
            is_meant = False
            if re.fullmatch(r"(docker-)?compose\.ya?ml", name, re.IGNORECASE):
                code = re.sub("#.*", "", files.read_script(self.path / name))
                is_meant = "services" in code and not _OTHER_PURPOSE.search(code)
            elif name.lower() == DOCKERFILE.lower() and not (folder / DOCKERFILE).exists():
                # Unless it starts from the prebuilt image, it may be what that was made from.
                lines = instructions(files.read_script(self.path / name))
                is_meant = not image or any(k == "FROM" and image in v.split() for k, v in lines)
            if is_meant:
                wanted = DOCKERFILE if name.lower() == DOCKERFILE.lower() else COMPOSE_FILE
                fix = ", and remove docker_image" if image and wanted == DOCKERFILE else ""
                yield file_problem(
                    self.path / name, f"is not read there; move it to environment/{wanted}{fix}"
                )

    def _definition(self, definition: Definition) -> Iterator[Problem]:
        folder = definition.folder
        for path in (folder, folder / DOCKERFILE, folder / COMPOSE_FILE):
            self.links.follow(path, for_agent=not definition.bundles_tests)
        context = BuildContext(definition)
        if not definition.bundles_tests:
            texts = (self.links.follow(step.folder / INSTRUCTION_FILE) for step in self.steps)
            yield from context.near_names("\n".join(map(files.read_script, texts)))
        builds = any((folder / name).is_file() for name in (DOCKERFILE, COMPOSE_FILE))
        if not (builds or definition.table.docker_image):
            fix = f"Add it, or set docker_image in {CONFIG_FILE}."
            yield file_problem(folder / DOCKERFILE, f"is missing. {fix}")
        yield from context.problems()
        used = context.used_files()
        yield from scripts.placeholders(used)
        yield from self._line_endings(path for path in used if path != folder / TEST_SCRIPT)

    def _instruction(self, step: Step) -> Iterator[Problem]:
        yield from near_names(step.folder, INSTRUCTION_FILE, "trajectory.json")
        file = step.folder / INSTRUCTION_FILE
        for path in (file, step.folder / "trajectory.json"):
            self.links.follow(path, for_agent=True)
        if is_blank(text := step.instruction):
            yield file_problem(file, "is empty, apart from comments; tell the agent what to do")
        elif text.startswith("../") and os.path.isfile(step.folder / text):
            fix = "check the task out again with `git -c core.symlinks=true`"
            yield file_problem(file, f"holds only the path that it was a link to; {fix}")

    def _workdir(self, step: Step) -> Iterator[Problem]:
        if not step.name:
            return
        folder = step.folder / "workdir"
        yield from near_names(step.folder, folder.name)
        upload = Upload("", SETUP_SCRIPT, self.uploads([folder], for_agent=True))
        yield from near_names(folder, SETUP_SCRIPT, files.IGNORE_FILE)
        if (beside := step.folder / SETUP_SCRIPT).is_file() and not upload.has_script:
            yield file_problem(beside, f"is not read there; move it to workdir/{SETUP_SCRIPT}")
        yield from self._upload(upload)

    def _verifier(self, step: Step) -> Iterator[Problem]:
        for artifact in step.artifacts if step.verifier.separate else ():
            if _UNEXPANDED.search(artifact.source):
                message = (
                    f"the artifact {artifact.source} would never reach the verifier, since globs, ~"
                    " and variables are not expanded. Write the full path of a file or folder"
                )
                yield Problem(self.path / CONFIG_FILE, message, INVALID_CONFIG, keys=("artifacts",))
        for level in dict.fromkeys([self.path, step.folder]):
            yield from near_names(level, "tests")
            self.links.follow(level / "tests")
            yield from near_names(level / "tests", TEST_SCRIPT, files.IGNORE_FILE)
            if step.verifier.separate:
                context = BuildContext(Definition(self.environment.table, level / "tests"))
                yield from context.near_names(files.read_script(level / "tests" / TEST_SCRIPT))
        if step.verifier.separate and step.verifier.separate.bundles_tests:
            yield from self._definition(step.verifier.separate)
            yield from self._bundled_tests(step.verifier.separate.folder)
        elif self.environment.table.os != "windows":
            upload = Upload("/tests", TEST_SCRIPT, self.uploads(step.verifier.tests))
            if not upload.has_script:
                yield _absent(step.folder / "tests" / TEST_SCRIPT, "the verifier")
            yield from self._upload(upload)
            yield from self._context_scripts(upload, step)

    def _bundled_tests(self, folder: Path) -> Iterator[Problem]:
        """Check the helpers of a verifier's own image, taking it to hold the folder as /tests."""
        if dockerfile := files.read_script(folder / DOCKERFILE):
            paths = (path for path in files.walk(folder) if not path.is_symlink())
            sources = {path.relative_to(folder).as_posix(): path for path in paths}
            yield from self._upload(Upload("/tests", TEST_SCRIPT, sources, dockerfile))

    def _solution(self, step: Step) -> Iterator[Problem]:
        for level in dict.fromkeys([step.folder, step.solution.parent]):
            yield from near_names(level, "solution")
            self.links.follow(level / "solution")
        yield from near_names(step.solution, SOLVE_SCRIPT, files.IGNORE_FILE)
        upload = Upload("/solution", SOLVE_SCRIPT, self.uploads([step.solution]))
        yield from self._upload(upload)
        yield from self._context_scripts(upload, step)
        if upload.has_script or self.environment.table.os == "windows":
            return
        script = step.solution / SOLVE_SCRIPT
        beside = (step.folder / name for name in (SOLVE_SCRIPT, "solution.sh"))
        for path in filter(os.path.lexists, beside):
            yield file_problem(path, f"is not read there; move it to solution/{SOLVE_SCRIPT}")
        if os.path.lexists(script) or any(map(_is_code, upload.sources.values())):
            yield _absent(script, "the oracle")

    def _upload(self, upload: Upload) -> Iterator[Problem]:
        others = [path for name, path in upload.sources.items() if name != upload.entry]
        if upload.has_script:
            yield from upload.problems()
            if scripts.has_crlf(upload.script) and not self._checkout_witness:
                yield from scripts.crlf_problem(others, upload.script, fatal=True)
        yield from self._line_endings(others)
        yield from scripts.placeholders(upload.sources.values())

    def _context_scripts(self, upload: Upload, step: Step) -> Iterator[Problem]:
        """Report a script of the image that lost its execute bit along with the one we start."""
        solve = step.solution / SOLVE_SCRIPT
        if not (upload.has_script and solve.is_file()) or scripts.is_executable(upload.script):
            return
        text = files.read_script(upload.script)
        solution = "".join(map(files.read_script, self.uploads([step.solution]).values()))
        calls = scripts.calls(shell.parse(text), upload.target)
        direct = (call.path for call in calls if call.is_direct)
        run = {posixpath.basename(path) for path in direct if not path.startswith(upload.target)}
        for path in BuildContext(self.environment).lacking_execute_bit() if run else ():
            # A solution that names the script more often than it runs it may put it right.
            is_untouched = solution.count(path.name) == (upload.entry == SOLVE_SCRIPT)
            if (
                path.name in run
                and is_untouched
                and not scripts.may_set_mode(text + solution, path)
            ):
                yield from filter(None, [scripts.unrunnable(path, upload.entry, "", directly=True)])

    def _line_endings(self, paths: Iterable[Path]) -> Iterator[Problem]:
        if witness := self._checkout_witness:
            # With LF in its scripts, the task runs in Harbor, and may have been written so.
            yield from scripts.crlf_problem(paths, witness, fatal=witness.suffix == ".sh")

    @cached_property
    def _checkout_witness(self) -> Path | None:
        """Return a file that shows that a checkout gave all of the task's files CRLF."""
        step = self.steps[0]
        texts = (self.path / CONFIG_FILE, self.environment.folder / DOCKERFILE)
        found = [path for path in (*texts, step.folder / INSTRUCTION_FILE) if _has_lines(path)]
        if not found or not all(map(scripts.has_crlf, found)):
            return None
        started = [
            *(each / TEST_SCRIPT for each in step.verifier.tests),
            step.solution / SOLVE_SCRIPT,
        ]
        return next(filter(scripts.has_crlf, started), found[-1])


def _absent(script: Path, user: str) -> Problem:
    cause = "is missing"
    if os.path.lexists(script):
        cause = f"is excluded by {files.IGNORE_FILE}" if script.is_file() else "is not a file"
    return file_problem(script, f"{cause}; {user} needs it")


def _is_code(path: Path) -> bool:
    is_named_so = path.stem.lower() in ("solve", "solution") and path.suffix != ".md"
    return is_named_so or scripts.is_script(path)


def _has_lines(path: Path) -> bool:
    return "\n" in files.read_script(path)
