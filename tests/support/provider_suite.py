"""What must hold on every engine and cluster. A subclass says which provider to use."""

import os
import signal
import uuid
from dataclasses import replace

import pytest

import upstreams
from cases import (
    DOCKERFILE,
    SAID_HELLO,
    SAY_HELLO,
    SOLVE,
    TEST,
    TOML,
    bash,
    dockerfile,
    passes_if,
)
from project import wait_until
from pytest_harbor.environments.conformance import CHECKS, NETWORK_CHECKS
from pytest_harbor.environments.conformance.rig import output
from pytest_harbor.environments.tools import Tool
from pytest_harbor.errors import ContainerDiedError

#: The testbed's own, which its containers can reach.
OWN_ADDRESS = "10.0.2.100"


def require_testbed(name):
    assert os.environ.get("TESTBED"), f"run these tests with: scripts/testbed {name} pytest ..."


class Conformance:
    """Needs the fixture `rig`."""

    @pytest.mark.parametrize("check", CHECKS)
    def test_conforms(self, check, rig):
        check(rig)

    @pytest.mark.parametrize(
        ("how", "cause"), [({"user": "zed"}, "zed"), ({"cwd": "/not-there"}, "/not-there")]
    )
    def test_a_command_that_never_started_has_no_exit_code(self, rig, how, cause):
        with pytest.raises(ContainerDiedError, match=cause):
            rig.env.exec(":", **how)
        assert rig.env.exec("echo Error: >&2; exit 127").return_code == 127

    def test_a_server_that_keeps_the_output_open_holds_nothing_up(self, rig):
        assert output(rig.env, "sleep 600 & echo started") == "started"

    def test_the_owner_of_a_file_is_known(self, rig):
        path = rig.remote()
        output(rig.env, f"touch {path}", "guest")
        with rig.env.open_file(path) as (header, _):
            assert rig.env.owners(path).get("", (header.uid,))[0] == 1234

    def test_files_reach_the_images_volumes(self, rig):
        env = rig.start(rig.spec("", 'VOLUME ["/data", "/logs"]'))
        env.write_file("/data/sub/Grüße", b"text")
        output(env, "mkdir /logs/verifier; touch /logs/verifier/planted")
        env.replace_dirs({"/logs/verifier": 0o777, "/tests": 0o755})
        assert output(env, "cat /data/sub/*; ls -A /logs/verifier/") == "text"

    def test_an_agents_tool_is_installed(self, rig):
        def fetch(build, folder):
            (folder / "top").mkdir()
            (folder / "top/run").write_text("#!/bin/sh\necho ran")
            (folder / "top/run").chmod(0o755)
            return folder / "top"

        tool = Tool(uuid.uuid4().hex, lambda processor, libc: libc, fetch)
        env = rig.start(replace(rig.env.spec, tools=(tool,)))
        assert output(env, f"{env.install(tool)}/run", "guest") == "ran"


class NetworkConformance:
    @pytest.mark.parametrize("check", NETWORK_CHECKS)
    def test_enforces_or_refuses(self, check, rig):
        check(rig)


class Trials:
    """Needs `containers()`, which lists what is running as a set."""

    options = ()

    def test_oracle_passes_and_nop_fails_on_two_workers(self, project):
        project.task()

        run = project.run("--harbor-agent=nop", "--harbor-trials=2", "-n2", *self.options)

        run.assert_outcomes(passed=2, failed=2)
        assert {(t["agent"], t["score"]) for t in project.trials} == {("oracle", 1), ("nop", 0)}

    def test_a_timeout_kills_a_detached_process(self, project):
        gone = "[ -s /app/pid ] && ! grep -qs '^State:.[^Z]' /proc/$(cat /app/pid)/status"
        project.task(
            files={
                TOML: "[agent]\ntimeout_sec = 8\n",
                SOLVE: bash("setsid sleep 600 >/dev/null 2>&1 & echo $! >/app/pid", "sleep 600"),
                TEST: passes_if(f"{{ {gone}; }}"),
            }
        )

        project.run(*self.options).assert_outcomes(passed=1)

        assert project.result["exception_info"]["exception_type"] == "AgentTimeoutError"

    def test_a_separate_verifier_sees_only_the_artifacts(self, project):
        project.task(
            files={
                TOML: 'artifacts = ["/app/out.txt"]\n[verifier]\nenvironment_mode = "separate"\n',
                "tests/Dockerfile": dockerfile("COPY . /tests"),
                SOLVE: bash(SAY_HELLO, "touch /app/other"),
                TEST: passes_if(SAID_HELLO, "[ ! -e /app/other ]"),
            }
        )

        project.run(*self.options).assert_outcomes(passed=1)

    def test_a_model_is_reached_through_the_gateway_with_no_network(self, project, monkeypatch):
        project.write("ask.sh", upstreams.ASK)
        asks = "ask $(seq -s_ 99999) && for n in {1..8}; do (ask $n || touch /failed) & done; wait"
        project.write(
            "pyproject.toml",
            '[tool.pytest-harbor.agents.it]\nmodel = "openai/gpt-4o"\nupload."ask.sh" = "/ask.sh"\n'
            f"command = '. /ask.sh; {asks}; [ -e /failed ] || {SAY_HELLO}'",
        )
        project.task(files={TOML: '[environment]\nnetwork_mode = "no-network"\n'})
        with upstreams.upstream() as server:
            monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
            project.run(*self.options, agent="it").assert_outcomes(passed=1)

        assert project.trials[0]["numbers"]["tokens"] == 9 * 110
        assert project.trials[0]["verification"] == "shared"

    def test_nothing_outlives_a_killed_run(self, project):
        before = self.containers()
        project.task(files={SOLVE: bash("sleep 600")})
        with project.start("--harbor-agent=oracle", *self.options) as process:
            try:
                ours = wait_until(lambda: self.containers() - before, 120)
            finally:
                os.killpg(process.pid, signal.SIGKILL)

        wait_until(lambda: not ours & self.containers(), 120)


def heredoc_task(project):
    steps = dockerfile("RUN <<END", "echo built >/built", "END")
    project.task(files={DOCKERFILE: steps, TEST: passes_if("grep -qx built /built")})
