"""Defines `pytest-harbor view`, which serves jobs to a browser."""

from contextlib import suppress
from pathlib import Path

import click


@click.command()
@click.argument("folder", metavar="[DIR]", type=Path, default="jobs")
@click.option("--port", type=click.IntRange(0, 65535), default=0, help="[default: a free one]")
@click.option("--browser/--no-browser", default=True, help="Open the page. [default: open]")
def view(folder: Path, port: int, browser: bool) -> None:
    """Browse jobs, ours or Harbor's, finished or running.

    DIR is a folder of jobs (default: jobs) or one job. It is served to this machine only.
    """
    import threading
    import webbrowser

    from pytest_harbor.reports.viewer.server import Viewer

    with Viewer(folder, port) as viewer, suppress(KeyboardInterrupt):
        click.echo(f"Serving {folder} at {viewer.url} (Ctrl-C ends it)")
        if browser:  # Some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=[viewer.url], daemon=True).start()
        viewer.serve_forever()
