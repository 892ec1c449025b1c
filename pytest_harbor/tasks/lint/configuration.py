"""Holds the rules about `task.toml` and the layout of the folder."""

import os
import re
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path, PurePosixPath

from pytest_harbor.tasks import files
from pytest_harbor.tasks.config import Artifact
from pytest_harbor.tasks.problems import Problem
from pytest_harbor.tasks.step import Step
from pytest_harbor.tasks.task import Task

_UPLOADED = re.compile(r"(steps/[^/]+/)?(tests|solution)(/.*)?|steps/[^/]+/workdir(/.*)?")


def check(task: Task) -> Iterator[Problem]:
    yield from _stray_ignore_files(task)
    for step in task.steps:
        yield from _isolation(task, step)
        yield from _artifacts(task, step)


def _warning(task: Task, key: str, rule: str, message: str) -> Problem:
    return Problem(task.config_file, message, rule, keys=tuple(key.split(".")), fatal=False)


def _stray_ignore_files(task: Task) -> Iterator[Problem]:
    for folder, _, names in os.walk(task.path):
        if files.IGNORE_FILE not in names:
            continue
        if not _UPLOADED.fullmatch(os.path.relpath(folder, task.path)):
            message = "it has no effect here; move it into tests/ or solution/, or remove it"
            yield Problem(
                Path(folder, files.IGNORE_FILE), message, "unused-harborignore", fatal=False
            )


def _isolation(task: Task, step: Step) -> Iterator[Problem]:
    if step.verifier.separate is None:
        message = (
            "the verifier runs in the container that the agent has changed;"
            ' set environment_mode = "separate" under [verifier] and list the artifacts'
        )
        yield _warning(task, "verifier.environment_mode", "shared-verifier", message)
    if (step.agent_user or "root").partition(":")[0] in ("root", "0"):
        message = "the agent may run as root; set user under [agent]"
        yield _warning(task, "agent.user", "root-agent", message)


def _artifacts(task: Task, step: Step) -> Iterator[Problem]:
    if step.verifier.separate and not (step.artifacts or step.collect or _uses_default(step)):
        message = (
            "the separate verifier gets only /logs/artifacts, which the instruction does not name;"
            " list the agent's work in `artifacts`, above the first table"
        )
        yield _warning(task, "verifier.environment_mode", "missing-artifacts", message)
    for first, second in combinations(step.artifacts, 2):
        if _overlap(_stored_at(first), _stored_at(second)):
            message = (
                f"{second.source} is not collected, since it overlaps {first.source};"
                " drop one, or give it a destination of its own"
            )
            yield _warning(task, "artifacts", "overlapping-artifacts", message)
    for artifact in step.artifacts if step.verifier.separate else ():
        if any(_overlap(artifact.source, logs) for logs in ("/logs/verifier", "/logs/agent")):
            message = (
                f"the artifact {artifact.source} would be restored over the logs in the verifier's"
                " container; have the agent write somewhere else"
            )
            yield _warning(task, "artifacts", "artifact-log-overlap", message)


def _uses_default(step: Step) -> bool:
    return "/logs/artifacts" in step.instruction


def _stored_at(artifact: Artifact) -> str:
    return artifact.destination or artifact.source.lstrip("/")


def _overlap(first: str, second: str) -> bool:
    one, other = PurePosixPath(first), PurePosixPath(second)
    return one.is_relative_to(other) or other.is_relative_to(one)
