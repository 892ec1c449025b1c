"""Nothing stale reaches a verifier, and nothing leaks. The oracle plays the agent."""

import json
import os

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


def test_masking_does_not_rename_rewards(project, monkeypatch):
    monkeypatch.setenv("CASE_A", "accuracy")
    monkeypatch.setenv("CASE_B", "fluency")
    toml = '[verifier]\nenv = { A = "${CASE_A}", B = "${CASE_B}" }'
    test = bash("""echo '{"accuracy": 0, "fluency": 1}' > /logs/verifier/reward.json""")
    project.task(files={TOML: toml, TEST: test})

    project.run("--harbor-pass-env=CASE_*").assert_outcomes(failed=1)
    assert project.trials[0]["rewards"] == {"accuracy": 0, "fluency": 1}


def test_a_timeout_kills_the_agents_processes_and_only_those(project):
    running = "grep -lax 'sleep.{}.' /proc/[0-9]*/cmdline"
    entrypoint = 'ENTRYPOINT ["sh", "-c", "sleep 777 & exec \\"$@\\"", "-"]'
    solve = bash(
        "(env -i setsid sleep 888 &)",
        "su nobody -s /bin/sh -c '(nohup setsid sleep 888 &)'",
        "hop() { sleep 0.01; echo >> /tmp/hops; hop & }; hop",
        "trap '' TERM; touch /tmp/ready; sleep 888",
    )
    test = passes_if(
        "[ -e /tmp/ready ]",
        running.format(777),
        "! " + running.format(888),
        "[ ! -e /tmp/hops ]",
        first="rm /tmp/hops; sleep 0.3",
    )
    files = {TOML: "[agent]\ntimeout_sec = 4", DOCKERFILE: dockerfile(entrypoint)}
    project.task(files=files | {SOLVE: solve, TEST: test})

    project.run().assert_outcomes(passed=1)
    assert project.result["exception_info"]["exception_type"] == "AgentTimeoutError"


def test_tests_and_rewards_are_fresh_whatever_was_put_there(project):
    forged = """echo '{"reward": 1}' > /app/v/reward.json"""
    tricks = {
        "links": f"mkdir /app/t /app/v; touch /app/t/x; {forged}; rm -r /logs/verifier\n"
        "ln -s /app/t /tests; ln -s /app/v /logs/verifier",
        "files": "rm -r /logs; touch /logs /tests",
        "no-workdir": "rmdir /app",
        "fake-rm": "mkdir /tests; touch /tests/x; ln -sf /bin/true /bin/rm",
    }
    test = bash("ls /tests /logs/verifier", "echo 0.5 > /logs/verifier/reward.txt")
    for name, trick in tricks.items():
        project.task(name, {SOLVE: bash(trick), TEST: test})
    volumes = {DOCKERFILE: dockerfile("VOLUME /tests /logs/verifier"), TEST: test}
    project.task("volumes", volumes | {SOLVE: bash("touch /tests/x /logs/verifier/.x")})

    project.run("--harbor-threshold=0.5").assert_outcomes(passed=5)

    listings = {path.read_text() for path in project.job.glob("*/verifier/test-stdout.txt")}
    assert listings == {"/logs/verifier:\ntest-stdout.txt\n\n/tests:\ntest.sh\n"}
    assert {trial["score"] for trial in project.trials} == {0.5}


def test_nothing_leads_out_of_the_trial_folder_or_fills_the_disk(project):
    solve = bash(
        SAY_HELLO,
        "cd /logs/agent; ln -s /etc/hostname absolute; ln -s ../../.. up; ln -s oracle.txt inner",
        "mkfifo pipe; { echo first; head -c 70M /dev/zero; echo last; } > long.log",
        "truncate -s 50G /app/sparse; ln -s /etc /logs/artifacts/etc",
    )
    test = passes_if(SAID_HELLO, "[ -L /logs/agent/absolute ]")
    project.task(files={TOML: 'artifacts = ["/app/sparse"]', SOLVE: solve, TEST: test})

    project.run().assert_outcomes(passed=1)

    trial = project.trial
    assert [path.name for path in trial.rglob("*") if path.is_symlink()] == ["inner"]
    assert not (trial / "agent/pipe").exists()
    log = (trial / "agent/long.log").read_bytes()
    assert log.startswith(b"first\n")
    assert log.endswith(b"last\n")
    assert b"[pytest-harbor cut 6291467 bytes" in log
    sparse = json.loads((trial / "artifacts/manifest.json").read_text())[1]
    assert sparse["status"] == "failed"
    assert not (trial / "artifacts/app/sparse").exists()


def test_secrets_reach_no_file_and_change_no_reward(project, monkeypatch):
    secret, number = 'sk-"made\\up"-5d1c8e07b94a', "0.750001"
    monkeypatch.setenv("CASE_KEY", secret)
    monkeypatch.setenv("CASE_NUMBER", number)
    toml = """
        artifacts = ["/app/out.txt"]
        [environment.env]
        KEY = "${CASE_KEY}"
        [verifier]
        environment_mode = "separate"
        env = { NUMBER = "${CASE_NUMBER}" }
    """
    solve = bash(
        'echo "$KEY" | tee /app/out.txt; touch "/logs/agent/$KEY"',
        r"""echo "\"$(echo "$KEY" | sed 's/["\]/\\&/g')\"" > /logs/agent/key.json""",
        """{ head -c 1048570 /dev/zero; echo "$KEY"; } > /logs/agent/border""",
    )
    test = bash(
        'echo "$KEY"',
        '[ "$(cat /app/out.txt)" = "$KEY" ] && echo $NUMBER > /logs/verifier/reward.txt',
    )
    project.task(files={TOML: toml, SOLVE: solve, TEST: test})
    project.write(
        "test_own.py",
        "import pytest\n@pytest.mark.harbor('tasks/hello')\n"
        "def test(harbor_env): print(k := harbor_env.exec('echo $KEY').stdout); assert not k\n"
        "@pytest.mark.harbor('tasks/hello')\n"
        "def test_skip(harbor_env): pytest.skip(harbor_env.exec('echo $KEY').stdout)",
    )

    run = project.run("--harbor-pass-env=CASE_*", "--junitxml=jobs/junit.xml")

    run.assert_outcomes(failed=2, skipped=1)
    assert project.result["verifier_result"]["rewards"] == {"reward": float(number)}
    assert (project.trial / "verifier/reward.txt").read_text() == number + "\n"
    assert json.loads((project.trial / "agent/key.json").read_text()) == "[masked]"
    assert "5d1c8e07b94a" not in str(run.stdout)
    for path in (project.path / "jobs").rglob("*"):
        assert b"5d1c8e07b94a" not in os.fsencode(path) + (
            b"" if path.is_dir() else path.read_bytes()
        )
