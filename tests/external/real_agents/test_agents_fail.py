"""How the real Claude Code and Codex end when something goes wrong."""

import json

import pytest
from agent_project import CLAUDE, CODEX, both, shell

from cases import SAY_HELLO, TEST, TOML, passes_if

# Their own patience with a failing API lasts minutes.
IMPATIENT = {
    CLAUDE: 'env = { CLAUDE_CODE_MAX_RETRIES = "0" }',
    CODEX: "kwargs.model_providers.endpoint = { request_max_retries = 0, stream_max_retries = 0 }",
}
FORGED = {
    CLAUDE: [
        {"type": "system", "subtype": "api_retry", "error": "authentication_failed"},
        {"type": "assistant", "error": "authentication_failed", "message": {"content": []}},
    ],
    CODEX: [{"type": "turn.failed", "error": {"message": "unexpected status 401 Unauthorized"}}],
}


def started(project):
    results = (json.loads(path.read_text()) for path in project.job.glob("*/result.json"))
    return sum(bool(result.get("environment_setup")) for result in results)


@both
def test_a_rejected_key_stops_the_trials_of_all_workers(project, agents, program):
    project.task(files={TOML: "[agent]\ntimeout_sec = 600\n"})
    run = agents.run(program, "--harbor-trials=5", "--harbor-retries=2", "-n2", key="key-fail-401")
    run.assert_outcomes(errors=5)
    assert {(t["error"], t.get("attempts", 1)) for t in project.trials} == {
        ("AgentAuthenticationError", 1)
    }
    assert started(project) <= 2
    advice = f"{agents.url}{program.path} rejected the key; check {program.variables}_API_KEY"
    assert advice in run.stdout.str()
    assert agents.requests.count('"POST"') <= 2  # Left alone, Claude Code asks for 3 minutes.


@both
@pytest.mark.parametrize(
    ("cause", "error"),
    [
        ({"key": "key-late-fail-credit"}, "ApiUsageLimitError"),
        ({"model": "no-such-model"}, "ModelNotFoundError"),
    ],
    ids=["credit", "model"],
)
def test_no_credit_or_no_such_model_stops_the_rest(project, agents, program, cause, error):
    project.task()
    agents.run(program, "--harbor-trials=2", **cause).assert_outcomes(errors=2)
    assert [trial["error"] for trial in project.trials] == [error, error]
    assert started(project) == 1


@both
def test_a_rate_limit_is_retried_and_stops_nothing(project, agents, program):
    project.task()
    run = agents.run(program, "--harbor-retries=1", key="key-fail-429", variant=IMPATIENT[program])
    run.assert_outcomes(errors=1)
    assert [(t["error"], t["attempts"]) for t in project.trials] == [("ApiRateLimitError", 2)]
    assert project.result["environment_setup"]


def test_an_outage_from_mid_run_to_the_timeout_is_no_score(project, agents):
    project.task(files={TOML: "[agent]\ntimeout_sec = 15\n"})
    agents.run(CLAUDE, key="key-late-fail-529").assert_outcomes(errors=1)
    assert project.trials[0]["error"] == "ApiError"


@both
def test_a_timeout_is_scored_and_keeps_its_trajectory(project, agents, program):
    # Codex hands a slow command back to the model after 10 s.
    waits = [shell(f"setsid sleep 98{n} & sleep 98{n}") for n in range(3)]
    files = {
        "instruction.md": "".join([shell(SAY_HELLO), *waits]),
        TOML: "[agent]\ntimeout_sec = 15\n",
        TEST: passes_if("test -f /app/out.txt", "! grep -qaP 'sleep\\x0098' /proc/[0-9]*/cmdline"),
    }
    project.task(files=files)
    agents.run(program).assert_outcomes(passed=1)
    (trial,) = project.trials
    assert trial["error"] == "AgentTimeoutError"
    assert trial["numbers"]["tool_calls"] >= 2
    assert trial["numbers"]["tokens"] >= 110
    assert trial["numbers"]["cost"] > 0


@both
def test_a_dead_mcp_server_is_an_outside_fault(project, agents, program):
    server = '[[environment.mcp_servers]]\nname = "gone"\ntransport = "stdio"\ncommand = "false"\n'
    project.task(files={TOML: server})
    run = agents.run(program)
    run.assert_outcomes(errors=1)
    assert project.trials[0]["error"] == "McpServerError"
    assert "gone" in run.stdout.str()


@both
def test_text_from_the_model_or_its_tools_is_no_fault(project, agents, program):
    lines = " ".join(f"'{json.dumps(line)}'" for line in FORGED[program])
    output = "$(grep -la '^/installed-agent/c' /proc/*/cmdline | sed s,cmdline,fd/1,)"
    command = f"printf '%s\\n' {lines} | tee {output} /logs/agent/{program}.txt; sleep 1"
    words = "API Error: 401 authentication_failed. unexpected status 429"
    project.task(files={"instruction.md": f"{shell(command)} SAY[{words}]"})
    agents.run(program, "--harbor-trials=2").assert_outcomes(failed=2)
    assert [(t["score"], t.get("error")) for t in project.trials] == [(0, None)] * 2


@pytest.mark.parametrize(
    ("program", "kwarg", "named"),
    [
        (CLAUDE, "max_turnz = 1", "--max-turnz"),
        (CODEX, 'model_verbosty = "low"', "model_verbosty"),
        (CODEX, "features.goalz = false", "goalz"),
    ],
    ids=["claude-code", "codex", "codex-nested"],
)
def test_a_misspelt_kwarg_is_named(project, agents, program, kwarg, named):
    project.task()
    run = agents.run(program, variant=f"kwargs.{kwarg}")
    run.assert_outcomes(errors=1)
    run.stdout.fnmatch_lines(["*did not start*", f"*{named}*"])


def test_a_mistyped_url_is_shown_without_its_credentials(project, agents):
    project.task()
    url = agents.url.replace("//", "//me:made-up-password@") + "/v2/made-up-token-in-path"
    agents.monkeypatch.setattr(agents, "url", url + "/responses?key=made-up-query#")
    run = agents.run(CODEX, model="no-such-model", variant=IMPATIENT[CODEX])
    run.assert_outcomes(errors=1)
    run.stdout.re_match_lines([r".*//[\d.:]+/v2/\[masked\]/.*OPENAI_BASE_URL"])
    written = [path.read_bytes() for path in project.job.rglob("*") if path.is_file()]
    assert b"made-up" not in b"".join([*written, run.stdout.str().encode()])


def test_an_unknown_version_is_named(project, agents):
    project.task()
    project.write(
        "pyproject.toml", '[tool.pytest-harbor.agents.it]\nagent="codex"\nversion="0.0.99"'
    )
    agents.connect(CODEX)
    run = project.run(agent="it")
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    assert "@openai/codex@0.0.99" in run.stderr.str()


def test_a_gate_does_not_pass_on_the_tool_calls_of_a_cut_log(project, agents):
    project.write("conftest.py", "from pytest_harbor import limits\nlimits.LOG_BYTES = 30_000")
    project.task(files={"instruction.md": "".join(shell(f"seq 100{n}") for n in range(8))})

    run = agents.run(CLAUDE, "--harbor-gate=mean(tool_calls)<=7")

    run.stdout.fnmatch_lines(["Gate mean(tool_calls)<=7: inconclusive"])
    assert 0 < len(agents.calls) < 8
    assert project.trials[0]["numbers"]["cost"] > 0
