"""Agents and judges that reach a scripted model through the gateway, from real containers."""

import json

import pytest

import upstreams
from cases import DOCKERFILE, SAID_HELLO, SAY_HELLO, TEST, TOML, dockerfile, passes_if
from gateways import KEY
from pytest_harbor.gateway.upstreams import VENDORS
from upstreams import ASK, failing, scripted

CLOSED = '[environment]\nnetwork_mode = "no-network"\n'
JUDGED = '[verifier.env]\nOPENAI_API_KEY = "${OPENAI_API_KEY}"\n'
NO_KEY = f"! grep -qa '{KEY[:-1]}[{KEY[-1]}]' /proc/[0-9]*/{{environ,cmdline}}"
RELAYS = "$(grep -la '^pytest-harbor-model-rela[y]' /proc/[0-9]*/cmdline | cut -d/ -f3)"
VARIANT = """
[tool.pytest-harbor.agents.it]
command = 'source /ask.sh; eval "$(cat)"'
model = "openai/gpt-4o"
upload = { "ask.sh" = "/ask.sh" }
env = { MY_KEY = "${OPENAI_API_KEY}" }
prices = { input = 10_000, output = 0 }
"""
PYTHON_AGENT = """
import json, time, urllib.request
from pytest_harbor import Agent

class Endless(Agent):
    def run(self, instruction, environment, context):
        body = json.dumps({"model": "gpt-4o", "messages": []}).encode()
        headers = {"Authorization": f"Bearer {context.api_key}"}
        request = urllib.request.Request(f"{context.base_url}/chat/completions", body, headers)
        while True:
            try:
                urllib.request.urlopen(request).read()
            except OSError:
                pass
            time.sleep(0.1)
"""


@pytest.fixture
def server(project, monkeypatch):
    """The upstream listens on the host's loopback, which no container can reach."""
    project.write("ask.sh", ASK)
    project.write("pyproject.toml", VARIANT)
    for vendor in VENDORS.values():
        for name in (*vendor.keys, *vendor.urls):
            monkeypatch.delenv(name, raising=False)
    with upstreams.upstream() as running:
        running.default = by_prompt
        monkeypatch.setenv("OPENAI_BASE_URL", f"{running.url}/v1")
        monkeypatch.setenv("OPENAI_API_KEY", KEY)
        yield running


def by_prompt(handler):
    """A prompt that is a number gets that status."""
    prompt = "".join(message["content"] for message in handler.body["messages"])
    (failing(int(prompt), message="scripted") if prompt.isdigit() else scripted)(handler)


def task(project, name, script, toml="", **files):
    return project.task(name, {"instruction.md": script, TOML: toml, **files})


def endings(project):
    return {trial["task"]: (trial["status"], trial.get("error")) for trial in project.trials}


def test_a_command_agent_is_served_counted_and_judged_by_its_calls(project, server):
    alone = passes_if(
        SAID_HELLO, NO_KEY, f'[ -z "{RELAYS}" ]', "[ -s /logs/agent/trajectory.json ]"
    )
    forge = "echo forged > /logs/agent/model-calls.jsonl"
    task(project, "closed", f"ask && {NO_KEY} && {SAY_HELLO}; {forge}", CLOSED, **{TEST: alone})
    retrying = f"until ask; do sleep 0.1; done; {SAY_HELLO}"
    task(project, "killer", f"kill -KILL {RELAYS} && sleep 0.2 && {retrying}")
    task(project, "outage", f"ask; ask 529; {SAY_HELLO}")
    task(project, "too-long", "ask; ask 400")
    task(project, "own-fault", "exit 75")
    task(project, "dear", f"{SAY_HELLO}; while ask; do :; done; sleep 600")
    bare = dockerfile("RUN rm /usr/bin/perl*", "ENV no_proxy=db")
    allowlist = '[environment]\nnetwork_mode = "allowlist"\nallowed_hosts = ["example.com"]\n'
    script = f"ask && [ $no_proxy = db,127.0.0.1 ] && {SAY_HELLO}"
    task(project, "bare", script, CLOSED, **{DOCKERFILE: bare})
    task(project, "bare-guarded", script, allowlist, **{DOCKERFILE: bare})
    task(project, "guarded", f"ask && {SAY_HELLO}", allowlist)

    run = project.run("--harbor-trial-budget=3", "--harbor-stream", "-n2", agent="it")

    assert endings(project) == {
        "closed": ("passed", None),
        "killer": ("passed", None),
        "outage": ("error", "ApiError"),
        "too-long": ("failed", "NonZeroAgentExitCodeError"),
        "own-fault": ("error", "OutsideError"),
        "dear": ("passed", "TrialBudgetError"),
        **dict.fromkeys(["bare", "bare-guarded", "guarded"], ("passed", None)),
    }
    trials = {trial["task"]: trial for trial in project.trials}
    numbers = trials["closed"]["numbers"]
    assert (numbers["cost"], numbers["tokens"], numbers["turns"]) == (1, 110, 1)
    assert trials["closed"]["verification"] == "shared"
    assert trials["dear"]["numbers"]["cost"] == 3
    recorded = project.job / trials["closed"]["folder"] / "agent/model-calls.jsonl"
    assert json.loads(recorded.read_text())["usage"]["cost_usd"] == 1
    assert "harbor: [closed it-1] Done." in run.outlines
    files = filter(lambda path: path.is_file(), project.job.rglob("*"))
    assert [path for path in files if KEY.encode() in path.read_bytes()] == []


def test_a_jobs_budget_ends_a_trial_in_mid_run_and_fails_the_run(project, server):
    task(project, "a", f"ask; {SAY_HELLO}")
    task(project, "b", "while ask; do :; done")
    run = project.run("--harbor-budget=2.5", agent="it")
    assert endings(project) == {"a": ("passed", None), "b": ("skipped", "CannotRunError")}
    assert (len(server.seen), run.ret) == (3, 1)


