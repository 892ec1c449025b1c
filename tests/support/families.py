"""The files of a family whose rows each ask for one word."""

import json

from cases import SOLVE, TEST, TOML, bash, dockerfile, passes_if

TABLE = '[metadata.pytest-harbor]\ncases = "rows.jsonl"\n'
ROWS = [
    {"id": "b", "word": "bee", "answer": "bee", "tags": ["critical"]},
    {"id": "a", "word": "ant", "answer": "ant"},
    {"id": "c", "word": "cat", "answer": "cat"},
]
SEPARATE = 'artifacts = ["/app/out.txt"]\n[verifier]\nenvironment_mode = "separate"\n'


def value(column, folder):
    return f"""$(sed 's/.*"{column}": "\\([a-z]*\\)".*/\\1/' /{folder}/case.json)"""


def jsonl(rows):
    return "".join(f"{json.dumps(row)}\n" for row in rows)


FAMILY = {
    TOML: TABLE,
    "rows.jsonl": jsonl(ROWS),
    "instruction.md": "Put the word {{ word }} in /app/out.txt.\n",
    SOLVE: bash(f"test ! -e /tests/case.json && echo {value('word', 'solution')} >/app/out.txt"),
    TEST: passes_if(
        f'test -s /tests/case.json && grep -qx "{value("answer", "tests")}" /app/out.txt'
    ),
}
OWN_IMAGE = FAMILY | {
    TOML: f'{SEPARATE}[task]\nname = "org/own"\n{TABLE}',
    "tests/Dockerfile": dockerfile("COPY test.sh /tests/test.sh"),
}
STEPS = FAMILY | {
    TOML: f'{TABLE}[[steps]]\nname = "one"\n[[steps]]\nname = "two"\n',
    "instruction.md": None,
    "steps/one/instruction.md": "First {{ word }}.\n",
    "steps/two/instruction.md": "Then {{ id }}.\n",
    "steps/two/solution/solve.sh": FAMILY[SOLVE],
}
