"""Time whole commands on large inputs, each at a tenth of its size too, to show how time grows.

python benchmarks/sizes.py [CASE...]
"""

import itertools
import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from scenarios import write_task
from timing import COMMAND, ORACLE, PYTEST, print_growth, run

EXAMPLES = Path(__file__).parent.parent / "example_tasks"

AGENTS = """
from pytest_harbor import Agent

class Recorder(Agent):
    def run(self, instruction, environment, context):
        environment.exec("echo done > /tmp/answer.txt")
        for number in range(int(self.model)):
            context.record("hm " * 50, tool="read", arguments={"n": number}, result="x" * 500)

class Paid(Agent):
    def run(self, instruction, environment, context):
        context.record("Done.", cost_usd=0.01)
"""


def copy_tasks(folder: Path, count: int) -> None:
    task = write_task(folder / "tasks", "one-line")
    (task / "task.toml").write_text("")  # So that each is named after its folder.
    for number in range(1, count):
        shutil.copytree(task, task.with_name(f"task-{number}"))


def tasks_collected(folder: Path, size: int) -> list[str]:
    copy_tasks(folder, size)
    return [*ORACLE, "--collect-only"]


def rows_collected(folder: Path, size: int) -> list[str]:
    task = write_task(folder / "tasks", "one-line")
    (task / "task.toml").write_text('[metadata.pytest-harbor]\ncases = "rows.csv"\n')
    (task / "instruction.md").write_text("Answer this: {{ question }}\n")
    rows = (f"q{number},What is {number} plus one?,{number + 1},easy\n" for number in range(size))
    (task / "rows.csv").write_text("id,question,answer,tags\n" + "".join(rows))
    return [*ORACLE, "--collect-only"]


def tasks_linted(folder: Path, size: int) -> list[str]:
    examples = itertools.cycle(sorted(path.parent for path in EXAMPLES.glob("*/task.toml")))
    for number, example in enumerate(itertools.islice(examples, size)):
        shutil.copytree(example, folder / f"task-{number}")
    return [*PYTEST, "--harbor-lint"]


def files_in_tests(folder: Path, size: int) -> list[str]:
    write_files(write_task(folder, "one-line") / "tests", size)
    return ORACLE


def files_in_context(folder: Path, size: int) -> list[str]:
    write_files(write_task(folder, "one-line") / "environment", size)
    return ORACLE


def write_files(parent: Path, count: int) -> None:
    for number in range(count):
        (parent / str(number // 200)).mkdir(exist_ok=True)
        (parent / f"{number // 200}/{number}.txt").write_text(f"{number}\n" * 100)


def context_megabytes(folder: Path, size: int) -> list[str]:
    with (write_task(folder, "one-line") / "environment/blob").open("wb") as blob:
        blob.writelines(os.urandom(1 << 20) for _ in range(size))
    return ORACLE


def artifact_megabytes(folder: Path, size: int) -> list[str]:
    with (write_task(folder, "separate-verifier") / "solution/solve.sh").open("a") as script:
        script.write(f"head -c {size}M /dev/zero > /logs/artifacts/blob\n")
    return ORACLE


def trajectory_steps(folder: Path, size: int) -> list[str]:
    write_task(folder, "one-line")
    (folder / "agents.py").write_text(AGENTS)
    return [*PYTEST, f"--harbor-agent=agents:Recorder@{size}"]


def trials_without_containers(folder: Path, size: int) -> list[str]:
    """All that is ours of a run, with a budget and a gate: ten trials of each task."""
    copy_tasks(folder, size // 10)
    (folder / "agents.py").write_text(AGENTS)
    shutil.copy(Path(__file__).with_name("no_containers.py"), folder / "conftest.py")
    options = ["--harbor-trials=10", "--harbor-budget=1000", "--harbor-gate=mean>=0.5"]
    return [*PYTEST, "--harbor-agent=agents:Paid", *options]


def with_jobs(folder: Path, size: int, *names: str) -> list[str]:
    """Leave a job of each name, and return the command that made them."""
    command = trials_without_containers(folder, size)
    for name in names:
        run([*command, f"--harbor-job-name={name}"], folder)
    return command


def trials_reused(folder: Path, size: int) -> list[str]:
    return [*with_jobs(folder, size, "old"), "--harbor-reuse=jobs/old"]


def trials_reported(folder: Path, size: int) -> list[str]:
    with_jobs(folder, size, "old")
    return [*COMMAND, "report", "jobs/old", "--gate=pass@3>=0.5"]


def trials_compared(folder: Path, size: int) -> list[str]:
    with_jobs(folder, size, "old", "new")
    gates = ["--gate=no-regression", "--gate=delta(mean)>=-0.1"]
    return [*COMMAND, "report", "jobs/new", "--baseline=jobs/old", *gates]


CASES: dict[Callable[[Path, int], list[str]], int] = {
    tasks_collected: 5_000,
    rows_collected: 10_000,
    tasks_linted: 5_000,
    files_in_tests: 20_000,
    files_in_context: 20_000,
    context_megabytes: 1_000,
    artifact_megabytes: 500,
    trajectory_steps: 10_000,
    trials_without_containers: 10_000,
    trials_reused: 10_000,
    trials_reported: 10_000,
    trials_compared: 10_000,
}

if __name__ == "__main__":
    for case, size in CASES.items():
        if case.__name__ in sys.argv or len(sys.argv) == 1:
            print_growth(case.__name__, case, size)
