"""Exports to a real Phoenix server, and reads everything back."""

import shlex
import socket
import threading
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx
import phoenix_server
import pytest
from click.testing import CliRunner
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from manual import commands
from project import wait_until
from pytest_harbor.cli import main
from recorded_jobs import record, trajectory
from summaries import edit, job, using

BROKEN = {"status": "error", "error": "BuildError", "reason": "no such image"}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with phoenix_server.running(tmp_path_factory.mktemp("phoenix")) as address:
        yield address


@pytest.fixture
def get(url, monkeypatch):
    monkeypatch.setenv("PHOENIX_API_KEY", phoenix_server.KEY)
    headers = {"authorization": f"Bearer {phoenix_server.KEY}"}

    def get(path, **params):
        answer = httpx.get(f"{url}/v1/{path}", params=params, headers=headers, timeout=60)
        body = {"data": []} if answer.status_code == 404 else answer.raise_for_status().json()
        return body["data"] if isinstance(body, dict) else body

    return get


def export(path, *options):
    result = CliRunner().invoke(main, ["export", str(path), *options], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def files(trial):
    if not trial.scored:
        return {}
    return {"instruction.md": f"Solve {trial.task}", "agent/trajectory.json": trajectory("ls")}


def contents(get, name):
    (dataset,) = get("datasets", name=name)
    examples = get(f"datasets/{dataset['id']}/examples")["examples"]
    return (
        {example["id"]: example["input"]["instruction"] for example in examples},
        {each["name"]: each for each in get(f"datasets/{dataset['id']}/experiments")},
        len(get(f"datasets/{dataset['id']}/versions", limit=100)),
    )


def scores(get, experiment):
    return {
        (run["input"]["task_name"], run["repetition_number"]): {
            each["name"]: each["score"] for each in run["annotations"]
        }
        for run in get(f"experiments/{experiment['id']}/json")
    }


def spans_of(get, project, amount):
    def arrived():
        spans = get(f"projects/{project}/spans", limit=1000)
        return len(spans) >= amount and spans

    return wait_until(arrived)


def test_a_job_is_read_back_and_a_second_export_adds_nothing(url, get, tmp_path):
    forged = {"rewards": {"reward": 1, "style": 1}, "error": "RewardTamperedError", "reason": "x"}
    agents = {
        "cli@org/small": {"a": [using(1, cost=0.5), 0], "b": [BROKEN, "unrun"]},
        "other": {"a": [{"rewards": {"reward": 0.5, "style": 0.25}}], "b": [forged]},
    }
    path = record(tmp_path / "job", job(agents=agents, name="night"), files)
    for _ in range(2):
        assert "5 trials at" in export(path, "--phoenix", url, "--dataset", "whole")
        examples, experiments, versions = contents(get, "whole")
        assert (examples, versions) == ({"a": "Solve a", "b": "Solve b"}, 1)
        assert sorted(experiments) == ["night · cli · org/small", "night · other"]
        first = experiments["night · cli · org/small"]
        assert scores(get, first) == {
            ("a", 1): {"reward": 1, "passed": 1, "infra_ok": 1, "cost": 0.5},
            ("a", 2): {"reward": 0, "passed": 0, "infra_ok": 1},
            ("b", 1): {"infra_ok": 0},
        }
        assert scores(get, experiments["night · other"]) == {
            ("a", 1): {"reward": 0.5, "style": 0.25, "passed": 0, "infra_ok": 1},
            ("b", 1): {"reward": 0, "passed": 0, "infra_ok": 1},
        }
        runs = get(f"experiments/{first['id']}/runs")
        assert Counter(run["error"] for run in runs) == {None: 2, "BuildError: no such image": 1}
        spans = spans_of(get, first["project_name"], 11)
        kinds = Counter(span["span_kind"] for span in spans)
        assert kinds == {"CHAIN": 5, "AGENT": 2, "LLM": 2, "TOOL": 2}
        roots = [span for span in spans if span["parent_id"] is None]
        assert {root["context"]["trace_id"] for root in roots} == {run["trace_id"] for run in runs}
        assert Counter((root["name"], root["status_code"]) for root in roots) == {
            ("harbor.trial a", "OK"): 2,
            ("harbor.trial b", "ERROR"): 1,
        }
        ids = {span["context"]["span_id"] for span in spans}
        assert {span["parent_id"] for span in spans} <= ids | {None}
        llm = next(span for span in spans if span["span_kind"] == "LLM")
        assert llm["attributes"]["llm.token_count.prompt"] == 1200
        assert llm["start_time"].startswith("2026-01-01")
    export(path, "--phoenix", url, "--dataset", "second")
    assert spans_of(get, contents(get, "second")[1]["night · other"]["project_name"], 10)


def test_the_dataset_is_versioned_and_never_shrinks(url, get, tmp_path):
    def run(name, tasks, wording):
        summary = job(tasks, name=name)
        for index, trial in enumerate(summary.trials):
            edit(summary, index, task_digest=wording if trial.scored else None)
        path = record(tmp_path / name, summary, lambda t: {"instruction.md": wording * t.scored})
        export(path, "--phoenix", url, "--dataset", "versions")
        return contents(get, "versions")[::2]

    assert run("all", {"a": [1], "b": [1]}, "old") == ({"a": "old", "b": "old"}, 1)
    assert run("subset", {"a": [1]}, "old") == ({"a": "old", "b": "old"}, 1)
    assert run("edited", {"a": [1], "b": [BROKEN]}, "new") == ({"a": "new", "b": "old"}, 2)
    export(tmp_path / "all", "--phoenix", url, "--dataset", "versions")
    assert contents(get, "versions")[::2] == ({"a": "new", "b": "old"}, 2)


def test_a_damaged_trajectory_is_named_and_costs_no_run(url, get, tmp_path):
    gapped = trajectory("ls")
    gapped["steps"][1]["step_id"] = 7
    damaged = {1: "{", 2: gapped}
    summary = job({"a": [1, 1]}, name="torn")
    path = record(tmp_path / "job", summary, lambda t: {"agent/trajectory.json": damaged[t.number]})
    output = export(path, "--phoenix", url, "--dataset", "torn")
    assert "trial__0/agent/trajectory.json is damaged" in output
    assert "trial__1/agent/trajectory.json is not valid ATIF" in output
    assert len(scores(get, contents(get, "torn")[1]["torn · agent"])) == 2


def test_a_run_publishes_itself_as_the_manual_says(url, get, project):
    project.task()
    run, again = (
        [word.replace("http://localhost:6006", url) for word in command[1:]]
        for command in commands("docs/results.md", "localhost:6006")
    )
    for result in project.pytest(*run), project.cli(*again):
        assert result.ret == 0
        result.stdout.fnmatch_lines([f"Phoenix: 1 trial at {url}/datasets/*"])
    examples, experiments, _ = contents(get, "sql")
    assert "Put the word hello" in examples["hello"]
    assert scores(get, experiments["nightly · oracle"])["hello", 1]["reward"] == 1


def test_a_server_that_fails_later_costs_no_result(url, get, project):
    project.task()
    spoil = "def pytest_runtest_call():\n    __import__('os').environ['PHOENIX_API_KEY'] = 'x'\n"
    project.write("conftest.py", spoil)
    result = project.run("tasks", f"--harbor-phoenix={url}", "--harbor-phoenix-dataset=a b")
    assert (result.ret, project.trials[0]["status"]) == (0, "passed")
    result.stdout.fnmatch_lines(["not published to Phoenix: *401*PHOENIX_API_KEY*"])
    (advice,) = (line for line in result.outlines if line.startswith("to publish"))
    export(*shlex.split(advice.partition("pytest-harbor export")[2]))
    assert len(contents(get, "a b")[1]) == 1


def test_a_missing_key_or_server_is_reported_before_any_trial(url, project, monkeypatch):
    monkeypatch.delenv("PHOENIX_API_KEY", raising=False)
    project.task()
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        closed = f"http://me:hunter2@127.0.0.1:{silent.getsockname()[1]}"
        for server, cause in (url, "Check PHOENIX_API_KEY"), (closed, "cannot be reached"):
            result = project.run("tasks", f"--harbor-phoenix={server}")
            assert result.ret == pytest.ExitCode.USAGE_ERROR
            assert cause in result.stderr.str()
            assert "hunter2" not in result.stderr.str()
            assert not list(project.path.glob("jobs/*"))


@pytest.fixture
def collect(tmp_path, monkeypatch):
    """Exports one trial with the manual's command, to a collector that is busy at first."""
    requests = []

    class Collector(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            (resource,) = ExportTraceServiceRequest.FromString(body).resource_spans
            requests.append((self, resource.scope_spans[0].spans))
            self.send_response(200 if len(requests) > 1 else 503)
            self.end_headers()

    def collect(files):
        ((_, _, path, option, _),) = commands("docs/results.md", "--otlp")
        record(tmp_path / path, job({"a": [1]}), files)
        assert "sent 1 trace" in export(path, option, f"http://127.0.0.1:{server.server_port}")
        return requests[-1][0], [span for _, spans in requests[1:] for span in spans]

    monkeypatch.chdir(tmp_path)
    with HTTPServer(("127.0.0.1", 0), Collector) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield collect
        server.shutdown()


def test_any_collector_gets_the_spans_and_only_its_own_key(collect, monkeypatch):
    monkeypatch.setenv("PHOENIX_API_KEY", "not for collectors")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_HEADERS", "x-team=ours")
    request, spans = collect(files)
    assert (request.path, request.headers["x-team"]) == ("/v1/traces", "ours")
    assert "authorization" not in request.headers
    names = [span.name for span in spans]
    assert names == ["harbor.trial a", "scripted", "iteration 1", "small", "Bash"]


def test_a_long_trajectory_is_sent_whole_in_spans_that_stop_growing(collect):
    _, spans = collect(lambda _: {"agent/trajectory.json": trajectory(*["ls"] * 249)})
    names = Counter(span.name for span in spans)
    assert (names["scripted"], names["small"], names["Bash"]) == (3, 249, 249)
    ids = {span.span_id for span in spans}
    assert len(ids) == len(spans)
    assert {span.parent_span_id for span in spans[1:]} <= ids
    sizes = [len(span.attributes) for span in spans if span.name == "small"]
    assert sizes[-1] < sizes[98]
