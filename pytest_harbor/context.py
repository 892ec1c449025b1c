"""What a run gives its providers and agents: its settings, and the host's variables."""

import os
import re
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase

from pytest_harbor.errors import TaskError, TaskWarning
from pytest_harbor.masking import SECRETS
from pytest_harbor.settings import Settings

_TEMPLATE = re.compile(r"\$\{([^}:]+)(?::-(.*))?\}", re.DOTALL)
_INNER_TEMPLATE = re.compile(r"\$\{([^}:]+)(?::-([^}]*))?\}")


def required_names(table: Mapping[str, str], *, in_headers: bool = False) -> list[str]:
    """List the host variables that a table of variables, or of headers, names with no default."""
    if in_headers:
        templates = [each for value in table.values() for each in _INNER_TEMPLATE.finditer(value)]
    else:
        templates = [*filter(None, map(_TEMPLATE.fullmatch, table.values()))]
    return [template[1] for template in templates if template[2] is None]


def name_in(value: str) -> str | None:
    """Return the host variable that a value of a table names, if it is a template."""
    return match[1] if (match := _TEMPLATE.fullmatch(value)) else None


class HostVariables:
    """Hands out the variables that match `globs`, and notes each value as a secret."""

    secrets = SECRETS

    def __init__(self, globs: Iterable[str]) -> None:
        self._globs = tuple(globs)

    def get(self, name: str) -> str | None:
        """Return the variable's value, if it is set and passed."""
        if name not in os.environ or not self._passes(name):
            return None
        self.secrets.add(name, os.environ[name])
        return os.environ[name]

    def lack(self, name: str) -> str | None:
        """Say why a task that requires the variable would get no value, if it would not."""
        value, option = os.environ.get(name), f"--harbor-pass-env={name}"
        causes = ["is not set"] if value is None else [] if value.strip() else ["is empty"]
        if not self._passes(name):
            causes.append(f"must be allowed with {option}")
        return ", and ".join(causes) or None

    def expand(self, table: Mapping[str, str], source: object) -> dict[str, str]:
        """Fill in each value that is, as a whole, `${NAME}` or `${NAME:-default}`."""
        return {
            key: self._fill(match, source) if (match := _TEMPLATE.fullmatch(value)) else value
            for key, value in table.items()
        }

    def peek(self, value: str) -> str | None:
        """Return what the host would put in for `value`, or None if it has nothing."""
        match = _TEMPLATE.fullmatch(value)
        return self.get(match[1]) if match else None

    def expand_headers(self, headers: Mapping[str, str], source: object) -> dict[str, str]:
        """Fill in HTTP headers, in which a template may also stand inside a longer value."""
        return {
            name: _INNER_TEMPLATE.sub(lambda match: self._fill(match, source), value)
            for name, value in headers.items()
        }

    def passing_all(self) -> "HostVariables":
        """Return variables that pass every name, for what the user and not a task asks for."""
        return HostVariables(["*"])

    def _passes(self, name: str) -> bool:
        return any(fnmatchcase(name, glob) for glob in self._globs)

    def _fill(self, template: re.Match[str], source: object) -> str:
        name, default = template[1], template[2]
        if (value := self.get(name)) is not None:
            return value
        option = f"--harbor-pass-env={name}"
        if default is None:
            fix = "set it" if self._passes(name) else f"set it and allow it with {option}"
            raise TaskError(f"{source} needs the host variable {name}: {fix}")
        if name in os.environ:
            message = f"{source} uses its default for {name}; {option} would give it yours"
            warnings.warn(TaskWarning(message), stacklevel=1)
        return default


@dataclass(frozen=True)
class RunContext:
    """What providers and agents know of their run. They hold it as `self.host`."""

    settings: Settings
    variables: HostVariables
    job_id: str
    #: Shows a line to the user at once, from an xdist worker too.
    announce: Callable[[str], None]
