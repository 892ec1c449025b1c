import pytest

from cases import COMPOSE, TOML
from pytest_harbor.audit.job import AuditJob
from pytest_harbor.jobs.job import Job
from pytest_harbor.jobs.regrade import RegradeJob
from pytest_harbor.jobs.variables import Requirements
from pytest_harbor.settings import Settings

NEEDY = {
    TOML: """
[environment]
env = {A = "${ENVIRONMENT}", B = "${OPTIONAL:-}", C = "text ${INNER}", OWN = "x"}
mcp_servers = [{name = "m", url = "http://m", headers = {Authorization = "Bearer ${MCP}"}}]
[verifier]
env = {A = "${VERIFIER}"}
environment.env = {A = "${VERIFIER_IMAGE}"}
[solution]
env = {A = "${SOLUTION}"}
""",
    COMPOSE: """
# ${COMMENT}
services:
  main:
    command: [$COMPOSE, "$$ESCAPED ${DEFAULT:-x} ${OWN} ${STATED} $1 ${HOST_ARTIFACTS_PATH}"]
""",
    "environment/.env": "STATED=1",
    "tests/Dockerfile": "FROM scratch",
}
VERIFIED = {"VERIFIER", "VERIFIER_IMAGE"}
STARTED = {"ENVIRONMENT", "COMPOSE"}


def unmet(jobs, agent="oracle", verify=True, kind=Job, **options):
    job = kind(Settings(jobs.root, **options))
    return Requirements(job).unmet([(job.task(jobs.task("needy", NEEDY)), agent, verify)])


@pytest.mark.parametrize(
    ("how", "names"),
    [
        ({}, STARTED | VERIFIED | {"SOLUTION"}),
        ({"agent": "leaks", "kind": AuditJob}, STARTED | VERIFIED | {"SOLUTION"}),
        ({"agent": "nop", "verify": False}, STARTED),
        ({"agent": "fake_environment:Solver"}, STARTED | VERIFIED | {"MCP"}),
    ],
)
def test_a_trial_needs_only_what_its_parts_take(jobs, how, names):
    assert {line.split()[0] for line in unmet(jobs, **how)} == names


def test_a_regrade_needs_only_the_verifiers(jobs):
    jobs.task()
    jobs.run()
    lines = unmet(jobs, kind=RegradeJob, regrade=jobs.folder)
    assert {line.split()[0] for line in lines} == VERIFIED


def test_each_lack_has_its_cause(jobs, monkeypatch):
    for name, value in {"COMPOSE": "set", "ENVIRONMENT": "set", "VERIFIER": " "}.items():
        monkeypatch.setenv(name, value)
    assert unmet(jobs, pass_env=("COMPOSE", "VERIFIER*")) == [
        "ENVIRONMENT must be allowed with --harbor-pass-env=ENVIRONMENT. Needed by: needy",
        "SOLUTION is not set, and must be allowed with --harbor-pass-env=SOLUTION."
        " Needed by: needy",
        "VERIFIER is empty. Needed by: needy",
        "VERIFIER_IMAGE is not set. Needed by: needy",
    ]
