"""`pytest-harbor report`: the report and the gates of a run, without running anything."""

import shutil
from pathlib import Path

import click


@click.command()
@click.argument("jobs", metavar="JOB...", nargs=-1, required=True, type=Path)
@click.option("--gate", "gates", metavar="EXPR", multiple=True, help="Such as 'mean>=0.8'.")
@click.option("--baseline", metavar="PATH", help="A job, a summary.json or agent:NAME.")
@click.option(
    "--format",
    "style",
    type=click.Choice(["text", "markdown", "json"]),
    default="text",
    show_default=True,
)
def report(
    jobs: tuple[Path, ...], gates: tuple[str, ...], baseline: str | None, style: str
) -> None:
    """Report on finished jobs, and hold them to gates.

    JOB is a job folder, ours or Harbor's, or a summary.json. Several are merged into one.
    Exits with 1 unless every gate passes.
    """
    from pytest_harbor.reports import data, markdown, step_summary, terminal
    from pytest_harbor.results.merging import merge
    from pytest_harbor.results.sources import load_baseline, load_summary
    from pytest_harbor.scoring.gates import parse_gates
    from pytest_harbor.scoring.scorecard import Scorecard

    parsed = parse_gates(gates)
    card = Scorecard(merge([load_summary(job) for job in jobs]), parsed, load_baseline(baseline))
    if style == "text":
        lines = terminal.render(card, shutil.get_terminal_size().columns)
        click.echo("\n".join(lines) or "The job has no trials.")
    else:
        click.echo(data.render(card) if style == "json" else markdown.render(card))
    if warning := step_summary.append(card):
        click.echo(warning, err=True)
    if not card.passed:
        raise SystemExit(1)
