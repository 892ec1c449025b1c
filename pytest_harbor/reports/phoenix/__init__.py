"""Exports a job to Phoenix or an OTLP collector. The extra's packages load only when called."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_harbor.errors import ConfigError, HarborError
from pytest_harbor.results.summary import Summary

DEFAULT_DATASET = "pytest-harbor"


def check(url: str) -> None:
    """Raise ConfigError unless a Phoenix server answers there and accepts our key."""
    with _explained(url, "PHOENIX_API_KEY", ConfigError):
        from pytest_harbor.reports.phoenix.experiments import connect

        connect(url).close()


def export(summary: Summary, job: Path, url: str, dataset: str | None) -> list[str]:
    """Send a job to Phoenix, and return what to tell the user."""
    with _explained(url, "PHOENIX_API_KEY", HarborError):
        from pytest_harbor.reports.phoenix.experiments import Export, connect

        http = connect(url)
        try:
            return Export(http, summary, job).run(dataset or DEFAULT_DATASET, public(url))
        finally:
            http.close()


def export_spans(summary: Summary, job: Path, url: str) -> list[str]:
    with _explained(url, "OTEL_EXPORTER_OTLP_HEADERS", HarborError):
        from pytest_harbor.reports.phoenix.otlp import send_job

        return send_job(summary, job, url)


def public(text: str) -> str:
    """Remove the name and password from each URL in the text."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


@contextmanager
def _explained(url: str, key_variable: str, kind: type[HarborError]) -> Iterator[None]:
    try:
        import httpx
        import phoenix.client  # noqa: F401
    except ImportError:
        raise ConfigError(
            "exporting needs the phoenix extra. Install it from where pytest-harbor came from,"
            " as in pip install '/path/to/pytest-harbor[phoenix]'"
        ) from None
    if not url.lower().startswith(("http://", "https://")):
        raise ConfigError("give the server as a URL, such as http://localhost:6006")
    try:
        yield
    except httpx.HTTPStatusError as error:
        answer = error.response
        fix = f"Check {key_variable}." if answer.status_code in (401, 403) else "Check the server."
        message = f"{answer.url} answered {answer.status_code} {answer.reason_phrase}. {fix}"
        raise kind(public(message)) from None
    except httpx.TransportError as error:
        message = f"{url} cannot be reached ({error}). Start the server, or correct the URL."
        raise kind(public(message)) from None
    except Exception as error:  # The client's own errors have no common base.
        raise kind(public(f"{url}: {error}")) from None
