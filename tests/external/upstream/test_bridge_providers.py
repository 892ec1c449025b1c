"""Harbor's providers under our trials. Only its Docker provider is run."""

import pytest

from cases import COMPOSE, IMAGE, SOLVE, TEST, TOML, bash, passes_if
from project import docker
from pytest_harbor.environments.conformance import CHECKS, Rig

BRIDGED = "--harbor-env=harbor:docker"
# Harbor's own, without a firewall, and with a record of what is on its command lines.
SPY = """
from harbor.environments.docker.docker import DockerEnvironment


class Spy(DockerEnvironment):
    def __init__(self, *args, notes, **kwargs):
        self.notes = notes["file"]
        super().__init__(*args, **kwargs)

    @classmethod
    def preflight(cls, kwargs=None):
        assert kwargs["notes"]

    def _egress_control_kernel_support(self):
        return False

    async def _run_docker_compose_command(self, command, *args, **kwargs):
        with open(self.notes, "a") as notes:
            print(command, file=notes)
        return await super()._run_docker_compose_command(command, *args, **kwargs)
"""
SPYING = ("--harbor-env=spy:Spy", '--harbor-env-option=notes={"file": "notes.txt"}')


def test_harbors_docker_provider_conforms(tmp_path, subtests):
    """One test, so that xdist's workers do not each start the shared container."""
    gateway = docker("network", "inspect", "bridge", "-f", "{{(index .IPAM.Config 0).Gateway}}")
    with Rig(tmp_path, "harbor:docker", own_address=gateway.strip()) as rig:
        for check in CHECKS:
            with subtests.test(check.__name__):
                check(rig)


def test_timeouts_and_a_clean_verifier_hold_and_secrets_stay_off_commands(project, monkeypatch):
    monkeypatch.setenv("TASK_TOKEN", "made-up-90c4e2aa")
    project.write("spy.py", SPY)
    files = {
        TOML: '[agent]\ntimeout_sec = 15\n[verifier.env]\nTOKEN = "${TASK_TOKEN}"\n',
        SOLVE: bash("mkdir -p /tests; touch /tests/planted /app/ran; setsid sleep 777 & wait"),
        TEST: passes_if(
            "test -e /app/ran -a ! -e /tests/planted",
            "! grep -qa 77[7] /proc/[0-9]*/cmdline",
            "[[ $TOKEN == made-up-90* ]]",
        ),
    }
    project.task(files=files)
    project.run(*SPYING, "--harbor-pass-env=TASK_TOKEN").assert_outcomes(passed=1)
    assert project.trials[0]["error"] == "AgentTimeoutError"
    commands = (project.path / "notes.txt").read_text()
    assert "made-up-90c4e2aa" not in commands
    assert commands.splitlines()[-1].startswith("['down'")


def test_a_policy_that_the_provider_cannot_enforce_is_refused(project):
    project.write("spy.py", SPY)
    project.task(files={TOML: '[environment]\nnetwork_mode = "no-network"\n'})
    result = project.run(*SPYING, "-rs")
    result.assert_outcomes(skipped=1)
    result.stdout.fnmatch_lines(["*spy:Spy cannot run the task*no-network*"])
    assert result.ret == 1


def test_a_compose_task_needs_trust_and_then_gives_its_sidecars_files(project):
    files = {
        TOML: 'artifacts = [{ source = "/tmp/note", service = "side" }]\n',
        COMPOSE: f"""
            services:
              main:
                stop_grace_period: 0s
              side:
                image: {IMAGE}
                stop_grace_period: 0s
                command: [sh, -c, "echo from-side > /tmp/note; sleep 600"]
        """,
    }
    project.task(files=files)
    refused = project.run(BRIDGED)
    refused.assert_outcomes(errors=1)
    refused.stdout.fnmatch_lines(["*unchecked*--harbor-allow-host-access*"])

    project.run(BRIDGED, "--harbor-allow-host-access").assert_outcomes(passed=1)
    (note,) = project.trial.glob("artifacts/**/note")
    assert note.read_text() == "from-side\n"


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["--harbor-env=harbor:dayton"], "*no provider 'dayton'*daytona*"),
        ([BRIDGED, "--harbor-env-option=colour=red"], "*Unknown option 'colour'*"),
    ],
)
def test_a_wrong_name_or_option_is_a_usage_error(project, args, message):
    project.task()
    result = project.run(*args)
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines([message])
