"""The real Claude Code and Codex at work. Only the model is scripted."""

import json
import re
import shutil
import ssl
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from agent_project import CLAUDE, CODEX, KEY, both, call, shell

import scripted_model
from cases import DOCKERFILE, SAID_HELLO, SAY_HELLO, TEST, TOML, dockerfile, passes_if

EXAMPLES = Path(__file__).parents[3] / "example_tasks"
# With one, Codex is strict about our own settings too.
OWN_KWARG = {CLAUDE: "max_turns = 20", CODEX: 'skills.config = [{ name = "x", enabled = false }]'}

STDIO_SERVER = r"""
sleep 3 # A slow start is no fault.
while read -r line; do
    [[ $line =~ \"id\":([0-9]+) ]] || continue
    case $line in
        *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},
            "serverInfo":{"name":"s","version":"1"}}' ;;
        *tools/list*) result='{"tools":[{"name":"ping","inputSchema":{"type":"object"}}]}' ;;
        *tools/call*) result='{"content":[{"type":"text","text":"pong"}]}' ;;
        *) result='{}' ;;
    esac
    echo '{"jsonrpc":"2.0","id":'${BASH_REMATCH[1]}',"result":'$result'}'
done
"""


def copy_example(project, name, script):
    task = Path(shutil.copytree(EXAMPLES / name, project.path / "tasks" / name))
    with open(task / "instruction.md", "a", encoding="utf-8") as instruction:
        instruction.write(script)


def test_both_solve_an_example_on_two_workers_with_one_version_each(project, agents):
    copy_example(project, "hello-world", shell("echo 'Hello, world!' > /app/hello.txt"))
    agents.connect(CLAUDE)
    agents.connect(CODEX)
    # Most of Codex's models reach the shell only through JavaScript.
    names = [f"claude-code@{CLAUDE.model}", "codex@openai/gpt-6-sol"]
    run = project.pytest(
        *(f"--harbor-agent={name}" for name in names), "--harbor-trials=2", "--harbor-stream", "-n2"
    )
    run.assert_outcomes(passed=4)
    results = [json.loads(path.read_text()) for path in project.job.glob("*/result.json")]
    versions = {(each["agent_info"]["name"], each["agent_info"]["version"]) for each in results}
    assert len(versions) == 2
    assert all(re.fullmatch(r"\d+\.\d+\.\d+", version) for _, version in versions)
    for trial in project.trials:
        numbers = trial["numbers"]
        assert (numbers["tool_calls"], numbers["turns"], numbers["tokens"]) == (1, 2, 220)
        assert numbers["cost"] > 0
    for name in names:
        run.stdout.re_match_lines([rf"harbor: \[.*{name}-2\] > \w+ .*/app/hello.txt.*"])


@both
def test_calls_the_mcp_tool_and_uses_the_skill_of_trace_analytics(project, agents, program):
    skill = call("Skill", skill="trace-costs")
    if program is CODEX:
        skill = shell("cat $CODEX_HOME/skills/trace-costs/SKILL.md")
    query = program.mcp_call("traces", "query", sql="SELECT 6 * 7 AS answer")
    copy_example(project, "trace-analytics", skill + query)
    project.write(
        "test_skill.py",
        "import pytest\n"
        "@pytest.mark.harbor('tasks/trace-analytics', verify=False)\n"
        "def test_it(harbor_result):\n"
        "    assert harbor_result.trajectory.skills_used == ['trace-costs']\n",
    )
    agents.run(program, "test_skill.py").assert_outcomes(passed=1)
    assert agents.calls[1][0] == "mcp__traces__query"
    assert "42" in agents.calls[1][1]
    assert "- trace-costs" in agents.requests
    assert "repeats the tokens of its children" in agents.requests


@both
def test_a_variant_brings_skills_and_servers_of_each_transport(project, agents, program):
    names = ["piped", "old", "new"]
    script = "".join(program.mcp_call(name, "ping") for name in names) + shell(SAY_HELLO)
    project.task(files={"instruction.md": script})
    project.write("server.sh", STDIO_SERVER)
    project.write("skills/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidy up.\n---\nTidy.\n")
    variant = f"""
        skills = ["skills/tidy"]
        upload = {{ "server.sh" = "/server.sh" }}
        kwargs = {{ reasoning_effort = "low", {OWN_KWARG[program]} }}
        mcp_servers = [
            {{ name = "piped", transport = "stdio", command = "bash", args = ["/server.sh"] }},
            {{ name = "old", transport = "sse", url = "{agents.url}/sse" }},
            {{ name = "new", transport = "streamable-http", url = "{agents.url}/mcp" }},
        ]
    """
    agents.run(program, variant=variant).assert_outcomes(passed=1)
    assert agents.calls[:3] == [(f"mcp__{name}__ping", "pong") for name in names]
    assert "- tidy" in agents.requests


