"""Defines `pytest-harbor expand`."""

from pathlib import Path

import click

from pytest_harbor.text import printable


@click.command()
@click.argument("task", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.argument("target", metavar="DIR", type=click.Path(path_type=Path))
def expand(task: Path, target: Path) -> None:
    """Write each row of the family TASK as a plain Harbor task, in the new folder DIR."""
    from pytest_harbor.tasks.expansion import expand_family

    count = expand_family(task.absolute(), target, Path.cwd())
    click.echo(printable(f"wrote {count} task{'s' * (count != 1)} in {target}"))
