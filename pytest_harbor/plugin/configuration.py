"""Reads the options into `Settings`, and checks them."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pytest

from pytest_harbor.errors import ConfigError
from pytest_harbor.plugin.options import OPTIONS, Option, configured
from pytest_harbor.settings import Settings

#: The lowest value of each number that has one.
_LOWEST = {
    "trials": 1,
    "limit": 1,
    "retries": 0,
    "budget": 0,
    "cpus": 0,
    "memory": 0,
    "timeout_multiplier": 0.001,
}
_NOT_FOR_AN_AUDIT = ("agents", "gates", "fail_under", "baseline", "reuse", "regrade", "budget")
#: The options that `--harbor-no-gates` lifts.
_GATING = ("gates", "fail_under", "baseline")


@contextmanager
def usage_errors() -> Iterator[None]:
    """Report a `ConfigError` as pytest's usage error, with exit code 4 and no traceback."""
    try:
        yield
    except ConfigError as error:
        raise pytest.UsageError(str(error)) from None


def read_settings(config: pytest.Config) -> Settings:
    given = {o.field: value for o in OPTIONS if (value := _value(config, o)) is not None}
    if "config" in given:
        from pytest_harbor.plugin.job_settings import overlay

        overlay(config, given)
    given.setdefault("jobs_dir", config.invocation_params.dir / "jobs")
    _drop_for_other_modes(config, given)
    if given.get("no_gates"):
        _drop_configured_gates(config, given)
    if "fail_under" in given:
        given["gates"] = (*given.get("gates", ()), f"mean>={given.pop('fail_under'):.15g}")
    if "baseline" in given:
        given["baseline"] = str(given["baseline"])
    given["env_options"] = dict(map(_key_and_value, given.get("env_options", ())))
    if "shard" in given:
        given["shard"] = _shard(given["shard"])
    if "score_range" in given:
        given["score_range"] = _score_range(given["score_range"])
    settings = Settings(root=config.rootpath, **given)
    _check(settings)
    return settings


def _drop_for_other_modes(config: pytest.Config, given: dict[str, Any]) -> None:
    """The configuration file cannot switch to a mode, and its agents are not meant for an audit."""
    for mode in ("regrade", "audit", "lint"):
        if not config.getoption(f"harbor_{mode}"):
            given.pop(mode, None)
    for option in OPTIONS:
        if given.get("audit") and option.field in _NOT_FOR_AN_AUDIT:
            if config.getoption(f"harbor_{option.field}") is not None:
                raise ConfigError(f"--harbor-audit has its own agents: drop {option.flag}")
            given.pop(option.field, None)


def _drop_configured_gates(config: pytest.Config, given: dict[str, Any]) -> None:
    if not config.getoption("harbor_no_gates"):
        raise ConfigError(
            f"{config.inipath or '-o'}: harbor_no_gates would switch the gates off for good."
            " Remove it, and give --harbor-no-gates to the runs that need it"
        )
    for field in _GATING:
        if config.getoption(f"harbor_{field}") is None:
            given.pop(field, None)


def _check(settings: Settings) -> None:
    if settings.shard and settings.gates:
        raise ConfigError(
            "a gate cannot judge one shard. Run the shards without it (--harbor-no-gates lifts"
            " a configured one), then `pytest-harbor report JOB... --gate EXPR`."
        )
    name = settings.job_name
    if name and (name != Path(name).name or name == ".."):
        raise ConfigError(f"--harbor-job-name={name} must be a plain name; see --harbor-jobs-dir")
    if settings.regrade and settings.reuse:
        raise ConfigError("--harbor-regrade runs no agent, so --harbor-reuse cannot go with it")


def _value(config: pytest.Config, option: Option) -> Any:
    """From the command line, else the configuration file. Paths start where they were written."""
    source, base = option.flag, config.invocation_params.dir
    value = config.getoption(f"harbor_{option.field}")
    if value == "":
        raise ConfigError(f"{source} is empty; it takes {option.metavar}, {option.help}")
    if value is None and (stated := _from_file(config, option)):
        name, value = stated
        source, base = f"{config.inipath or '-o'}: {name}", config.rootpath
    if value is None:
        return None
    if option.kind == "list":
        if not all(isinstance(each, str) for each in value):
            raise ConfigError(f"{source} takes a list of strings, not {value!r}")
        return tuple(dict.fromkeys(value))
    if option.kind == "path" and not value.startswith("agent:"):
        return (base / os.path.expanduser(value)).resolve()
    return _number(option, value, source) if option.kind in ("int", "float") else value


def _from_file(config: pytest.Config, option: Option) -> tuple[str, Any] | None:
    """The ini name that is set, and its value. `-o` under either name beats the file."""
    overrides = dict(each.partition("=")[::2] for each in config.getoption("override_ini") or ())
    names = [name for name in option.ini_names if name in overrides] or option.ini_names
    values = {name: configured(config, name) for name in names if overrides.get(name) != ""}
    stated = [(name, value) for name, value in values.items() if value not in (None, "", [])]
    if len(stated) > 1:
        raise ConfigError(f"{config.inipath or '-o'}: keep only one of {' and '.join(names)}")
    return stated[0] if stated else None


def _number(option: Option, value: str | float, source: str) -> float:
    lowest = _LOWEST.get(option.field)
    with suppress(ValueError, TypeError):
        number = int(value) if option.kind == "int" else float(value)
        if math.isfinite(number) and (lowest is None or number >= lowest):
            return number
    wanted = "a whole number" if option.kind == "int" else "a number"
    wanted += "" if lowest is None else f" from {lowest:g}"
    raise ConfigError(f"{source} takes {option.metavar}, {wanted}, not {value!r}")


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise ConfigError(f"--harbor-shard takes I/N with I from 1 to N, as in 1/4, not {text!r}")
    return int(match[1]), int(match[2])


def _score_range(text: str) -> tuple[float, float]:
    with suppress(ValueError):
        low, high = map(float, text.split(".."))
        if math.isfinite(high - low) and low < high and "..." not in text:
            return low, high
    raise ConfigError(
        f"--harbor-score-range takes LOW..HIGH with LOW below HIGH, as in 0..100, not {text!r}"
    )


def _key_and_value(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (key and equals):
        raise ConfigError(f"--harbor-env-option takes KEY=VALUE, not {text!r}")
    return key, value
