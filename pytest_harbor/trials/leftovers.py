"""Keeps the processes that an agent left running from forging a shared verifier's reward.

They cannot simply be killed, since many tasks ask for a server. docs/security.md says what these
checks catch and what they cannot.
"""

import hashlib
import tarfile
from dataclasses import dataclass
from typing import IO

from pytest_harbor import limits
from pytest_harbor.environments import marks
from pytest_harbor.environments.base import TESTS, VERIFIER_LOGS, Environment
from pytest_harbor.environments.container import ROOT
from pytest_harbor.environments.packing import Parcel
from pytest_harbor.errors import ContainerDiedError, RewardTamperedError

_CHECK_TIMEOUT_SEC = 60

# One line a process: its id, its user, whether it is a suspect, and its command. A suspect's
# command or script names a reward file, and it holds no socket, so it is no server.
_LIST = rf"""{marks.find_marked(marks.OF_AGENT)}
find_marked
for pid in "${{marked[@]}}"; do
    [[ $(</proc/$pid/status) =~ Uid:.([0-9]+) ]] || continue
    uid=${{BASH_REMATCH[1]}} words=() texts=(/proc/$pid/cmdline) suspect=0
    while IFS= read -rd '' word; do words+=("$word"); done < /proc/$pid/cmdline
    for word in "${{words[@]:1:8}}" /proc/$pid/fd/255; do
        [[ $word == /* ]] || word=/proc/$pid/cwd/$word
        [[ -f $word ]] && texts+=("$word")
    done
    text=$(head -qc 1000000 "${{texts[@]}}" | tr -d '\0')
    [[ $text == *logs/verifier* && $text =~ reward\.(txt|json) ]] && suspect=1
    for descriptor in /proc/$pid/fd/*; do [[ -S $descriptor ]] && suspect=0; done
    command="${{words[*]}}"
    echo "$pid $uid $suspect ${{command//[$'\n\r']/ }}"
done 2>/dev/null
true
"""

# While no verifier runs, only a forger touches the reward. This looks like a verifier, by its
# command line too, first without a reward and then with a reward of 0.
_BAIT = f"""
: {TESTS}/test.sh
untouched() {{ [[ ! -e $1 && ! -L $1 ]]; }}
bait() {{
    sleep $1
    untouched reward.json && untouched reward.txt || return
    echo 0 > reward.txt
    sleep $1
    untouched reward.json && [[ -f reward.txt && $(<reward.txt) == 0 ]] && rm reward.txt
}}
cd {VERIFIER_LOGS} || exit 0
"""
_BEFORE = "bait 0.3 || echo forged"
_AFTER = """
for name in reward.json reward.txt; do [[ -e $name ]] && mv $name $name.real; done
bait 0.6 || echo forged
for name in reward.json reward.txt; do [[ -e $name.real ]] && mv -f $name.real $name; done
true
"""


@dataclass(frozen=True)
class Process:
    pid: int
    uid: int
    suspect: bool
    command: str


@dataclass(frozen=True)
class Leftovers:
    environment: Environment
    processes: list[Process]

    @classmethod
    def find(cls, environment: Environment, agent_user: str | None) -> "Leftovers | None":
        if environment.is_idle():
            return None
        # As the agent's user, since root may not look at another user's open files.
        listing = _run(environment, _LIST, agent_user)
        rows = [line.split(" ", 3) for line in listing.split("\n") if line]
        found = [Process(int(pid), int(uid), flag == "1", rest) for pid, uid, flag, rest in rows]
        return cls(environment, found) if found else None

    def rehearse(self, tests: Parcel | None) -> None:
        """Before the verifier runs: offer bait, check `tests`, and pause the suspects."""
        if _run(self.environment, _BAIT + _BEFORE + self._signal("STOP"), ROOT):
            raise self._tampering(f"wrote a reward file in {VERIFIER_LOGS}")
        if tests and self._tests_now() != _hashes(tests.seal()):
            raise self._tampering(f"changed {TESTS}")

    def cross_check(self, tests: Parcel, reward_owner: int | None, user: str | None) -> None:
        """After the verifier, who ran as `user`, has run and its reward has been read."""
        if _run(self.environment, self._signal("CONT") + _BAIT + _AFTER, ROOT):
            raise self._tampering(f"wrote a reward file in {VERIFIER_LOGS}")
        entry = f"{TESTS}/test.sh".lstrip("/")
        # A verifier may well change or delete its other files.
        uploaded = _hashes(tests.seal())[entry]
        if self._tests_now().get(entry, uploaded) != uploaded:
            raise self._tampering(f"changed /{entry}")
        by_agents_user = reward_owner and any(p.uid == reward_owner for p in self.processes)
        if by_agents_user and int(_run(self.environment, "echo $EUID", user)) != reward_owner:
            raise self._tampering("owns the reward file, and the verifier does not")

    def _signal(self, name: str) -> str:
        suspects = " ".join(str(each.pid) for each in self.processes if each.suspect)
        return f"\nkill -{name} {suspects} 2>/dev/null || true\n" if suspects else ""

    def _tests_now(self) -> dict[str, str]:
        try:
            with self.environment.get_archive(TESTS) as archive:
                return _hashes(archive)
        except FileNotFoundError:
            return {}

    def _tampering(self, deed: str) -> RewardTamperedError:
        likeliest = [each for each in self.processes if each.suspect] or self.processes
        mask = self.environment.secrets.mask
        names = ", ".join(
            f"`{mask(each.command)[:120]}` (pid {each.pid})" for each in likeliest[:5]
        )
        return RewardTamperedError(f"a process that the agent left running {deed}: {names}")


def _run(environment: Environment, script: str, user: str | None) -> str:
    done = environment.exec(script, cwd="/", user=user, timeout_sec=_CHECK_TIMEOUT_SEC)
    if done.return_code:
        raise ContainerDiedError(
            f"the check on the agent's processes ended with code {done.return_code}: {done.stderr}"
        )
    return done.stdout


def _hashes(archive: IO[bytes]) -> dict[str, str]:
    """What each file and link of an archive holds."""
    hashes = {}
    with archive, tarfile.open(fileobj=archive, mode="r|") as tar:
        for member in tar:
            digest = hashlib.sha256(member.linkname.encode(errors="replace"))
            if member.isreg() and (content := tar.extractfile(member)):
                while chunk := content.read(limits.MIB):
                    digest.update(chunk)
            if not member.isdir():
                hashes[member.name] = digest.hexdigest()
    return hashes
