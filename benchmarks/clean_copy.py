"""Time what watching the agent's container, and verifying in a clean copy, add to a trial.

The comparison is a commit of this repository, by default the release that had neither. The two
images are built first, which needs 4 GB, and are removed at the end.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from scenarios import BASE_IMAGE, ONE_LINE
from timing import PYTEST

REPOSITORY = Path(__file__).parents[1]

#: The number of 30 kB files that bring the base image to each size.
IMAGES = {"300 MB": 5_000, "3 GB": 95_000}
WORK = "echo done >/tmp/answer.txt"
SERVER = (
    "setsid perl -MIO::Socket::INET -e 'IO::Socket::INET->new(Listen => 1)->accept' &>/dev/null &"
)
LARGE = "mkdir /data; head -c 1000M /dev/zero | split -b 1M - /data/"
#: Each has an image, what the agent does besides its work, and a share of the trials.
CASES = [
    ("300 MB", "Nothing more", "", 1),
    ("300 MB", "Leaves a server", SERVER, 1),
    ("300 MB", "Edits `.bashrc`", "echo : >>~/.bashrc", 0.5),
    ("3 GB", "Nothing more", "", 0.5),
    ("3 GB", "Leaves a server", SERVER, 0.5),
    ("300 MB", "Writes 1 GB", LARGE, 0.2),
    ("300 MB", "Writes 1 GB and leaves a server", f"{LARGE}; {SERVER}", 0.2),
]


def build(files: int) -> str:
    tag = f"pytest-harbor-benchmark:{files}"
    fill = "mkdir /opt/$n; head -c 30000000 /dev/zero | split -a3 -b 30000 - /opt/$n/"
    dockerfile = f"FROM {BASE_IMAGE}\nRUN for n in $(seq {files // 1000}); do {fill}; done\n"
    command = ["docker", "build", "--quiet", f"--tag={tag}", "-"]
    subprocess.run(command, input=dockerfile, text=True, check=True, stdout=subprocess.DEVNULL)
    return tag


def median_seconds(source: Path, image: str, extra: str, trials: int) -> float:
    """Run a `command` agent with the package in `source`, and time its trials."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        files = {f"task/{path}": text for path, text in ONE_LINE.items() if "Docker" not in path}
        files["task/task.toml"] = f'[environment]\ndocker_image = "{image}"\n'
        files["pyproject.toml"] = (
            "[tool.pytest.ini_options]\n[tool.pytest-harbor.agents.it]\n"
            f"command = {json.dumps(f'{WORK}; {extra}')}\n"
        )
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        options = ["--harbor-agent=it", f"--harbor-trials={trials}", "--harbor-job-name=job"]
        env = os.environ | {"PYTHONPATH": str(source)}
        done = subprocess.run(
            [*PYTEST, "task", *options], cwd=folder, env=env, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        summary = json.loads((folder / "jobs/job/summary.json").read_text())
        return statistics.median(trial["duration"] for trial in summary["trials"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default="c27c0a9", help="a commit (default: version 0.1.0)")
    parser.add_argument("--trials", type=int, default=10, help="for a quick case (default: 10)")
    parser.add_argument("--images", nargs="+", choices=IMAGES, default=[*IMAGES])
    arguments = parser.parse_args()

    images = {size: build(IMAGES[size]) for size in arguments.images}
    try:
        with tempfile.TemporaryDirectory() as old:
            export = ["git", "archive", arguments.against, "pytest_harbor"]
            archive = subprocess.check_output(export, cwd=REPOSITORY)
            subprocess.run(["tar", "-x"], input=archive, cwd=old, check=True)
            print(f"| Image | The agent | Trials | {arguments.against}, s | Now, s | More, s |")
            print("|---|---|--:|--:|--:|--:|")
            for size, name, extra, share in (case for case in CASES if case[0] in images):
                trials = max(1, round(arguments.trials * share))
                before, now = (
                    median_seconds(source, images[size], extra, trials)
                    for source in (Path(old), REPOSITORY)
                )
                figures = f"{before:.2f} | {now:.2f} | {now - before:+.2f}"
                print(f"| {size} | {name} | {trials} | {figures} |", flush=True)
    finally:
        subprocess.run(["docker", "rmi", *images.values()], stdout=subprocess.DEVNULL, check=False)


if __name__ == "__main__":
    main()
