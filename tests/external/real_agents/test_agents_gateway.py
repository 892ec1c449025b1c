"""The real Claude Code and Codex behind the gateway: TLS, budgets, replay, and doing without."""

import pytest
from agent_project import CLAUDE, KEY, both, call, shell

import scripted_model
from cases import SAY_HELLO, TOML
from upstreams import certificate


@both
def test_a_recording_over_tls_is_replayed_with_no_key_until_the_prompt_changes(
    project, agents, program, monkeypatch
):
    script = shell("hostname; date +%N") + shell(SAY_HELLO)
    if program is CLAUDE:
        script = call("Agent", description="Look", prompt="Look.", model="opus") + script
    task = project.task(files={"instruction.md": script})
    tls, authority = certificate(project.path)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(authority))
    with scripted_model.serving(host="127.0.0.1", tls=tls) as agents.url:
        agents.run(program, "--harbor-job-name=real").assert_outcomes(passed=1)
    recorded = project.trials[0]["numbers"]

    for name in ("API_KEY", "BASE_URL"):
        monkeypatch.delenv(f"{program.variables}_{name}")
    replay = [f"--harbor-agent=it@{program.model}", "--harbor-replay=jobs/real"]
    project.pytest(*replay).assert_outcomes(passed=1)
    numbers = project.trials[0]["numbers"]
    assert (numbers["tokens"], numbers["cost"]) == (recorded["tokens"], 0)

    (task / "instruction.md").write_text(f"Be brief. {script}")
    run = project.pytest(*replay)
    run.assert_outcomes(errors=1)
    run.stdout.fnmatch_lines(["*ReplayError*", "*the user's prompt:", "*- *", "*+ *Be brief.*"])


@both
def test_a_trial_that_reaches_its_budget_is_verified(project, agents, program):
    script = shell(SAY_HELLO) + "".join(shell(f"echo {number}") for number in range(5))
    project.task(files={"instruction.md": script})
    agents.run(program, "--harbor-trial-budget=0.0002").assert_outcomes(passed=1)
    assert project.trials[0]["error"] == "TrialBudgetError"
    assert agents.requests.count('"POST"') == 2


def test_a_subscriptions_token_is_forwarded_too(project, agents):
    project.task(files={"instruction.md": shell(SAY_HELLO)})
    variant = 'env = { CLAUDE_CODE_OAUTH_TOKEN = "made-up-late-fail-402" }'
    agents.run(CLAUDE, variant=variant).assert_outcomes(errors=1)
    assert "CLAUDE_CODE_OAUTH_TOKEN" in project.trials[0]["reason"]
    assert project.trials[0]["error"] == "ApiUsageLimitError"


@both
def test_without_the_gateway_the_header_says_where_the_key_is(project, agents, program):
    has_key = f"grep -qa {KEY[:-1]} /proc/*/environ && {SAY_HELLO}"
    closed = '[environment]\nnetwork_mode = "no-network"\n'
    project.task(files={"instruction.md": shell(has_key), TOML: closed})
    run = agents.run(program, variant="gateway = false")
    run.assert_outcomes(passed=1)
    run.stdout.fnmatch_lines(["harbor: it@* has no gateway, so its key is in the container"])
    assert "cost" not in project.trials[0]["numbers"]


def test_a_background_command_does_not_keep_claude_code_waiting(project, agents):
    script = call("Bash", command="sleep 300", run_in_background=True) + shell(SAY_HELLO)
    project.task(files={"instruction.md": script, TOML: "[agent]\ntimeout_sec = 40\n"})
    agents.run(CLAUDE).assert_outcomes(passed=1)
    assert "error" not in project.trials[0]


def test_bedrock_needs_the_gateway_off_by_name(project, agents, monkeypatch):
    project.task()
    monkeypatch.setenv("CLAUDE_CODE_USE_BEDROCK", "1")
    run = agents.run(CLAUDE)
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stderr.fnmatch_lines(["*CLAUDE_CODE_USE_BEDROCK*`gateway = false`*"])
