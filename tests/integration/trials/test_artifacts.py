"""Artifacts on their way to a separate verifier, through a real engine."""

import json

from cases import DOCKERFILE, SAID_HELLO, SAY_HELLO, SOLVE, TEST, TOML, bash, dockerfile, passes_if
from pytest_harbor import paths

SEPARATE = '\nverifier.environment_mode = "separate"\n'
LISTING = r"find /app/w -mindepth 1 -printf '%p %y %m %U:%G %Ts %l' ! -type d -printf ' %n %s'"
CHECKSUM = (
    f"{{ {LISTING} | tr / '\\n' | sort; find /app/w -type f -exec cat {{}} + | sort; }} | cksum"
)


def outcomes(project):
    return {trial["task"]: trial.get("error") or trial["score"] for trial in project.trials}


def test_artifacts_arrive_as_they_were_also_in_a_regrade(project):
    solve = bash(
        "set -e; mkdir -p /app/w/bin /app/w/cache /app/private; cd /app/w",
        "ln -s /bin/cat bin/python; ln -s /app/w/own inner; ln -s nowhere dangling",
        "echo 1 > own; chown 1234:99 own bin; chmod 4711 own; chmod 2750 bin; ln own twin",
        "echo 2 > Case; echo 3 > case; echo 4 > $'odd\\n\\xff%41'; echo 5 > $(printf %0255d 0)",
        "mkfifo pipe; mknod null c 1 3; touch -d 2001-02-03 own bin; chmod 0 case",
        "echo 6 > cache/a; mv cache /app/a-cache; ln /app/a-cache/a linked-to-excluded",
        "deep=$(printf 'a/%.0s' $(seq 1200)); mkdir -p $deep; echo 7 > $deep/end",
        "find . -exec touch -h -d 2001-02-03 {} +",
        "rm /app/a-cache/a; " + CHECKSUM + " > /app/sum; ln linked-to-excluded /app/a-cache/a",
    )
    check = passes_if(
        f'[ "$({CHECKSUM})" = "$(/app/w/bin/python /app/sum)" ]', "[ ! -e /app/a-cache ]"
    )
    toml = 'artifacts = ["/app/sum", { source = "/app", exclude = ["a-cache"] }]' + SEPARATE
    project.task("overlapping", {TOML: toml, SOLVE: solve, TEST: check})
    toml = 'artifacts = [{ source = "/app", exclude = ["a-cache"] }, "/app/w/bin"]' + SEPARATE
    project.task("whole", {TOML: toml, SOLVE: solve, TEST: check})
    private = passes_if("[ $(stat -c %a%u /app/key) = 7007 ]", "[ $(stat -c %a /app/open) = 777 ]")
    solve = bash("mkdir key open; chmod 700 key; chown 7 key")
    toml = 'artifacts = ["/app/key", "/app/open"]' + SEPARATE
    project.task("tops", {TOML: toml, SOLVE: solve, TEST: private})

    project.run().assert_outcomes(passed=3)
    first = project.job
    project.pytest(f"--harbor-regrade={first}").assert_outcomes(passed=3)

    links = [name for name, entry in paths.walk_tree(first) if entry.is_symlink()]
    assert [name.rpartition("/")[2] for name in links] == ["dangling"]


def test_links_reach_none_of_the_verifiers_own_files(project):
    links = {
        "absolute": "/tests/expected",
        "relative": "../tests/expected",
        "chained": "up/tests/expected",
        "up": "..",
        "by-proc": "/proc/self/root/tests/expected",
        "by-dev": "/dev/fd/../root/tests/expected",
        "by-image": "/opt/shortcut/expected",
        "by-dots": "/bin/../../tests/expected",
        "reward": "/logs/verifier/reward.txt",
    }
    solve = bash(
        *(f"ln -s {target} /app/{name}" for name, target in links.items()),
        "ln -s /usr/bin /app/programs; echo planted > /usr/bin/planted",
        "ln -s /opt /app/sound; echo planted > /logs/verifier/planted",
    )
    check = passes_if(
        *(f"[ ! -L /app/{name} ]" for name in links),
        "[ -L /app/sound -a -f /app/programs/planted -a ! -e /usr/bin/planted ]",
        "[ ! -e /logs/verifier/planted ]",
    )
    files = {
        TOML: 'artifacts = ["/app", "/app/programs/planted", "/logs"]' + SEPARATE,
        DOCKERFILE: dockerfile("RUN ln -s /tests /opt/shortcut"),
        "tests/expected": "hello\n",
    }
    project.task(files=files | {SOLVE: solve, TEST: check})
    image = dockerfile("COPY . /tests", "RUN mkdir /opt/gold; echo hello > /opt/gold/out.txt")
    own = {TOML: 'artifacts = ["/app"]' + SEPARATE, "tests/Dockerfile": image}
    for name, target in {"file": "/opt/gold/out.txt", "folder": "/opt/gold"}.items():
        project.task(name, own | {SOLVE: bash(f"ln -s {target} out.txt")})
    project.task("system", own | {SOLVE: bash(SAY_HELLO, "ln -s /bin/cat /etc/passwd /lib /mnt .")})

    project.run()

    assert outcomes(project) == {
        "hello": 1,
        "system": 1,
        "file": "ArtifactLinkError",
        "folder": "ArtifactLinkError",
    }


def test_a_verifier_that_cannot_get_its_artifacts_gives_no_score(project):
    base = 'artifacts = ["/app"]' + SEPARATE
    hook = 'verifier.collect = [{ command = "echo no-exporter >&2; exit 3" }]'
    project.task("hook", {TOML: base + hook})
    project.task("slow", {TOML: base + 'verifier.collect = [{command="sleep 60", timeout_sec=1}]'})
    project.task("large", {TOML: base, SOLVE: bash(SAY_HELLO, "truncate -s 50G sparse")})
    descend = "for i in $(seq 25); do mkdir $(printf %0200d 0); cd 0*; done"
    project.task("long", {TOML: base, SOLVE: bash(SAY_HELLO, descend), TEST: passes_if(SAID_HELLO)})

    run = project.run()

    assert outcomes(project) == {
        "hook": "CollectHookError",
        "slow": "CollectHookError",
        "large": "DownloadLimitError",
        "long": "DownloadLimitError",
    }
    run.stdout.fnmatch_lines(["*collect hook `echo no-exporter*code 3*", "*    no-exporter"])
    (stored,) = project.job.glob("hook*/artifacts/app/out.txt")
    assert stored.read_text() == "hello\n"
    (manifest,) = project.job.glob("large*/artifacts/manifest.json")
    assert json.loads(manifest.read_text())[1]["status"] == "failed"
    project.pytest(f"--harbor-regrade={project.job}").assert_outcomes(errors=4)
