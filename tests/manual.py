"""Runs a page of the manual: its files are written and its commands typed, in order."""

import os
import re
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def follow(project, page):
    """Return the result of each `sh` block. A block that starts with `# NAME` is that file."""
    shutil.copytree(ROOT / "example_tasks", project.path / "example_tasks")
    path = f"{Path(sys.executable).parent}{os.pathsep}$PATH"
    text = (ROOT / page).read_text(encoding="utf-8")
    results = []
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        if name := re.match(r"# (\S+)\n", block):
            project.write(name[1], block)
        elif language == "sh":
            results.append(project.pytester.run("bash", "-ec", f'PATH="{path}"\n{block}'))
    return results
