"""Times a command on an input and on a tenth of it."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

PYTEST = [sys.executable, "-m", "pytest"]
ORACLE = [*PYTEST, "--harbor-agent=oracle"]
COMMAND = [str(Path(sys.executable).with_name("pytest-harbor"))]

#: Writes an input of the given size into a folder, and returns the command to run there.
Case = Callable[[Path, int], list[str]]


def run(command: list[str], folder: Path) -> str:
    """The seconds that the command took, and the peak memory of its largest process."""
    with tempfile.TemporaryFile("w+") as output:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            output.seek(0)
            sys.exit(f"{output.read()[-3000:]}\nThis did not pass: {' '.join(command)}")
    return f"{time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


def measure(case: Case, size: int) -> str:
    """Of the second run, when images are built and files cached."""
    with tempfile.TemporaryDirectory() as folder:
        command = case(Path(folder), size)
        run(command, Path(folder))
        return f"{size:,}: {run(command, Path(folder))}"


def print_growth(name: str, case: Case, size: int) -> None:
    print(f"| {name} | {measure(case, size // 10)} | {measure(case, size)} |", flush=True)
