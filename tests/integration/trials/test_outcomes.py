"""What a trial counts as, and what the user is shown."""

import json
from xml.etree import ElementTree

import pytest

from cases import NO_SINGLE_STEP, SAY_HELLO, SOLVE, TEST, TOML, bash, dockerfile


def rewards(content):
    return {TEST: bash(f"echo '{json.dumps(content)}' > /logs/verifier/reward.json")}


def statuses(project):
    return {trial["task"]: trial.get("status", "unrun") for trial in project.trials}


@pytest.mark.parametrize("workers", ["0", "2"])
def test_the_outcomes_table(project, workers):
    project.task("passes")
    project.task("low", {TEST: bash("echo said-$((6*7))", "echo 0.5 > /logs/verifier/reward.txt")})
    project.task("silent", {TEST: bash("echo gave-up", "exit 7")})
    project.task("bad-toml", {TOML: "[agent\n"})
    project.task("bad-value", {TOML: '[agent]\ntimeout_sec = "soon"'})
    project.task("no-toml", {TOML: None})
    project.task("no-tests", {TEST: None})
    project.task("conftest", {"conftest.py": "raise SystemExit"})
    project.task("no-user", {TOML: '[agent]\nuser = "absent"'})
    project.task("unsolved", {SOLVE: None})
    project.task("windows", {TOML: '[environment]\nos = "Windows"'})
    project.task("tpu", {TOML: '[environment.tpu]\ntype = "v4"\ntopology = "2x2"'})

    run = project.run("-n", workers, "-rs", "--junitxml=junit.xml")

    run.assert_outcomes(passed=1, failed=1, errors=7, skipped=3)
    for line in (
        "*said-42",
        "reward 0.5 does not pass",
        "Trial folder: jobs/*/low__*",
        "RewardFileNotFoundError: *exited with code 7*",
        "*gave-up",
        "*bad-toml/task.toml is not valid TOML*line 1*",
        "*bad-value/task.toml: agent.timeout_sec: *valid number*",
        "*no-toml/task.toml is missing",
        "*no-tests/tests/test.sh is missing*",
        "*conftest/conftest.py is refused*",
        "*user*absent*useradd*",
        "SKIPPED*no solution*",
        "SKIPPED*Windows*",
        "SKIPPED*TPU*",
    ):
        run.stdout.fnmatch_lines([line])
    run.stdout.no_fnmatch_line("*pytest_harbor/*.py:*: in *")
    scores = {trial["task"]: trial["score"] for trial in project.trials if "score" in trial}
    assert scores == {"passes": 1, "low": 0.5}
    assert len(project.trials) == len(list(project.path.glob("jobs/*/*/result.json"))) == 12
    low = ElementTree.parse(project.path / "junit.xml").find(
        ".//*[@classname='tasks.low.task.toml']"
    )
    properties = {each.get("name"): each.get("value") for each in low.iter("property")}
    assert properties["reward"] == "0.5"
    assert properties["trial_folder"].startswith(str(project.job / "low__"))


def test_a_run_with_no_scored_trial_does_not_pass(project):
    project.task(files={SOLVE: None})

    run = project.run()

    run.assert_outcomes(skipped=1)
    assert run.ret == pytest.ExitCode.TESTS_FAILED


def test_a_passing_test_does_not_make_up_for_a_missing_score(project):
    project.task(files={SOLVE: None})
    project.write(
        "test_own.py",
        "import pytest\npytestmark = pytest.mark.harbor('tasks/hello')\n"
        "def test_result(harbor_result): pass\ndef test_env(harbor_env): pass",
    )

    run = project.run("test_own.py")

    run.assert_outcomes(passed=1, skipped=1)
    assert run.ret == pytest.ExitCode.TESTS_FAILED


def test_threshold_and_reward_key(project):
    project.task("enough", rewards({"reward": 0, "style": 0.6}))
    project.task("short", rewards({"reward": 1, "style": 0.59}))
    project.task("keyless", rewards({"reward": 1}))

    run = project.run("--harbor-threshold=0.6", "--harbor-reward-key=style")

    assert statuses(project) == {"enough": "passed", "short": "failed", "keyless": "error"}
    run.stdout.fnmatch_lines(["--harbor-reward-key is 'style', but the rewards are: reward"])


def test_last_failed_and_exit_first(project):
    project.task("a", {SOLVE: bash("echo oops", "exit 3")})
    project.task("b")

    stopped = project.run("-x")
    assert statuses(project) == {"a": "failed", "b": "unrun"}
    stopped.stdout.fnmatch_lines(["solve.sh exited with code 3:", "*oops"])

    project.run("--lf").assert_outcomes(failed=1)
    assert json.loads((project.job / "summary.json").read_text())["biased"]


def test_tasks_that_share_a_name_are_not_pooled(project):
    project.task(folder="one")
    project.task(folder="two", files={SOLVE: bash(":")})

    project.run()

    assert statuses(project) == {"one/hello": "passed", "two/hello": "failed"}


