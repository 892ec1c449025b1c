"""Single commands of docs/results.md, each of which needs a server or is one."""

import re
import shlex

from manual import ROOT


def commands(word):
    """The arguments of each command that has `word` in it, its program first."""
    text = (ROOT / "docs/results.md").read_text(encoding="utf-8").replace("\\\n", "")
    lines = "".join(re.findall(r"^```sh\n(.*?)^```", text, re.MULTILINE | re.DOTALL)).splitlines()
    found = [shlex.split(line, comments=True) for line in lines if word in line]
    assert found
    return found
