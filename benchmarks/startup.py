"""Time pytest on one trivial test, with the plugin installed and unused, and with it disabled."""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path


def time_pytest(folder: str, *arguments: str) -> float:
    # An installed package has its bytecode, whatever this shell's PYTHON* variables say: hence -E.
    command = [sys.executable, "-E", "-m", "pytest", *arguments]
    started = time.perf_counter()
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeat", type=int, default=30, help="pairs of runs (default: 30)")
    repeat = parser.parse_args().repeat
    plugin = f"pytest-harbor {version('pytest-harbor')}"

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "test_one.py").write_text("def test_one():\n    assert True\n")
        time_pytest(folder)  # Warms the bytecode.
        # In pairs, so that a change in the machine's load reaches both alike.
        pairs = [
            (time_pytest(folder, "-p", "no:harbor"), time_pytest(folder)) for _ in range(repeat)
        ]

    disabled, unused = map(statistics.median, zip(*pairs, strict=True))
    print(f"| {plugin} | Median of {repeat}, ms | Change |")
    print("|---|--:|--:|")
    print(f"| `-p no:harbor` | {disabled * 1000:.0f} | |")
    print(f"| Installed and unused | {unused * 1000:.0f} | {unused / disabled - 1:+.1%} |")


if __name__ == "__main__":
    main()
