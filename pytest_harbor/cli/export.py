"""Defines `pytest-harbor export`, which sends a job to Phoenix or a collector."""

from pathlib import Path

import click

from pytest_harbor.errors import ConfigError
from pytest_harbor.text import printable


@click.command()
@click.argument("job", type=Path)
@click.option("--phoenix", "server", metavar="URL", help="Such as http://localhost:6006.")
@click.option(
    "--dataset", metavar="NAME", help="The tasks' dataset there. [default: pytest-harbor]"
)
@click.option("--otlp", "collector", metavar="URL", help="Such as http://localhost:4318.")
def export(job: Path, server: str | None, dataset: str | None, collector: str | None) -> None:
    """Send a job to Phoenix, or its traces to an OTLP/HTTP collector.

    JOB is a job folder, ours or Harbor's. Exporting it again makes no duplicates.
    Keys are taken from PHOENIX_API_KEY and OTEL_EXPORTER_OTLP_HEADERS.
    """
    from pytest_harbor.reports import phoenix
    from pytest_harbor.results.sources import load_summary

    if not (server or collector):
        raise ConfigError("say where to: --phoenix URL or --otlp URL")
    if job.is_file():
        raise ConfigError(f"{job} is a file. Give the job's folder, which has the trajectories.")
    summary = load_summary(job)
    if server:
        click.echo(printable("\n".join(phoenix.export(summary, job, server, dataset))))
    if collector:
        click.echo(printable("\n".join(phoenix.export_spans(summary, job, collector))))
