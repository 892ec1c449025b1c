import subprocess
import sys

import pytest


@pytest.fixture
def report(tmp_path):
    def run(log_lines, *options):
        log = tmp_path / "requests.log"
        log.write_text("".join(f"{line}\n" for line in log_lines))
        command = [sys.executable, "/app/report.py", log, *options]
        return subprocess.check_output(command, text=True, timeout=10).splitlines()

    return run