def test_a_job_folder_is_never_overwritten(project):
    project.task()
    project.run("--harbor-job-name=x").assert_outcomes(passed=1)
    before = (project.job / "summary.json").read_text()

    again = project.run("--harbor-job-name=x")

    assert again.ret == pytest.ExitCode.USAGE_ERROR
    assert (project.job / "summary.json").read_text() == before
    assert (project.job / ".gitignore").read_text() == "*\n"
    events = [line.split()[1] for line in (project.job / "job.log").read_text().splitlines()]
    assert events == ["start", "end"]


def test_warnings_name_what_is_ignored(project, monkeypatch):
    monkeypatch.setenv("COLOUR", "from-the-host")
    toml = '[agent]\ncolour = 5\n[solution.env]\nWORD = "${COLOUR:-hello}"'
    solve = bash("echo $WORD > /app/out.txt")
    project.task(files={TOML: toml, SOLVE: solve})

    run = project.run()

    run.assert_outcomes(passed=1)
    for line in (
        "*unknown key agent.colour; correct or remove it",
        "*uses its default for COLOUR*",
    ):
        run.stdout.fnmatch_lines([line])


def test_resources_and_their_overrides(project):
    hog = bash(f"perl -e '$_ = q(x) x ($ARGV[0] << 20)' 200 && {SAY_HELLO}")
    quota = "cat /sys/fs/cgroup/cpu{.max,/cpu.cfs_quota_us} > /logs/agent/cpu 2>/dev/null\n"
    project.task(files={TOML: '[environment]\nmemory = "64M"\ncpus = 64', SOLVE: hog + quota})

    project.run().stdout.fnmatch_lines(["reward 0 does not pass; *ran out of memory*"])

    project.run("--harbor-memory=0", "--harbor-cpus=0.5").assert_outcomes(passed=1)
    assert (project.trial / "agent/cpu").read_text().split()[0] == "50000"
    summary = json.loads((project.job / "summary.json").read_text())
    assert summary["overrides"] == {"cpus": 0.5, "memory": 0}


def test_the_timeout_multiplier(project):
    project.task(files={TOML: "[agent]\ntimeout_sec = 0.01", SOLVE: bash("sleep 0.2", SAY_HELLO)})

    project.run("--harbor-timeout-multiplier=5000").assert_outcomes(passed=1)


def steps(*scores, toml=""):
    files = {**NO_SINGLE_STEP, TOML: toml, SOLVE: bash(":")}
    for number, score in enumerate(scores):
        files[TOML] += f'\n[[steps]]\nname = "s{number}"\nmin_reward = 0.5\n'
        files[f"steps/s{number}/instruction.md"] = "Go on."
        files[f"steps/s{number}/tests/test.sh"] = bash(f"echo {score} > /logs/verifier/reward.txt")
    return files


def test_steps(project):
    project.task("final", steps(0.5, 1, toml='multi_step_reward_strategy = "final"'))
    project.task("stops", steps(0.4, 1))
    project.task("broken", steps(1, "oops"))
    project.task("setup", steps(1) | {"steps/s0/workdir/setup.sh": "echo no-db; exit 2\r\n"})

    run = project.run("--harbor-threshold=0.2")

    outcome = {trial["task"]: (trial["status"], trial.get("score")) for trial in project.trials}
    assert outcome == {
        "final": ("passed", 1),
        "stops": ("failed", 0.2),
        "broken": ("error", None),
        "setup": ("error", None),
    }
    run.stdout.fnmatch_lines(["*setup.sh exited with code 2:", "*no-db", "*stopped after*s0*"])


def test_separate_verifiers_from_each_source(project):
    toml = (
        'artifacts = ["out.txt", "/app/dir", "/logs"]\n[verifier]\nenvironment_mode = "separate"\n'
    )
    solve = bash(
        SAY_HELLO,
        "chmod 600 out.txt; mkdir dir; ln -s ../out.txt dir/out; ln -s /tests/test.sh dir/tests",
    )
    check = bash(
        "[ ! -e /app/dir/tests -a ! -e /solution ] && [ $(stat -c %a out.txt) = 600 ]",
        "echo $((! $?)) > /logs/verifier/reward.txt",
    )
    base = {TOML: toml, SOLVE: solve, TEST: check}
    project.task("copy", base)
    own = {"tests/Dockerfile": dockerfile("COPY . /tests"), TEST: check.replace("\n", "\r\n")}
    project.task("own-image", base | own, modes={TEST: 0o644})
    prebuilt = '[verifier.environment]\ndocker_image = "debian:bookworm-slim"'
    project.task("no-tests-in-image", base | {TOML: toml + prebuilt})

    run = project.run()

    assert statuses(project) == {
        "copy": "passed",
        "own-image": "passed",
        "no-tests-in-image": "error",
    }
    run.stdout.fnmatch_lines(["*own image has no /tests/test.sh*"])
