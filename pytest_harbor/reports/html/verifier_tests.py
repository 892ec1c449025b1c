"""Reads a verifier's individual tests, from `ctrf.json` and Rewardkit's `reward-details.json`."""

from collections.abc import Iterator
from typing import NamedTuple

from pydantic import ConfigDict, Field

from pytest_harbor.results.folder import CTRF_FILE, REWARD_DETAILS_FILE, Folder, StoredTrial
from pytest_harbor.results.model import Stored


class VerifierTest(NamedTuple):
    name: str
    #: passed, failed, error or skipped.
    status: str
    #: The status as the verifier put it, or a criterion's value.
    label: str
    detail: str


class _Test(Stored):
    name: str
    status: str
    message: str | None = None
    trace: str | None = None


class _Results(Stored):
    tests: list[_Test]


class _Ctrf(Stored):
    results: _Results


class _Criterion(Stored):
    name: str
    value: float
    description: str | None = None
    reasoning: str | None = None
    error: str | None = None


class _Component(Stored):
    name: str
    detail: "_Reward | list[_Reward]"


class _Reward(Stored):
    criteria: list[_Criterion] = Field(default_factory=list)
    components: list[_Component] = Field(default_factory=list)


class _Details(Stored):
    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, _Reward | list[_Reward]]


def verifier_tests(stored: StoredTrial, verifier: Folder) -> Iterator[VerifierTest]:
    if ctrf := stored.load(verifier, CTRF_FILE, _Ctrf):
        for test in ctrf.results.tests:
            status = test.status if test.status in ("passed", "failed") else "skipped"
            yield VerifierTest(test.name, status, test.status, _lines(test.message, test.trace))
    if details := stored.load(verifier, REWARD_DETAILS_FILE, _Details):
        for name, rewards in details.__pydantic_extra__.items():
            yield from _criteria(name, rewards)


def _criteria(group: str, rewards: _Reward | list[_Reward]) -> Iterator[VerifierTest]:
    for reward in rewards if isinstance(rewards, list) else [rewards]:
        for each in reward.criteria:
            status = "error" if each.error else "passed" if each.value >= 1 else "failed"
            detail = _lines(each.description, each.reasoning, each.error)
            yield VerifierTest(f"{group} / {each.name}", status, f"{each.value:g}", detail)
        for component in reward.components:
            yield from _criteria(f"{group} / {component.name}", component.detail)


def _lines(*parts: str | None) -> str:
    return "\n".join(filter(None, parts))
