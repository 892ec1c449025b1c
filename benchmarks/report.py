"""Time report.html: what it adds to a one-trial run, and writing and opening a large one.

Opening is timed if Playwright is installed and `chromium` is on PATH.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "tests" / "support"))

from recorded_jobs import record, report, trajectory
from summaries import job, using

# A fresh process that has what an xdist controller has by then, so that our imports count.
ONE_TRIAL = """
import sys, time
from pathlib import Path
import pytest_harbor.plugin.activation, pytest_harbor.plugin.controller
from pytest_harbor.reports import terminal
from pytest_harbor.results.sources import load_summary
from pytest_harbor.scoring.scorecard import Scorecard
from pytest_harbor.settings import Settings
job = Path(sys.argv[1])
card = Scorecard(load_summary(job))
terminal.render(card, 80)
started = time.perf_counter()
from pytest_harbor.jobs.reporting import Reporter
from pytest_harbor.results.folder import JobFolder
list(Reporter(Settings(job)).publish(card.summary, JobFolder(job), interrupted=False))
print(time.perf_counter() - started)
"""


def make_job(path, trials, turns):
    files = {
        "instruction.md": "Make the tests pass. " * 20,
        "agent/trajectory.json": trajectory(*["grep -r x ."] * turns, output="a match\n" * 40),
        "verifier/test-stdout.txt": "test_one PASSED\n" * 40,
        "artifacts/manifest.json": "[]",
    }
    tasks = {}
    for number in range(trials):
        tasks.setdefault(f"task-{number // 5}", []).append(using(number % 3 > 0, cost=0.02))
    summary = job(tasks)
    return record(path, summary, lambda _: files), summary


def time_opening(file):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started = time.perf_counter()
        page.goto(file.as_uri())
        page.locator(".cell").first.wait_for()
        return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5000, help="of the large job (default: 5000)")
    parser.add_argument("--turns", type=int, default=10, help="of each trajectory (default: 10)")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        small, _ = make_job(Path(folder, "small"), 1, options.turns)
        command = [sys.executable, "-E", "-c", ONE_TRIAL, small]
        added = statistics.median(float(subprocess.check_output(command)) for _ in range(7))
        print(f"added to a one-trial run: {added:.3f} s")

        large, summary = make_job(Path(folder, "large"), options.trials, options.turns)
        started = time.perf_counter()
        file = report(large, summary, "mean>=0.5")
        seconds, content = time.perf_counter() - started, file.read_bytes()
        held = content.count(b'id="trial-')
        print(f"{options.trials} trials written: {seconds:.2f} s")
        print(f"size: {len(content) / 1e6:.1f} MB, with the files of {held} trials")
        if find_spec("playwright") and shutil.which("chromium"):
            print(f"opened: {time_opening(file):.2f} s")


if __name__ == "__main__":
    main()
