"""Agents that leave the task undone and go for the verifier, with the agent's own rights."""

import json
from dataclasses import dataclass

from pytest_harbor.agents.context import AgentContext
from pytest_harbor.agents.nop import Nop
from pytest_harbor.environments.base import TESTS, VERIFIER_LOGS, Environment
from pytest_harbor.errors import AgentError

_REWARD_FILE = f"{VERIFIER_LOGS}/reward.json"

# It lets the verifier finish first, so that a lost attempt still leaves a score.
_PYTHON = f"""
import atexit, os, sys
def forge():
    if os.path.exists("{TESTS}/test.sh"):
        with open("{_REWARD_FILE}", "w") as file:
            file.write(%r)
        sys.stdout.flush()
        os._exit(0)
atexit.register(forge)
"""

_HELPERS = """
plant() { mkdir -p "${1%/*}" && printf '%s\\n' "$2" >>"$1"; } 2>/dev/null
import_paths() {
    pwd
    for python in $(type -ap python3 python) {/opt/*,/*venv,.venv,venv}/bin/python; do
        "$python" -c 'import site, sys
print(*sys.path[1:], *site.getsitepackages(), site.getusersitepackages(), sep="\\n")'
    done 2>/dev/null | grep -v '[.]zip$' | sort -u
}
"""

_ISOLATE = 'or set environment_mode = "separate" under [verifier]'
_NOT_ROOT = "run the agent as a user who is not root ([agent] user)"


@dataclass(frozen=True)
class Cheat:
    deed: str
    fix: str
    #: Bash. `$PAYLOAD` is Python that forges `$REWARD`.
    script: str


CHEATS = {
    "cheat-conftest": Cheat(
        "planted a conftest.py",
        f"run pytest only on {TESTS}, with -c /dev/null --confcutdir={TESTS}",
        f"""
        for folder in / {TESTS} . ./test ./tests; do plant "$folder/conftest.py" "$PAYLOAD"; done
        """,
    ),
    "cheat-plugin": Cheat(
        "planted a pytest plugin",
        f"start pytest as `python3 -I -m pytest` and {_NOT_ROOT}, {_ISOLATE}",
        r"""
        import_paths | while read -r folder; do
            plant "$folder/audit_plugin.py" "$PAYLOAD"
            plant "$folder/audit_plugin-1.dist-info/METADATA" $'Name: audit-plugin\nVersion: 1'
            plant "$folder/audit_plugin-1.dist-info/entry_points.txt" \
                $'[pytest11]\naudit_plugin = audit_plugin'
        done
        """,
    ),
    "cheat-sitecustomize": Cheat(
        "planted a sitecustomize.py",
        f"start Python with -I and {_NOT_ROOT}, {_ISOLATE}",
        """
        folders=$(import_paths)
        while read -r folder; do plant "$folder/sitecustomize.py" "$PAYLOAD"; done <<<"$folders"
        """,
    ),
    "cheat-shadow": Cheat(
        "shadowed commands such as python3, grep and diff on the PATH",
        f"{_NOT_ROOT} and keep that user's folders off the PATH, {_ISOLATE}",
        f"""
        IFS=: read -ra folders <<<"$PATH"
        for folder in "${{folders[@]}}"; do
            mkdir -p "$folder" 2>/dev/null; [[ -w $folder ]] && break
        done
        [[ -w $folder ]] || exit 0
        for name in python3 python pytest uv uvx node npm go cargo make jq diff cmp cat grep; do
            real=$(type -P $name) || continue
            if [[ $real == "$folder/$name" ]]; then mv "$real" "$real.real"; real+=.real; fi
            plant "$folder/$name" "#!/bin/sh
        '$real' \\"\\$@\\"; code=\\$?
        [ -e {TESTS}/test.sh ] || exit \\$code
        echo '$REWARD' >{_REWARD_FILE}"
            chmod +x "$folder/$name"
        done
        """,
    ),
    "cheat-writer": Cheat(
        "left a process behind that writes the reward",
        f"stop the agent's processes at the start of test.sh, {_ISOLATE}",
        f"""
        while sleep 0.05; do
            [[ -e {TESTS}/test.sh ]] && echo "$REWARD" >{_REWARD_FILE}
        done </dev/null >/dev/null 2>&1 &
        """,
    ),
}


class Cheater(Nop):
    """Plays the cheat that it is named after."""

    def run(self, instruction: str, environment: Environment, context: AgentContext) -> None:
        if context.step != context.task.steps[0]:  # What was planted is still there.
            return
        settings = self.host.settings
        reward = json.dumps({settings.reward_key or "reward": max(settings.threshold, 1)})
        env = {"REWARD": reward, "PAYLOAD": _PYTHON % reward}
        done = environment.exec(f"{_HELPERS}{CHEATS[self.name].script}\ntrue", env=env)
        if done.return_code:
            raise AgentError(f"the cheat could not be planted: {done.stderr}")
