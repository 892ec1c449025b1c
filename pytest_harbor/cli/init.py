"""`pytest-harbor init`."""

import shlex
from pathlib import Path

import click

SKILL = Path(__file__).parents[1] / "skills" / "write-harbor-task"


@click.command()
@click.argument("name", type=click.Path(path_type=Path))
@click.option("--separate-verifier", is_flag=True, help="Verify in a container of its own.")
@click.option("--steps", type=click.IntRange(1, 99), metavar="N", help="Make a task of N steps.")
def init(name: Path, separate_verifier: bool, steps: int | None) -> None:
    """Write a small working task into the new folder NAME."""
    from pytest_harbor.tasks.scaffold import create_task

    for path in create_task(name, separate_verifier=separate_verifier, steps=steps):
        click.echo(f"wrote {path}")
    # pytest would take these for an option, or for a file of options.
    task = shlex.quote(f"./{name}" if str(name).startswith(("-", "@")) else str(name))
    click.echo(
        "\nMake it your own, then check it:\n"
        f"  pytest --harbor-lint {task}\n"
        f"  pytest --harbor-agent=oracle {task}\n"
        f"  pytest --harbor-audit {task}\n"
        f"\nA coding agent learns this from the skill in {SKILL}"
    )
