"""docs/agents.md and docs/gateway.md, from top to bottom."""

import re

from agent_project import CLAUDE, CODEX, KEY

from cases import bash
from manual import ROOT, follow

PAGE = "docs/agents.md"
MY_MODEL = """
def next_command(model, history):
    return None if history[1:] else "echo hello | tee /app/out.txt"
"""


def test_every_example_solves_a_task(project, agents, monkeypatch):
    project.task()
    project.write("skills/sql/SKILL.md", "---\nname: sql\ndescription: Query.\n---\nQuery.\n")
    project.write("dist/my-agent", bash('[ "$MY_KEY" ] && grep -o hello > /app/out.txt'))
    project.write("my_model.py", MY_MODEL)
    monkeypatch.setenv("MY_KEY", KEY)
    agents.connect(CLAUDE)
    agents.connect(CODEX)

    runs = built_in, variant, program, python = follow(project, PAGE)

    assert [run.ret for run in runs] == [0] * 4
    for run in (built_in, variant):
        run.assert_outcomes(passed=2)
    for run in (program, python):
        run.assert_outcomes(passed=1)
    assert "- sql" in agents.requests
    shown = re.findall(r"^harbor: .*", (ROOT / PAGE).read_text("utf-8"), re.MULTILINE)
    assert shown
    assert set(shown) <= set(python.outlines)


def test_the_gateways_page(project, agents):
    project.task(files={"instruction.md": "SAY[hello]"})
    agents.connect(CODEX)

    recorded, priced, replayed = runs = follow(project, "docs/gateway.md")

    assert [run.ret for run in runs] == [0] * 3
    assert "harbor: [hello asking:Asks@openai/gpt-5-1] hello" in recorded.outlines
    priced.assert_outcomes(passed=1)
    replayed.stdout.fnmatch_lines(["*1 replayed*"])
    assert agents.requests.count('"POST"') == 2
