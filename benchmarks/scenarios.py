"""The timed tasks. Each does next to nothing, so that the time is the runner's own."""

from pathlib import Path

BASE_IMAGE = "debian:bookworm-slim"

ONE_LINE = {
    "task.toml": '[task]\nname = "benchmarks/one-line"\n',
    "instruction.md": "Write `done` to /tmp/answer.txt.\n",
    "environment/Dockerfile": f"FROM {BASE_IMAGE}\n",
    "solution/solve.sh": "#!/bin/bash\necho done >/tmp/answer.txt\n",
    "tests/test.sh": (
        "#!/bin/bash\ngrep -qsx done /tmp/answer.txt\necho $((! $?)) >/logs/verifier/reward.txt\n"
    ),
}

# With init, the sidecar stops when asked to, and so holds up no runner's teardown.
COMPOSE_FILE = f"""\
services:
  main:
    depends_on: [sidecar]
  sidecar:
    image: {BASE_IMAGE}
    command: [sleep, infinity]
    init: true
"""

SEPARATE_CONFIG = f"""\
artifacts = ["/tmp/answer.txt"]
{ONE_LINE["task.toml"]}
[verifier]
environment_mode = "separate"
"""

SCENARIOS = {
    "one-line": ONE_LINE,
    "compose": ONE_LINE | {"environment/docker-compose.yaml": COMPOSE_FILE},
    "separate-verifier": ONE_LINE | {"task.toml": SEPARATE_CONFIG},
}


def write_task(parent: Path, scenario: str) -> Path:
    task = parent / scenario
    for name, text in SCENARIOS[scenario].items():
        path = task / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        if path.suffix == ".sh":
            path.chmod(0o755)
    return task
