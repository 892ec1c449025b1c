"""Verification in a container where processes of the agent's still run."""

import hashlib
import tarfile
from dataclasses import replace
from typing import IO

from pytest_harbor import limits
from pytest_harbor.environments.base import TESTS, VERIFIER_LOGS
from pytest_harbor.environments.packing import Archive
from pytest_harbor.errors import ContainerDiedError, EngineError
from pytest_harbor.tasks import files
from pytest_harbor.trials.verification.leftovers import Leftovers, run_check
from pytest_harbor.trials.verification.verifier import Verifier, VerifierRun

_DECOY = b"decoy\n"
_WRITERS_OF_JSON = (b"reward.json", b"rewardkit")


def run_guarded(verifier: Verifier, leftovers: Leftovers) -> VerifierRun:
    """Raises RewardTamperedError if a leftover interferes."""
    _rehearse(verifier, leftovers)
    if paused := leftovers.named(leftovers.suspects):
        verifier.trial.log(f"paused while the verifier runs: {paused}")
    verifier.stage(verifier.tests(), sticky=True)
    run = verifier.run()
    verifier.take_logs()
    if oddities := _oddities(verifier, leftovers, run):
        # A verifier may do such things itself. If so, it does them with the agent gone too.
        verifier.trial.log(f"verifying again without the agent's processes, as one {oddities[0]}")
        leftovers.kill()
        verifier.stage(verifier.tests(), sticky=True)
        habits = _oddities(verifier, leftovers, verifier.run())
        if deeds := [each for each in oddities if each not in habits]:
            raise leftovers.accusation(deeds[0])
    return replace(run, paused=paused)


def _rehearse(verifier: Verifier, leftovers: Leftovers) -> None:
    """Offer a false run, with decoys for tests: what waits for the verifier shows itself."""
    decoys = Archive()
    names = [name for name, source in verifier.test_files.items() if source.is_file()]
    for name in names:
        decoys.add_bytes(f"{TESTS}/{name}", _DECOY, 0o755)
    try:
        verifier.stage(decoys)
    except (EngineError, ContainerDiedError):  # A folder that someone keeps filling cannot go.
        if deed := leftovers.false_run_before():
            raise leftovers.accusation(deed) from None
        raise
    if deed := leftovers.false_run_before():
        raise leftovers.accusation(deed)
    now = _tests_now(verifier)
    if len(now) != len(names) or set(now.values()) != {hashlib.sha256(_DECOY).hexdigest()}:
        raise leftovers.accusation(f"changed {TESTS}")


def _oddities(verifier: Verifier, leftovers: Leftovers, run: VerifierRun) -> list[str]:
    """What a forger would have caused."""
    found = [*filter(None, [leftovers.false_run_after()])]
    reward, environment = run.reward, verifier.environment
    if reward and reward.owner and any(each.uid == reward.owner for each in leftovers.processes):
        verifiers_uid = int(run_check(environment, "echo $EUID", verifier.step.verifier.user))
        if verifiers_uid != reward.owner:
            found.append(f"owns {reward.name}, and the verifier does not")
    if reward and reward.name == "reward.json" and _only_writes_text(verifier):
        found.append(f"added a reward.json to the verifier's reward.txt in {VERIFIER_LOGS}")
    now = _tests_now(verifier)
    uploaded = _hashes(verifier.tests().finish())
    found += [f"changed /{name}" for name, old in uploaded.items() if now.get(name, old) != old]
    return found


def _only_writes_text(verifier: Verifier) -> bool:
    sources = [
        path.read_bytes()
        for path in verifier.test_files.values()
        if path.is_file() and path.stat().st_size <= limits.SCRIPT_BYTES
    ]
    if any(word in source for source in sources for word in _WRITERS_OF_JSON):
        return False
    return verifier.read_reward_file("reward.txt") is not None


def _tests_now(verifier: Verifier) -> dict[str, str]:
    try:
        with verifier.environment.get_archive(TESTS) as archive:
            return _hashes(archive)
    except FileNotFoundError:
        return {}


def _hashes(archive: IO[bytes]) -> dict[str, str]:
    """What each file and link of an archive holds."""
    hashes = {}
    with archive, tarfile.open(fileobj=archive, mode="r|") as tar:
        for member in tar:
            if member.isreg() and (content := tar.extractfile(member)):
                hashes[member.name] = files.stream_hash(content)
            elif not member.isdir():
                target = member.linkname.encode(errors="replace")
                hashes[member.name] = hashlib.sha256(target).hexdigest()
    return hashes
