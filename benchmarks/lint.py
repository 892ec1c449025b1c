"""Times `pytest --harbor-lint` on copies of the example tasks: python benchmarks/lint.py [TASKS]"""

import itertools
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLES = Path(__file__).parent.parent / "example_tasks"


def main(count: int) -> None:
    examples = itertools.cycle(sorted(path.parent for path in EXAMPLES.glob("*/task.toml")))
    with tempfile.TemporaryDirectory() as folder:
        for number, example in enumerate(itertools.islice(examples, count)):
            shutil.copytree(example, Path(folder, f"task-{number}"))
        started = time.perf_counter()
        command = [sys.executable, "-m", "pytest", "--harbor-lint", "-qq"]
        subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
        print(f"{count} tasks linted in {time.perf_counter() - started:.1f} s")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1000)