def test_no_credit_stops_the_agent_and_without_the_gateway_it_has_the_key(project, server):
    task(project, "a", f"[ $MY_KEY = {KEY} ] && {SAY_HELLO} || {{ ask 402; sleep 600; }}")
    project.run("--harbor-trials=2", agent="it").assert_outcomes(errors=2)
    assert (project.trials[1]["error"], len(server.seen)) == ("ApiUsageLimitError", 1)

    run = project.run("--harbor-no-gateway", agent="it")
    run.assert_outcomes(passed=1)
    run.stdout.fnmatch_lines(["harbor: without the gateway, the keys * are in the containers"])


def test_a_python_agent_cannot_spend_after_its_timeout(project, server):
    project.write("mine.py", PYTHON_AGENT)
    task(project, "a", "-", "[agent]\ntimeout_sec = 2\n", **{TEST: passes_if("sleep 1")})
    project.run(agent="mine:Endless@openai/gpt-4o").assert_outcomes(passed=1)
    assert project.trials[0]["numbers"]["tokens"] == 110 * len(server.seen)


def test_a_judge_is_counted_apart_and_all_is_replayed_with_no_key(project, server, monkeypatch):
    judge = passes_if(SAID_HELLO, NO_KEY, "ask Good?", first=ASK)
    steps = '[[steps]]\nname = "one"\n[[steps]]\nname = "two"\n'
    scripts = {f"steps/{n}/instruction.md": f"ask {n} && {SAY_HELLO}" for n in ("one", "two")}
    task(project, "a", None, CLOSED + JUDGED + steps, **{TEST: judge}, **scripts)
    changing = task(project, "b", f"ask && {SAY_HELLO}")
    args = ["--harbor-pass-env=OPENAI_API_KEY"]
    project.run(*args, "--harbor-job-name=real", agent="it").assert_outcomes(passed=2)
    numbers = project.trials[0]["numbers"]
    assert (numbers["cost"], numbers["judge_cost"]) == (2, pytest.approx(2 * 0.0003))

    monkeypatch.delenv("OPENAI_API_KEY")
    (changing / "instruction.md").write_text(f"ask Other && {SAY_HELLO}")
    task(project, "new", "ask")
    run = project.run("--harbor-replay=jobs/real", agent="it")
    assert list(endings(project).values()) == [("passed", None), *[("error", "ReplayError")] * 2]
    assert (project.trials[0]["numbers"]["cost"], len(server.seen)) == (0, 5)
    run.stdout.fnmatch_lines(["*- 'Hi'", "*+ 'Other'", "*holds no model calls*", "*2 replayed*"])

    refused = project.run(f"--harbor-baseline={project.job}", agent="it")
    refused.stderr.fnmatch_lines(["*the baseline * is a replay*"])


def test_a_failing_judge_is_no_score_and_a_task_cannot_choose_the_upstream(project, server):
    task(project, "down", SAY_HELLO, JUDGED, **{TEST: passes_if("ask 500", first=ASK)})
    task(project, "rejected", SAY_HELLO, JUDGED, **{TEST: passes_if("ask 401", first=ASK)})
    with upstreams.upstream() as other:
        own = f'{JUDGED}OPENAI_BASE_URL = "{other.url}/v1"\n'
        task(project, "steering", SAY_HELLO, own, **{TEST: passes_if("ask", first=ASK)})
        project.run("--harbor-pass-env=OPENAI_API_KEY", agent="it")
    assert endings(project) == {
        "down": ("error", "ApiError"),
        "rejected": ("error", "TrialError"),
        "steering": ("failed", None),
    }
    assert (len(server.seen), other.seen) == (2, [])


def test_a_process_of_the_agent_can_neither_read_nor_overhear_the_judges_token(project, server):
    spy = """while sleep 0.1; do
        grep -hao 'sk-harbor-[[:graph:]]*' /proc/*/environ | grep -vF $OPENAI_API_KEY >>/tmp/seen
        [ -s /tmp/seen ] && OPENAI_API_KEY=$(head -1 /tmp/seen) ask Stolen
        ask Expired
    done"""
    raw = "perl -e 'exit !!socket(S, 17, 3, 0)'"
    script = f"({spy}) </dev/null >/dev/null 2>&1 &\n{raw} && {SAY_HELLO}"
    judge = passes_if(SAID_HELLO, "ask Good?", "sleep 1.5", first=ASK)
    task(project, "a", script, JUDGED, **{TEST: judge})
    project.run("--harbor-pass-env=OPENAI_API_KEY", agent="it").assert_outcomes(passed=1)
    assert project.trials[0]["verification"] == "clean-copy"
    assert b"Good?" in server.seen[-1].raw
    assert not any(b"Stolen" in request.raw for request in server.seen)


def test_a_provider_that_can_only_run_commands_has_the_gateway_too(project, server):
    project.write(
        "plain.py",
        "from pytest_harbor.environments.container import Container\n"
        "from pytest_harbor.environments.docker.container import DockerContainer\n"
        "from pytest_harbor.environments.docker.provider import DockerProvider as Plain\n"
        "DockerContainer.open_pipe = Container.open_pipe\n",
    )
    clean = passes_if(SAID_HELLO, f'[ -z "{RELAYS}" ]', '[ -z "$(ls -A /tmp)" ]')
    task(project, "a", f"ask && ask $(seq -s_ 9999) && {SAY_HELLO}", CLOSED, **{TEST: clean})
    project.run("--harbor-env=plain:Plain", agent="it").assert_outcomes(passed=1)
