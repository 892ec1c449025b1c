"""Sends traces as OTLP over HTTP, which Phoenix and every collector accept."""

import json
import os
import time
from datetime import datetime
from itertools import islice
from pathlib import Path

import httpx
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.trace import SpanContext, Status, StatusCode
from opentelemetry.util.re import parse_env_headers

from pytest_harbor.reports.figures import count
from pytest_harbor.reports.phoenix.spans import Span, Trace, ended
from pytest_harbor.results.folder import Folder, StoredJob
from pytest_harbor.results.summary import Summary

TRACES_PATH = "v1/traces"
TIMEOUT = httpx.Timeout(60, connect=10)

_SERVICE = "pytest-harbor"
#: Each LLM span repeats the conversation so far, and collectors limit the size of a request.
_BATCH_SPANS = 20
_BUSY = (429, 502, 503, 504)
_PAUSES_SEC = (1, 2, 4)


def send_job(summary: Summary, job: Path, url: str) -> list[str]:
    endpoint = httpx.URL(url)
    if endpoint.path == "/":
        endpoint = endpoint.copy_with(path=f"/{TRACES_PATH}")
    headers = parse_env_headers(os.environ.get("OTEL_EXPORTER_OTLP_HEADERS", ""), liberal=True)
    stored, trials, damage = StoredJob(Folder(job)), ended(summary), []
    with httpx.Client(headers=headers, timeout=TIMEOUT) as http:
        for trial in trials:
            trace = Trace(summary, stored, trial, _SERVICE)
            send(http, str(endpoint), trace, _SERVICE)
            damage += trace.stored.damage
    return [*damage, f"sent {count(len(trials), 'trace')}"]


def send(http: httpx.Client, url: str, trace: Trace, project: str) -> None:
    # The SDK's exporter would add the keys in OTEL_* variables to a request meant for Phoenix.
    resource = Resource({"service.name": _SERVICE, "openinference.project.name": project})
    spans = (_readable(span, trace.id, resource) for span in trace.spans())
    while batch := list(islice(spans, _BATCH_SPANS)):
        _post(http, url, encode_spans(batch).SerializeToString())


def _post(http: httpx.Client, url: str, body: bytes) -> None:
    for pause in (*_PAUSES_SEC, None):
        answer = http.post(url, content=body, headers={"content-type": "application/x-protobuf"})
        if pause is None or answer.status_code not in _BUSY:
            break
        time.sleep(pause)
    answer.raise_for_status()


def _readable(span: Span, trace_id: str, resource: Resource) -> ReadableSpan:
    def context(span_id: str) -> SpanContext:
        return SpanContext(int(trace_id, 16), int(span_id, 16), is_remote=False)

    failure = span.get("status_message")
    attributes = {
        key: value if isinstance(value, str | int | float) else json.dumps(value)
        for key, value in span["attributes"].items()
        if value is not None
    }
    return ReadableSpan(
        span["name"],
        context(span["context"]["span_id"]),
        context(span["parent_id"]) if "parent_id" in span else None,
        resource,
        attributes,
        status=Status(StatusCode.ERROR, failure) if failure else Status(StatusCode.OK),
        start_time=_nanoseconds(span["start_time"]),
        end_time=_nanoseconds(span["end_time"]),
    )


def _nanoseconds(moment: str) -> int:
    return max(round(datetime.fromisoformat(moment).timestamp() * 1e6), 0) * 1000
