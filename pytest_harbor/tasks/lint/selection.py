"""Selects rules by `[metadata.harbor.lint]` of the nearest `dataset.toml`, then of the task."""

from difflib import get_close_matches
from functools import lru_cache
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from pytest_harbor import limits
from pytest_harbor.errors import TaskError
from pytest_harbor.tasks.config import Table
from pytest_harbor.tasks.problems import INVALID_CONFIG, Problem
from pytest_harbor.tasks.task import Task
from pytest_harbor.tasks.toml import read_toml, validate

DEFAULT_RULES = frozenset(
    {
        "agent-image-test-leak",
        "artifact-log-overlap",
        "compose-additional-capabilities",
        "compose-external-bind-mount",
        "compose-host-access",
        "compose-privileged",
        "compose-symlink-bind-mount",
        "compose-writable-bind-mount",
        "damaged-script",
        "errexit-skips-reward",
        "invalid-task-config",
        "invalid-task-files",
        "mcp-unknown-service",
        "missing-artifacts",
        "missing-reward",
        "missing-skill-file",
        "overlapping-artifacts",
        "shared-verifier",
        "unknown-config-field",
        "unpinned-python-dependency",
        "unused-harborignore",
        "verifier-install-without-network",
        "verifier-network-download",
        "verifier-runtime-install",
    }
)
RULES = DEFAULT_RULES | {"root-agent", "unpinned-image"}

_TABLE = ("metadata", "harbor", "lint")
_MANIFEST_BYTES = 64 * limits.MIB


class _Choice(Table):
    model_config = ConfigDict(extra="forbid")

    select: list[str] | None = None
    extend_select: list[str] = Field([], alias="extend-select")
    ignore: list[str] = Field([])


def selected_rules(task: Task) -> frozenset[str]:
    rules = DEFAULT_RULES
    manifests = (folder / "dataset.toml" for folder in task.path.parents)
    if manifest := next(filter(Path.is_file, manifests), None):
        rules = _applied(rules, _metadata(manifest, manifest.stat().st_mtime_ns), manifest)
    return _applied(rules, task.config.metadata, task.config_file)


@lru_cache(maxsize=8)
def _metadata(manifest: Path, _version: int) -> Any:
    """Read a manifest once. It lists every task, so once for each would take quadratic time."""
    return read_toml(manifest, _MANIFEST_BYTES).get("metadata")


def _applied(rules: frozenset[str], table: Any, file: Path) -> frozenset[str]:
    for key in _TABLE[1:]:
        table = table.get(key) if isinstance(table, dict) else None
    if table is None:
        return rules
    choice = validate(_Choice, table, file, _TABLE)
    chosen = {*(rules if choice.select is None else choice.select), *choice.extend_select}
    for name in sorted({*chosen - {"ALL"}, *choice.ignore} - RULES):
        nearest = get_close_matches(name, RULES, n=1, cutoff=0)[0]
        message = f"there is no lint rule {name!r}; did you mean {nearest}?"
        raise TaskError(Problem(file, message, INVALID_CONFIG, keys=_TABLE))
    return (RULES if "ALL" in chosen else frozenset(chosen)) - set(choice.ignore)
