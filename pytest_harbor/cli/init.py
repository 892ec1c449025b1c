"""Defines `pytest-harbor init`."""

import shlex
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import click

from pytest_harbor.errors import ConfigError, HarborError, TaskError
from pytest_harbor.settings import Settings
from pytest_harbor.text import file_tail, printable

SKILL = Path(__file__).parents[1] / "skills" / "write-harbor-task"

_MOST_NAMED = 10


@click.command()
@click.argument("name", type=click.Path(path_type=Path))
@click.option("--separate-verifier", is_flag=True, help="Verify in a container of its own.")
@click.option("--steps", type=click.IntRange(1, 99), metavar="N", help="Make a task of N steps.")
@click.option("--from-commit", metavar="REPO@SHA", help="Make the task from this bug fix.")
@click.option("--test", "command", metavar="COMMAND", help="This runs the commit's tests.")
@click.option("--test-files", multiple=True, metavar="GLOB", help="These files are its tests.")
@click.option("--image", metavar="IMAGE", help="Build its environment on this image.")
@click.option(
    "--install", "installs", multiple=True, metavar="COMMAND", help="This installs what it needs."
)
def init(
    name: Path, separate_verifier: bool, steps: int | None, from_commit: str | None, **fix: Any
) -> None:
    """Write a small working task, or one made from a bug fix, into the new folder NAME."""
    from pytest_harbor.tasks.scaffold import sample_files, write_task

    # pytest would take these for an option, or for a file of options.
    task = shlex.quote(f"./{name}" if str(name).startswith(("-", "@")) else str(name))
    if from_commit is None:
        if any(fix.values()):
            raise ConfigError("--test, --test-files, --image and --install need --from-commit")
        _say_written(write_task(name, lambda: sample_files(separate_verifier, steps)))
        click.echo("\nMake it your own, then check it:")
    else:
        if separate_verifier or steps:
            raise ConfigError("--from-commit makes one step with a shared verifier; give it alone")
        if fix["command"] is None:
            raise ConfigError('--from-commit needs the tests\' command, as in --test "pytest -x"')
        _say_written(write_task(name, lambda: _bug_fix_files(from_commit, fix)))
        _check_bug_fix(name, task)
        click.echo(f"\nDescribe the bug in {printable(str(name))}/instruction.md, then check it:")
    click.echo(
        f"  pytest --harbor-lint {task}\n"
        f"  pytest --harbor-agent=oracle {task}\n"
        f"  pytest --harbor-audit {task}\n"
        f"\nA coding agent learns this from the skill in {SKILL}"
    )


def _say_written(paths: Iterable[Path]) -> None:
    for path in paths:
        click.echo(f"wrote {path}")


def _bug_fix_files(source: str, options: dict[str, Any]) -> dict[str, bytes]:
    from pytest_harbor.tasks.bug_fix import BugFix
    from pytest_harbor.tasks.commits import Commit

    with tempfile.TemporaryDirectory() as scratch:
        fix = BugFix(commit := Commit(source, Path(scratch)), **options)
        files = fix.files()
    click.echo(printable(f"commit {commit.sha:.12}: {commit.subject}"))
    parts = {
        "hidden tests": fix.tests,
        "solution": fix.solution,
        "submodules, left empty": commit.submodules,
    }
    for title, paths in filter(lambda part: part[1], parts.items()):
        more = f" and {len(paths) - _MOST_NAMED} more" * (len(paths) > _MOST_NAMED)
        click.echo(printable(f"{title}: {', '.join(paths[:_MOST_NAMED])}{more}"))
    return files


def _check_bug_fix(folder: Path, argument: str) -> None:
    """Raise unless real trials show that the tests pass with the fix, and fail without it."""
    from pytest_harbor.jobs.job import Job

    again = (
        f"\nThe task's files are kept. To check it again, where oracle must pass and nop fail:\n"
        f"  pytest --harbor-agent=oracle --harbor-agent=nop {argument}"
    )
    dockerfile = folder / "environment" / "Dockerfile"
    with tempfile.TemporaryDirectory() as jobs:
        job = Job(Settings(Path.cwd(), agents=("oracle", "nop"), jobs_dir=Path(jobs)))
        try:
            trials = {t.agent: t for t in job.run_all([folder.absolute()]).summary.trials}
        except HarborError as error:
            raise TaskError(f"the task could not be checked: {error}{again}") from None
        for agent, when in (("oracle", "after the fix"), ("nop", "before the fix")):
            trial = trials[agent]
            files = job.folder.trial(trial)
            if not trial.scored:
                raise TaskError(
                    f"the tests could not run {when}: {trial.reason}\n"
                    f"{file_tail(files.path / 'exception.txt')}\n\n"
                    f"If the image's build failed, correct {dockerfile}.{again}"
                )
            output = file_tail(files.path / "verifier" / "test-stdout.txt")
            if agent == "oracle" and not trial.passed:
                raise TaskError(
                    f"the tests fail even after the fix. Their output ends:\n{output}\n\nIf the"
                    f" image lacks a program or a package, install it in {dockerfile}. If other"
                    f" tests fail too, narrow the command in {folder}/tests/test.sh.{again}"
                )
            if agent == "nop" and trial.passed:
                raise TaskError(
                    f"the tests pass even before the fix. Their output ends:\n{output}\n\nMake the"
                    f" command in {folder}/tests/test.sh run the new tests, on the code in /app,"
                    f" and fail if they do.{again}"
                )
            click.echo(f"the tests {'pass' if trial.passed else 'fail'} {when}")
