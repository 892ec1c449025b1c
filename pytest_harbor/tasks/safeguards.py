"""Tells a harmless unknown key in `task.toml` from a slip that would drop a safeguard."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pytest_harbor.tasks.config import (
    CASES_SUFFIXES,
    PLUGIN_TABLE,
    TaskConfig,
    is_like_plugin_table,
)
from pytest_harbor.tasks.problems import INVALID_CONFIG, Keys, Problem
from pytest_harbor.tasks.step import Step
from pytest_harbor.tasks.toml import UnknownKey, unknown_keys

_NETWORK = (
    "a network setting, and ignoring it could leave the network open. Correct it, or move it to"
    " [environment]"
)
_MODE = (
    "environment_mode, and ignoring it would let the agent change the verifier's container."
    " Correct it, or move it to [verifier]"
)
_USER = "user, and ignoring it could mean root. Write `user` under [agent] or [verifier]"
_TIMEOUT = (
    "a timeout, which would not apply. Write timeout_sec under [agent] or [verifier], or"
    " build_timeout_sec under [environment]"
)
_SCORING = "a setting that decides the score. Correct it, or move it to its own table"
_PLUGIN = f"one of our settings, which are read only under [metadata.{PLUGIN_TABLE}]"
_ARTIFACTS = "artifacts, without which the verifier gets nothing. Put it above the first table"
_TABLE = "a table whose settings would all be lost. Correct its name"

#: For each kind of safeguard: its keys, whose near misses count too, and other words for them.
_SAFEGUARDS = {
    _NETWORK: (
        ("network_mode", "allowed_hosts", "allow_internet"),
        r"(no_|allow_|disable_|enable_)?(network(ing)?|internet)(_access|_policy|_enabled)?"
        r"|offline|allow_?list|allowed_domains",
    ),
    _MODE: (("environment_mode",), r"(env|verifier|verifier_env(ironment)?)_mode|separate"),
    _USER: (
        ("user", "username", "user_name"),
        r"((agent|verifier|default|run_as|container)_)?(users?|usr|uesr|usre|suer|uid|user_id)"
        r"|run_?as",
    ),
    _TIMEOUT: (
        ("timeout_sec", "build_timeout_sec", "timeout"),
        r"((max|agent|verifier|test|build)_)*(time_?out|time_limit)(_(s|secs?|seconds|ms|min\w*))?",
    ),
    _SCORING: (("min_reward", "multi_step_reward_strategy"), r"reward_strategy|minimum_reward"),
    _PLUGIN: (("score_range", "may_change", "cases"), r"(?!)"),
}
_TABLES = ("agent", "verifier", "environment", "steps", "healthcheck", "collect", "metadata")


def key_problems(config: TaskConfig, steps: tuple[Step, ...], file: Path) -> Iterator[Problem]:
    """Report each key that nothing reads. It is fatal if a safeguard may have been meant."""
    for key in unknown_keys(config):
        if meant := _meant(key, steps):
            message = f"{key} (It looks like {meant}.)"
            yield Problem(file, message, INVALID_CONFIG, keys=key.keys)
        else:
            message = str(key) if key.nearest else f"{key}; correct or remove it"
            yield Problem(file, message, "unknown-config-field", keys=key.keys, fatal=False)
    for keys, value in _free_entries(config):
        if _is_lost(keys, value, steps):
            meant = _safeguard(str(keys[-1])) or _ARTIFACTS
            message = f"{'.'.join(map(str, keys))} is in the wrong table (It looks like {meant}.)"
            yield Problem(file, message, INVALID_CONFIG, keys=keys)


def _meant(key: UnknownKey, steps: tuple[Step, ...]) -> str | None:
    name, table = _snake_case(str(key.keys[-1])), key.keys[:-1]
    inner = list(_names_in(key.value))
    if any(map(is_like_plugin_table, [name, *inner])):
        return _PLUGIN
    if meant := _safeguard(name):
        # The oracle is bound by the agent's settings, so these only repeat what is in force.
        repeats = table == ("solution",) and meant == _TIMEOUT and steps[0].agent_timeout_sec
        return None if repeats else meant
    if table[-1:] == ("verifier",) and re.search("isolat|sandbox|separate", name) and key.value:
        return None if all(step.verifier.separate for step in steps) else _MODE
    if str(key.value).lower() in ("separate", "no-network"):
        return _MODE if str(key.value).lower() == "separate" else _NETWORK
    if get_close_matches(name, ["artifacts"], cutoff=0.8):
        return _ARTIFACTS if any(step.verifier.separate for step in steps) else None
    is_like_a_table = get_close_matches(name, _TABLES, cutoff=0.75)
    meant_inside = list(filter(None, map(_safeguard, inner)))
    if inner and is_like_a_table and (meant_inside or not get_close_matches(name, ["metadata"])):
        return meant_inside[0] if meant_inside else _TABLE
    # Another tool's table may well have a user or a timeout of its own.
    return next((each for each in meant_inside if each in (_NETWORK, _MODE)), None)


def _safeguard(key: str) -> str | None:
    name = _snake_case(key)
    if name == "environment":  # It is a table's name, however close to environment_mode.
        return None
    for meant, (keys, other_words) in _SAFEGUARDS.items():
        if re.fullmatch(other_words, name) or get_close_matches(name, keys, cutoff=0.85):
            return meant
    return None


def _free_entries(config: TaskConfig) -> Iterator[tuple[Keys, Any]]:
    """Yield the entries of tables that take any key. A line added at the end may land in one."""
    yield from ((("metadata", key), value) for key, value in config.metadata.items())
    for table in ("environment", "verifier", "solution"):
        for key, value in getattr(config, table).env.items():
            yield (table, "env", key), value


def _is_lost(keys: Keys, value: Any, steps: tuple[Step, ...]) -> bool:
    """Tell whether a free entry asks for a safeguard that the task does not have."""
    networks = [each for step in steps for each in (step.agent_network, step.verifier.network)]
    is_open = all(network.mode == "public" for network in networks)
    is_separate = any(step.verifier.separate for step in steps)
    match keys[-1]:
        case "network_mode":
            return is_open and value in ("no-network", "allowlist")
        case "allow_internet":
            return is_open and value is False
        case "environment_mode":
            return value == "separate" and not is_separate
        case "artifacts":
            return is_separate and isinstance(value, list) and not steps[-1].artifacts
        case "cases":
            return keys[0] == "metadata" and str(value).lower().endswith(CASES_SUFFIXES)
        case "user":
            return keys[:2] == ("verifier", "env") and not steps[0].verifier.user
    return False


def _names_in(value: object) -> Iterator[str]:
    for table in value if isinstance(value, list) else [value]:
        for key, inner in table.items() if isinstance(table, dict) else ():
            yield key
            yield from _names_in(inner)


def _snake_case(key: str) -> str:
    return re.sub(r"[- ]|(?<=[a-z])(?=[A-Z])", "_", key.strip()).lower()
