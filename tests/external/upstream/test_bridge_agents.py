"""Harbor's agents on our containers."""

import json
import os

import pytest
from harbor.models.trajectories import Trajectory

from cases import DOCKERFILE, TEST, TOML, bash, dockerfile, passes_if
from manual import commands
from upstreams import ASK

UPLOAD = '\nupload."ask.sh" = "/ask.sh"'
TMUX = {
    DOCKERFILE: dockerfile(
        "RUN apt-get update && apt-get install --yes --no-install-recommends tmux"
    )
}
TERMINUS = """
[tool.pytest-harbor.agents.terminus]
agent = "harbor:terminus-2"
model = "openai/gpt-4o"
kwargs = { record_terminal_session = false }
skills = ["greeting"]
mcp_servers = [{ name = "pinger", transport = "stdio", command = "ping-server" }]
"""
CUSTOM = """
import asyncio, os
from harbor.agents.base import BaseAgent
from harbor.agents.installed.base import BaseInstalledAgent


class Mine(BaseAgent):
    def __init__(self, *args, word="hello", **kwargs):
        super().__init__(*args, **kwargs)
        self.word = word

    @staticmethod
    def name():
        return "mine"

    def version(self):
        return "1.2"

    async def setup(self, environment):
        await environment.exec("touch /set-up", user="root")

    async def run(self, instruction, environment, context):
        context.n_input_tokens, context.n_output_tokens, context.cost_usd = 7, 3, 0.25
        key = os.environ.get("MY_API_KEY")
        (self.logs_dir / f"{instruction.split()[0]}.txt").write_text(f"key {key}")
        self.logger.info("key %s", key)
        await environment.exec(f"echo {self.word} > /app/out.txt; echo $MOOD $UID > /app/mood")


class Slow(Mine):
    async def run(self, instruction, environment, context):
        await environment.exec("echo hello > /app/out.txt; setsid sleep 777 >/dev/null 2>&1 &")
        try:
            await asyncio.sleep(600)
        finally:
            context.n_output_tokens = 5


class Program(BaseInstalledAgent):
    name = staticmethod(lambda: "program")

    async def install(self, environment):
        await self.exec_as_root(environment, self.extra_env.get("INSTALL", "true"))

    async def run(self, instruction, environment, context):
        await self.exec_as_agent(environment, self.extra_env["RUN"])
"""


def job_text(project):
    return b"".join(path.read_bytes() for path in project.job.rglob("*") if path.is_file()).decode()


def variants(project, **tables):
    project.write("custom.py", CUSTOM)
    lines = (f"[tool.pytest-harbor.agents.{name}]\n{table}\n" for name, table in tables.items())
    project.write("pyproject.toml", "".join(lines))


def write_terminus(project, files):
    project.task(files=TMUX | files)
    project.write("pyproject.toml", TERMINUS)
    project.write("greeting/SKILL.md", "---\nname: greeting\ndescription: Greets warmly\n---\n")


def test_terminus_solves_a_task_without_network(project, model):
    write_terminus(project, {TOML: '[environment]\nnetwork_mode = "no-network"\n'})
    project.run(agent="terminus").assert_outcomes(passed=1)
    assert "Greets warmly" in model.prompts[0]
    assert "pinger" in model.prompts[0]
    calls, numbers = len(model.prompts), project.trials[0]["numbers"]
    assert (numbers["tokens"], numbers["turns"]) == (110 * calls, calls)
    assert numbers["cost"] > 0
    Trajectory.model_validate_json((project.trial / "agent/trajectory.json").read_text())

    project.run(f"--harbor-replay={project.job}", agent="terminus").assert_outcomes(passed=1)
    assert len(model.prompts) == calls


