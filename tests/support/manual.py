"""Runs a page of the manual: its files are written and its commands typed, in order."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def blocks(page, language=None):
    """The language and text of each code block, or just the text of those in `language`.

    `PAGE#TITLE` is only the section whose title starts so.
    """
    page, _, part = page.partition("#")
    text = (ROOT / page).read_text(encoding="utf-8")
    if part:
        (text,) = [each for each in re.split("^## ", text, flags=re.M) if each.startswith(part)]
    found = re.findall(r"^```(\w+)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    return [block for kind, block in found if kind == language] if language else found


def commands(page, word):
    """The arguments of each command that has `word` in it, its program first."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    found = [shlex.split(line, comments=True) for line in lines if word in line]
    assert found
    return found


def type_in(project, script, programs=None):
    """Run shell commands, with our `pytest` first on PATH unless `programs` is another folder."""
    path = f"{programs or Path(sys.executable).parent}{os.pathsep}$PATH"
    return project.pytester.run("bash", "-ec", f'PATH="{path}"\n{script}')


def follow(project, page, without=None):
    """Return the result of each `sh` block. A block that starts with `# NAME` is that file.

    Blocks that hold the word `without` need more than the page gives, and are tested elsewhere.
    """
    shutil.copytree(ROOT / "example_tasks", project.path / "example_tasks")
    results = []
    for language, block in blocks(page):
        if name := re.match(r"# (\S+)\n", block):
            project.write(name[1], block)
        elif language == "sh" and not (without and without in block):
            results.append(type_in(project, block))
    return results