@pytest.mark.parametrize("is_trusted", [True, False])
def test_codex_reaches_an_sse_server_over_https_if_it_trusts_it(project, agents, is_trusted):
    address = urlsplit(agents.url).hostname
    make = "openssl req -x509 -newkey rsa:2048 -nodes -keyout key.pem -out cert.pem -subj /CN=mcp"
    subprocess.run([*make.split(), "-addext", f"subjectAltName=IP:{address}"], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain("cert.pem", "key.pem")
    files = {
        "instruction.md": CODEX.mcp_call("old", "ping") + shell(SAY_HELLO),
        DOCKERFILE: dockerfile("RUN apt-get update && apt-get install --yes openssl"),
    }
    project.task(files=files)
    with scripted_model.serving(tls=tls) as url:
        variant = f'mcp_servers = [{{ name = "old", transport = "sse", url = "{url}/sse" }}]\n'
        if is_trusted:
            variant += 'upload."cert.pem" = "/cert.pem"\nenv.SSL_CERT_FILE = "/cert.pem"'
        agents.run(CODEX, variant=variant)
    if is_trusted:
        assert agents.calls[0] == ("mcp__old__ping", "pong")
    else:
        assert project.trials[0]["error"] == "McpServerError"


def test_https_in_an_image_without_openssl_is_named(project, agents):
    project.task()
    url = agents.url.replace("http:", "https:")
    run = agents.run(CODEX, variant=f'mcp_servers = [{{ name = "old", url = "{url}/sse" }}]')
    run.assert_outcomes(errors=1)
    run.stdout.fnmatch_lines(["*needs openssl: add it to the image*"])


@pytest.mark.parametrize(
    ("program", "survivors"), [(CLAUDE, ["971", "972", "973"]), (CODEX, ["973"])], ids=str
)
def test_which_servers_outlive_the_program(project, agents, program, survivors):
    starts = ("sleep 971", "nohup sleep 972", "setsid sleep 973")
    command = "".join(f"{start} >/dev/null 2>&1 & " for start in starts) + "sleep 1"
    listing = "cat /proc/[0-9]*/cmdline > /logs/verifier/commands"
    project.task(files={"instruction.md": shell(command), TEST: passes_if("true", first=listing)})
    agents.run(program).assert_outcomes(passed=1)
    commands = (project.trial / "verifier/commands").read_text()
    assert sorted(re.findall(r"sleep\0(97\d)", commands)) == survivors


def test_claude_code_keeps_the_images_skills_and_one_model_behind_a_gateway(project, agents):
    delegate = call(
        "Agent", description="Look", prompt="Look.", model="opus", run_in_background=False
    )
    files = {
        "instruction.md": delegate + shell(SAY_HELLO),
        DOCKERFILE: dockerfile("COPY SKILL.md /root/.claude/skills/tidy/"),
        "environment/SKILL.md": "---\nname: tidy\ndescription: Tidy up.\n---\nTidy.\n",
    }
    project.task(files=files)
    agents.run(CLAUDE, model="gateway/own-model").assert_outcomes(passed=1)
    assert "- tidy" in agents.requests
    bodies = [json.loads(line)["body"] for line in agents.requests.splitlines()]
    assert len(list(filter(None, bodies))) > 3  # The subagent asked too.
    assert {body["model"] for body in bodies if body} == {"gateway/own-model"}


@both
def test_a_plain_user_with_an_awkward_instruction_leaves_a_server_but_no_key(
    project, agents, program
):
    work = (
        f"{SAY_HELLO}; id -u; env | tee /logs/agent/env.txt; cat /proc/*/cmdline > /app/commands;"
        " setsid sleep 987 >/dev/null 2>&1 & sleep 1; cd /installed-agent/c*; touch x"
    )
    instruction = "--help 'a\" $(b) `c` é\n" + "word " * 60_000 + "\n" + shell(work) + "The end."
    verifier = passes_if(
        SAID_HELLO,
        "grep -qa 987 /proc/[0-9]*/cmdline",
        "! grep -qa made-up-key /app/commands",
        "grep -q tool_calls /logs/agent/trajectory.json",
        "! command -v claude codex node rg",
    )
    files = {
        "instruction.md": instruction,
        DOCKERFILE: dockerfile("RUN chmod 777 /app"),
        TOML: '[agent]\nuser = "4321"\ntimeout_sec = 120\n',
        TEST: verifier,
    }
    project.task(files=files)
    run = agents.run(program, "--harbor-stream", "--junitxml=junit.xml")
    run.assert_outcomes(passed=1)
    ((_, output),) = agents.calls
    assert "4321\n" in output
    assert "Read-only file system" in output
    assert "_API_KEY=sk-harbor-" in (project.trial / "agent/env.txt").read_text()
    sent = [json.loads(line)["body"] for line in agents.requests.splitlines()]
    assert instruction in scripted_model.text_of(sent)
    written = [project.path / "junit.xml", *filter(Path.is_file, project.job.rglob("*"))]
    assert [path for path in written if KEY.encode() in path.read_bytes()] == []
    assert KEY not in run.stdout.str() + run.stderr.str()


@both
def test_without_a_network_it_reaches_the_model_and_no_address(project, agents, program):
    model = urlsplit(agents.url)
    connect = f"timeout 5 bash -c ': </dev/tcp/{model.hostname}/{model.port}'"
    files = {
        TOML: '[environment]\nnetwork_mode = "no-network"\n',
        TEST: passes_if(SAID_HELLO, f"! {connect}"),
    }
    project.task(files=files)
    project.write(
        "conftest.py",
        "def pytest_harbor_env_started(env):\n"
        "    print('opens', [host for each in env.spec.policies for host in each.allowed_hosts])\n",
    )
    run = agents.run(program, "-s")
    run.assert_outcomes(passed=1)
    assert "opens []" in run.stdout.str()
    first = next(filter(None, (json.loads(line)["body"] for line in agents.requests.splitlines())))
    offered = [tool.get("name") or tool["type"] for tool in first["tools"]]
    assert not {"WebSearch", "web_search"} & set(offered)


@both
def test_it_calls_nothing_but_the_model(project, agents, program):
    project.task()
    proxy = f'env = {{ HTTPS_PROXY = "{agents.url}", HTTP_PROXY = "{agents.url}" }}'
    agents.run(program, variant=proxy).assert_outcomes(passed=1)
    assert '"CONNECT"' not in agents.requests
    assert '"path": "http' not in agents.requests


def test_a_provider_without_volumes_gets_the_program_by_upload(project, agents):
    project.task(
        files={"instruction.md": shell(f"grep installed-agent /proc/mounts || {SAY_HELLO}")}
    )
    project.write(
        "plain.py",
        "from dataclasses import replace\n"
        "from pytest_harbor.environments.docker.provider import DockerProvider\n"
        "class Plain(DockerProvider):\n"
        "    def create(self, spec):\n"
        "        return super().create(replace(spec, tools=()))\n",
    )
    agents.run(CLAUDE, "--harbor-env=plain:Plain").assert_outcomes(passed=1)


@pytest.mark.parametrize(
    ("program", "variant"),
    [(CLAUDE, ""), (CODEX, "kwargs.prices = { input = 1, cached = 0.1, output = 5 }")],
    ids=["claude-code", "codex"],
)
def test_its_cost_counts_against_the_budget(project, agents, program, variant):
    project.task()
    run = agents.run(program, "--harbor-trials=2", "--harbor-budget=0.0002", variant=variant)
    run.assert_outcomes(passed=1, skipped=1)
    assert project.trials[0]["numbers"]["cost"] == pytest.approx(2 * (60 + 4 + 50) / 1e6)


@pytest.mark.parametrize("fork", [False, True])
def test_the_tokens_of_codexs_subagents_count(project, agents, fork):
    spawn = call("multi_agent_v1/spawn_agent", message="Look.", fork_context=fork)
    wait = "sleep 8 && " + SAY_HELLO
    project.task(files={"instruction.md": shell("true") + spawn + shell(wait)})
    agents.run(CODEX).assert_outcomes(passed=1)
    numbers = project.trials[0]["numbers"]
    replies = agents.requests.count('"POST"')
    assert numbers["tokens"] > 110 * numbers["turns"]
    assert numbers["tokens"] == 110 * replies


def test_the_cost_of_a_model_without_a_price_is_unknown(project, agents):
    project.task()
    agents.run(CLAUDE, model="gateway/own-model").assert_outcomes(passed=1)
    assert "cost" not in project.trials[0]["numbers"]
    assert '"model": "gateway/own-model"' in agents.requests