def test_a_rejected_key_is_no_score(project, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-fail-401")
    write_terminus(project, {})
    assert project.run(agent="terminus").ret == 1
    assert project.trials[0]["status"] == "error"
    assert project.trials[0]["error"] == "AgentAuthenticationError"
    assert "made-up-fail-401" not in job_text(project)


def test_an_installed_agent_reaches_its_model_from_no_network(project, model, python_tools):
    project.task(files=python_tools | {TOML: '[environment]\nnetwork_mode = "no-network"\n'})
    variants(project, mini='agent = "harbor:mini-swe-agent"\nkwargs = { skip_install = true }')
    project.pytest("--harbor-agent=mini@openai/gpt-4o", timeout=900).assert_outcomes(passed=1)
    numbers = project.trials[0]["numbers"]
    assert numbers["tokens"] == 110 * len(model.prompts)
    assert numbers["tool_calls"] == 2
    Trajectory.model_validate_json((project.trial / "agent/trajectory.json").read_text())
    assert os.environ["OPENAI_API_KEY"] not in job_text(project)

    calls, replay = len(model.prompts), f"--harbor-replay={project.job}"
    project.pytest("--harbor-agent=mini@openai/gpt-4o", replay).assert_outcomes(passed=1)
    assert len(model.prompts) == calls


def test_a_custom_agent_gets_its_settings_and_its_logs_are_masked(project, monkeypatch):
    monkeypatch.setenv("MY_API_KEY", "made-up-77aa01c3")
    checks = ("test -e /set-up", "grep -qx hi /app/out.txt", "grep -qx 'glad 65534' /app/mood")
    files = {
        TOML: '[agent]\nuser = "nobody"\n',
        DOCKERFILE: dockerfile("RUN chmod 777 /app"),
        TEST: passes_if(*checks),
    }
    project.task(files=files)
    variants(project, mine='agent = "custom:Mine"\nkwargs = {word = "hi"}\nenv = {MOOD = "glad"}')
    project.run(agent="mine").assert_outcomes(passed=1)
    assert project.result["agent_info"]["version"] == "1.2"
    numbers = project.trials[0]["numbers"]
    assert (numbers["tokens"], numbers["cost"]) == (10, 0.25)
    assert "tool_calls" not in numbers
    assert (project.trial / "agent/Put.txt").read_text() == "key [masked]"
    assert "key [masked]" in (project.trial / "agent/harbor.txt").read_text()
    assert "made-up-77aa01c3" not in job_text(project)


def test_each_step_has_its_own_logs_and_changed_code_is_not_reused(project):
    steps = {f"steps/{name}/instruction.md": f"{name} step" for name in ("one", "two")}
    project.task(files=steps | {TOML: '[[steps]]\nname = "one"\n[[steps]]\nname = "two"\n'})
    variants(project)
    project.run(agent="custom:Mine").assert_outcomes(passed=1)
    notes = project.trial.glob("steps/*/agent/[ot]??.txt")
    assert sorted((path.parts[-3], path.stem) for path in notes) == [("one", "one"), ("two", "two")]
    assert project.trials[0]["numbers"]["cost"] == 0.5

    project.run(f"--harbor-reuse={project.job}", agent="custom:Mine").assert_outcomes(passed=1)
    assert project.trials[0]["reused"]
    project.write("custom.py", CUSTOM.replace('word="hello"', 'word="bye"'))
    project.run(f"--harbor-reuse={project.job}", agent="custom:Mine").assert_outcomes(failed=1)


def test_a_timeout_ends_the_agent_on_both_sides_and_is_still_verified(project):
    gone = "! grep -qa 77[7] /proc/[0-9]*/cmdline"
    files = {TOML: "[agent]\ntimeout_sec = 5\n", TEST: passes_if("test -e /app/out.txt", gone)}
    project.task(files=files)
    variants(project)
    project.run(agent="custom:Slow").assert_outcomes(passed=1)
    assert project.trials[0]["error"] == "AgentTimeoutError"
    assert project.result["agent_result"]["n_output_tokens"] == 5


def outcomes(project):
    return {trial["agent"]: (trial["status"], trial["error"]) for trial in project.trials}


def test_only_without_the_gateway_the_output_names_a_fault(project, model):
    def program(run, install="true"):
        env = f'RUN = {json.dumps(run)}, INSTALL = "{install}"'
        return f'agent = "custom:Program"\nmodel = "openai/gpt-4o"\nenv = {{ {env} }}'

    limited = "echo rate limit exceeded; exit 1"
    tables = {
        "silent": program(limited),
        "quoted": program(f"source /ask.sh; ask; {limited}") + UPLOAD,
        "full": program("echo 'API Error: prompt is too long: 9 tokens > 8 maximum'; exit 1"),
        "broken": program("true", install="false"),
    }
    project.write("ask.sh", ASK)
    project.task()
    variants(project, **tables)
    project.pytest(*(f"--harbor-agent={name}" for name in tables))
    scored = ("failed", "NonZeroAgentExitCodeError")
    assert outcomes(project) == {
        "silent": ("error", "ApiError"),
        "quoted": scored,
        "full": scored,
        "broken": ("error", "AgentSetupError"),
    }


@pytest.mark.parametrize(
    ("program", "model_name"), [("claude-code", "anthropic/m"), ("codex", "openai/m")]
)
def test_claude_code_and_codex_get_the_gateways_url_and_no_key(
    project, model, monkeypatch, program, model_name
):
    """Each is played by a script that looks for the key, and for where it would call."""
    monkeypatch.setenv("ANTHROPIC_API_KEY", "made-up-key-9c02aa51")
    monkeypatch.setenv("ANTHROPIC_BASE_URL", model.url.removesuffix("/v1"))
    places = '/proc/[0-9]*/{environ,cmdline} /logs "${CODEX_HOME:-/logs}"/*'
    script = bash(
        '[ "$1" = --version ] && exit; cat >/dev/null',
        f"grep -qRa 'made-up-ke[y]' {places} || grep -qRa 127.0.0.1:6 {places} || exit 0",
        f"grep -qRa 'made-up-ke[y]' {places} || echo hello > /app/out.txt",
    )
    project.write("program.sh", script)
    project.task()
    table = (
        f'agent = "harbor:{program}"\nmodel = "{model_name}"\nkwargs.skip_install = true\n'
        f'upload."program.sh" = "/usr/local/bin/{program.removesuffix("-code")}"'
    )
    variants(project, kept=table, exposed=f"{table}\ngateway = false")
    project.pytest("--harbor-agent=kept", "--harbor-agent=exposed")
    assert [trial["status"] for trial in project.trials] == ["passed", "failed"]


def test_an_installed_agent_on_bedrock_needs_the_gateway_off_by_name(project):
    project.task()
    result = project.run(agent="harbor:mini-swe-agent@bedrock/anthropic.claude-v2")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*cannot stand between*`gateway = false`*"])


def test_an_outage_after_the_first_reply_is_no_score(project, model, python_tools, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-late-fail-500")
    project.task(files=python_tools)
    impatient = 'env.MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT = "1"'
    variants(
        project, mini=f'agent = "harbor:mini-swe-agent"\nkwargs.skip_install = true\n{impatient}'
    )
    project.pytest("--harbor-agent=mini@openai/gpt-4o", timeout=900).assert_outcomes(errors=1)
    assert project.trials[0]["error"] == "ApiError"
    assert project.result["agent_result"]["n_output_tokens"] == 10


def test_an_outage_after_the_first_reply_on_the_host_is_no_score(project, model, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-late-fail-500")
    write_terminus(project, {})
    project.run(agent="terminus").assert_outcomes(errors=1)
    assert project.trials[0]["error"] == "ApiError"
    assert project.result["agent_result"]["n_output_tokens"] == 10


def test_a_task_that_needs_what_the_agent_lacks_is_skipped(project):
    server = {"name": "db", "transport": "stdio", "command": "db"}
    table = "\n".join(f"{key} = {json.dumps(value)}" for key, value in server.items())
    project.task(files={TOML: f"[[environment.mcp_servers]]\n{table}\n"})
    variants(project)
    result = project.run("-rs", agent="custom:Mine")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["*does not have the capability mcp_servers*"])


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        ("harbor:terminus", "*no agent 'terminus'*are claude-code, *Did you mean terminus-2?*"),
        ("odd", "*Unknown option 'turnz'*"),
    ],
)
def test_a_wrong_name_or_option_is_a_usage_error(project, agent, message):
    project.task()
    variants(project, odd='agent = "harbor:terminus-2"\nkwargs = { turnz = 1 }')
    result = project.run(agent=agent)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])


def test_the_manuals_commands(project, model):
    """With the scripted model, and Harbor's docker in place of a hosted sandbox."""
    recorder = dockerfile(
        "RUN apt-get update && apt-get install --yes --no-install-recommends tmux asciinema"
    )
    project.task(files={DOCKERFILE: recorder})
    project.write("my_package/agents.py", f"{CUSTOM}\nMyHarborAgent = Mine")
    ours = {"anthropic/claude-haiku-4-5": "openai/gpt-4o", "daytona": "docker", "32": "0"}

    for _, *arguments in commands("docs/harbor-bridge.md", "pytest tasks"):
        for example, real in ours.items():
            arguments = [each.replace(example, real) for each in arguments]
        project.pytest(*arguments).assert_outcomes(passed=1)
