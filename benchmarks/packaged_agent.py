"""Time an agent that is a Python project or an npm folder: its warm set-up, and an edit.

An edit's cost is how much longer a run of one trial takes after a change to one source file.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

from agent_setup import REPOSITORY, SOLUTION, median_seconds

PROJECT = f"""
[project]
name = "mine"
version = "1"
dependencies = ["openai-agents"]

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[tool.pytest-harbor.agents]
python = {{ python = ".", command = "python -c 'import mine' && {SOLUTION}" }}
npm = {{ npm = "js", command = "mine && {SOLUTION}" }}
"""
MANIFEST = {"name": "mine", "version": "1.0.0", "bin": "cli.js", "dependencies": {"openai": "*"}}
SOURCES = {"python": "src/mine/__init__.py", "npm": "js/cli.js"}


def run_job(root: Path, agent: str, trials: int = 1) -> tuple[float, list[dict]]:
    with tempfile.TemporaryDirectory() as jobs:
        options = [f"--harbor-agent={agent}", f"--harbor-trials={trials}", f"--rootdir={root}"]
        task = REPOSITORY / "example_tasks/hello-world"
        command = [sys.executable, "-m", "pytest", *options, f"--harbor-jobs-dir={jobs}", task]
        started = time.monotonic()
        done = subprocess.run(command, cwd=root, capture_output=True, text=True)
        seconds = time.monotonic() - started
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        results = Path(jobs).glob("*/*/result.json")
        return seconds, [json.loads(path.read_text()) for path in results]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5, help="runs of each kind (default: 5)")
    runs = parser.parse_args().runs

    print("| Package | Warm set-up, s | A run of one trial, s | An edit adds, s |")
    print("|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        files = {"pyproject.toml": PROJECT, "js/package.json": json.dumps(MANIFEST)}
        for file, text in (files | dict.fromkeys(SOURCES.values(), "")).items():
            (root / file).parent.mkdir(parents=True, exist_ok=True)
            (root / file).write_text(text)
        for agent, source in SOURCES.items():
            run_job(root, agent)
            set_up = median_seconds(run_job(root, agent, runs)[1], "agent_setup")
            warm, edited = [], []
            for _ in range(runs):
                warm.append(run_job(root, agent)[0])
                (root / source).write_text(f'"{uuid.uuid4()}"\n')
                edited.append(run_job(root, agent)[0])
            whole, added = statistics.median(warm), statistics.median(edited)
            print(f"| `{agent}` | {set_up:.2f} | {whole:.1f} | {added - whole:.1f} |")


if __name__ == "__main__":
    main()
