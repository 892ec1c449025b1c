"""Reads the options into `Settings`, and checks them."""

import math
import os
import re
from pathlib import Path
from typing import Any

import pytest

from pytest_harbor.errors import ConfigError
from pytest_harbor.plugin.options import OPTIONS, Option
from pytest_harbor.settings import Settings

#: The lowest value of each number that has one.
_LOWEST = {
    "trials": 1,
    "limit": 1,
    "retries": 0,
    "budget": 0,
    "cpus": 0,
    "memory": 0,
    "timeout_multiplier": 1e-6,
}
_NOT_FOR_AN_AUDIT = ("agents", "gates", "fail_under", "baseline", "reuse", "regrade", "budget")


def read_settings(config: pytest.Config) -> Settings:
    given = {o.field: value for o in OPTIONS if (value := _value(config, o)) is not None}
    if "config" in given:
        from pytest_harbor.plugin.job_settings import overlay

        overlay(config, given)
    given.setdefault("jobs_dir", config.invocation_params.dir / "jobs")
    for mode in ("regrade", "audit", "lint"):  # The configuration file cannot switch to these.
        if not config.getoption(f"harbor_{mode}"):
            given.pop(mode, None)
    if "fail_under" in given:
        given["gates"] = (*given.get("gates", ()), f"mean>={given.pop('fail_under'):.15g}")
    if given.get("audit"):
        for option in OPTIONS:  # In the configuration file, these are meant for other runs.
            if option.field in _NOT_FOR_AN_AUDIT:
                if config.getoption(f"harbor_{option.field}") is not None:
                    raise ConfigError(f"--harbor-audit has its own agents: drop {option.flag}")
                given.pop(option.field, None)
    if "baseline" in given:
        given["baseline"] = str(given["baseline"])
    given["env_options"] = dict(map(_key_and_value, given.get("env_options", ())))
    if "shard" in given:
        given["shard"] = _shard(given["shard"])
        if given.get("gates"):
            raise ConfigError(
                "a gate cannot judge one shard. Run the shards without it (-o harbor_gates= lifts"
                " a configured one), then `pytest-harbor report JOB... --gate EXPR`."
            )
    name = given.get("job_name", "job")
    if name != Path(name).name or name == "..":
        raise ConfigError(f"--harbor-job-name={name} must be a plain name; see --harbor-jobs-dir")
    if "regrade" in given and "reuse" in given:
        raise ConfigError("--harbor-regrade runs no agent, so --harbor-reuse cannot go with it")
    return Settings(root=config.rootpath, **given)


def _value(config: pytest.Config, option: Option) -> Any:
    """From the command line, else the configuration file. Paths start where they were written."""
    source, base = option.flag, config.invocation_params.dir
    try:
        value = config.getoption(f"harbor_{option.field}")
        if value == "":
            raise ValueError("it is empty")
        for name in option.ini_names if value is None else ():
            if (stated := config.getini(name)) not in (None, "", []):
                source, base, value = name, config.rootpath, stated
        return None if value is None else _convert(option, value, base)
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{source} takes {option.metavar}, {option.help}: {error}") from None


def _convert(option: Option, value: Any, base: Path) -> Any:
    if option.kind == "list":
        return tuple(dict.fromkeys(value))
    if option.kind == "path" and not value.startswith("agent:"):
        return (base / os.path.expanduser(value)).resolve()
    if option.kind not in ("int", "float"):
        return value
    number = int(value) if option.kind == "int" else float(value)
    if not math.isfinite(number) or number < _LOWEST.get(option.field, -math.inf):
        raise ValueError(f"{value} is out of range")
    return number


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ConfigError(f"--harbor-shard takes I/N with I from 1 to N, as in 1/4, not {text!r}")
    return int(match[1]), int(match[2])


def _key_and_value(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ConfigError(f"--harbor-env-option takes KEY=VALUE, not {text!r}")
    return key, value
