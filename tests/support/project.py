"""Writes tasks, runs the real pytest on them, and reads the job folder."""

import json
import subprocess
import sys
import time

from cases import Case, write

# Other installed plugins would only slow each run down.
PYTEST = [sys.executable, "-m", "pytest"]
QUIET = [f"-pno:{name}" for name in ("hypothesispytest", "randomly", "cov", "platformdirs")]


class Project:
    def __init__(self, pytester):
        self.pytester = pytester
        self.path = pytester.path

    def task(self, name="hello", files=None, folder="tasks", **case):
        """The task `cases.HELLO` with `files` laid over it. None removes a file."""
        return write(Case(name, "format", "", files or {}, **case), self.path / folder)

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
        return path

    def pytest(self, *args, timeout=240):
        return self.pytester.run(*PYTEST, *QUIET, *args, timeout=timeout)

    def run(self, *args, agent="oracle"):
        return self.pytest(f"--harbor-agent={agent}", *args)

    def start(self, *args):
        """pytest in the background, in a process group of its own."""
        return subprocess.Popen(
            [*PYTEST, *QUIET, *args],
            cwd=self.path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            start_new_session=True,
        )

    def cli(self, *args):
        code = "from pytest_harbor.cli import main; main()"
        return self.pytester.run(sys.executable, "-c", code, *args, timeout=240)

    @property
    def job(self):
        """The newest job folder."""
        return max(self.path.glob("jobs/*/plan.json"), key=lambda p: p.stat().st_mtime_ns).parent

    @property
    def trials(self):
        """The records of the newest job's summary."""
        return json.loads((self.job / "summary.json").read_text(encoding="utf-8"))["trials"]

    @property
    def trial(self):
        """The folder of the newest job's only trial."""
        (result,) = self.job.glob("*/result.json")
        return result.parent

    @property
    def result(self):
        return json.loads((self.trial / "result.json").read_text(encoding="utf-8"))


def docker(*args):
    return subprocess.run(["docker", *args], capture_output=True, text=True, check=True).stdout


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.1)
    return value
