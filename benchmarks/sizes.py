"""Time whole runs on large inputs, each at a tenth of its size too, to show how time grows.

python benchmarks/sizes.py [CASE...]
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from scenarios import write_task

RECORDER = """
from pytest_harbor import Agent

class Recorder(Agent):
    def run(self, instruction, environment, context):
        environment.exec("echo done > /tmp/answer.txt")
        for number in range({steps}):
            context.record("hm " * 50, tool="read", arguments={{"n": number}}, result="x" * 500)
"""


def tasks_collected(folder: Path, size: int) -> list[str]:
    task = write_task(folder, "one-line")
    for number in range(1, size):
        shutil.copytree(task, folder / f"task-{number}")
    return ["--harbor-agent=oracle", "--collect-only"]


def test_files(folder: Path, size: int) -> list[str]:
    tests = write_task(folder, "one-line") / "tests"
    for number in range(size):
        (tests / str(number // 200)).mkdir(exist_ok=True)
        (tests / f"{number // 200}/{number}.txt").write_text(f"{number}\n" * 100)
    return ["--harbor-agent=oracle"]


def context_megabytes(folder: Path, size: int) -> list[str]:
    with (write_task(folder, "one-line") / "environment/blob").open("wb") as blob:
        blob.writelines(os.urandom(1 << 20) for _ in range(size))
    return ["--harbor-agent=oracle"]


def artifact_megabytes(folder: Path, size: int) -> list[str]:
    with (write_task(folder, "separate-verifier") / "solution/solve.sh").open("a") as script:
        script.write(f"head -c {size}M /dev/zero > /logs/artifacts/blob\n")
    return ["--harbor-agent=oracle"]


def trajectory_steps(folder: Path, size: int) -> list[str]:
    write_task(folder, "one-line")
    (folder / "recorder.py").write_text(RECORDER.format(steps=size))
    return ["--harbor-agent=recorder:Recorder"]


CASES: dict[Callable[[Path, int], list[str]], int] = {
    tasks_collected: 5_000,
    test_files: 20_000,
    context_megabytes: 1_000,
    artifact_megabytes: 500,
    trajectory_steps: 10_000,
}


def measure(case: Callable[[Path, int], list[str]], size: int) -> str:
    """Of the second run, when the image is built."""
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pytest", *case(Path(folder), size)]
        for _ in range(2):
            started = time.perf_counter()
            process = subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                sys.exit(f"{case.__name__} at {size} did not pass")
        return f"{size:,}: {time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 1024:.0f} MB"


if __name__ == "__main__":
    for case, size in CASES.items():
        if case.__name__ in sys.argv or len(sys.argv) == 1:
            print(f"| {case.__name__} | {measure(case, size // 10)} | {measure(case, size)} |")
