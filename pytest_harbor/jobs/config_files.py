"""Finds settings of ours in configuration files where pytest would not read them."""

import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any, NamedTuple

import tomli

from pytest_harbor.errors import ConfigError

#: The files that pytest may take its configuration from.
NAMES = (
    *("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"),
    *("pyproject.toml", "tox.ini", "setup.cfg"),
)
_PYTEST_TABLES = ("pytest", "tool:pytest", "tool.pytest", "tool.pytest.ini_options")
_PREFIX = "harbor_"
_OUR_NAME = re.compile(r"(pytest_)?harbou?r(_|$)")
_OUR_TABLE = re.compile(r"(tool_)?(pytest_(ini_options_)?)?harbou?r(_ini_options)?")
_INI_SECTION = re.compile(r"\s*\[([^]]*)]")
#: An indented line that has a dash first or a colon is a part of a value, such as a marker.
_INI_KEY = re.compile(r"([\w.-]+|\s+\w[\w.-]*(?=\s*=))\s*[=:]")


class Entry(NamedTuple):
    """One key of a configuration file. An indented key of an INI file keeps its indentation."""

    table: str
    key: str
    value: str

    @property
    def is_for_pytest(self) -> bool:
        return self.table in _PYTEST_TABLES

    @property
    def place(self) -> str:
        return f"under [{self.table}]" if self.table else "outside any table"

    @property
    def has_our_prefix(self) -> bool:
        return bool(_OUR_NAME.match(_normal(self.key)))

    @property
    def is_like_addopts(self) -> bool:
        return bool(get_close_matches(_normal(self.key), ["addopts"], cutoff=0.8))

    def meant_as(self, settings: Collection[str]) -> str | None:
        """Return the one of `settings`, such as `harbor_gates`, that this is or resembles."""
        if self.key.isupper() and not self.is_for_pytest:
            return None  # It is an environment variable.
        key = _normal(self.key)
        if self.is_like_addopts:
            flags = map(_normal, re.findall(r"--harbor-[\w-]+|\bharbor_\w+(?==)", self.value))
            return next((flag for flag in flags if flag in settings), None)
        if _OUR_TABLE.fullmatch(_normal(self.table)):
            key = key if self.has_our_prefix else _PREFIX + key
        elif self.is_for_pytest and key in ("gate", "gates"):
            key = _PREFIX + key
        # The prefix is compared by itself, or it would make any two of our names look alike.
        parts = re.fullmatch(r"(?:pytest_)?(harbou?r|[a-z]+(?=_))_?(.+)", key)
        if not parts or not get_close_matches(parts[1], ["harbor"], cutoff=0.8):
            return None
        names = [name.removeprefix(_PREFIX) for name in settings]
        return next((_PREFIX + name for name in get_close_matches(parts[2], names, 1, 0.75)), None)


@dataclass(frozen=True)
class Keys:
    """The configuration keys against which a run's own configuration is checked."""

    ours: Collection[str]
    #: Harbor is also a container registry, so only these are looked for in other tools' tables.
    decisive: Collection[str]
    #: These are the keys of all plugins, some of which may start like ours.
    declared: Collection[str]

    def check_overrides(self, keys: Iterable[str]) -> None:
        for key in keys:
            self._check_spelling("-o", Entry("pytest", key, ""))

    def check_file(self, file: Path, read: Collection[str]) -> None:
        """Refuse a key of ours that is misspelt, or is not among those that pytest has `read`."""
        for entry in entries(file):
            if entry.is_for_pytest and entry.key in read:
                self._check_spelling(str(file), entry)
            elif meant := self._misplaced(entry):
                raise ConfigError(
                    f"{file}: pytest does not read {entry.key.strip()} {entry.place}."
                    f" Write {meant}, not indented, under [{_pytest_table(file)}]"
                )

    def _check_spelling(self, source: str, entry: Entry) -> None:
        meant = entry.meant_as(self.ours)
        if meant and entry.is_like_addopts:
            meant = "addopts"
        if (meant or entry.has_our_prefix) and entry.key not in self.declared:
            hint = f"Did you mean {meant}?" if meant else "--harbor-x-y is harbor_x_y."
            raise ConfigError(
                f"{source}: there is no setting {entry.key}. {hint} `pytest --help` lists them."
            )

    def _misplaced(self, entry: Entry) -> str | None:
        if entry.table == "tool.pytest-harbor" and not entry.has_our_prefix:
            return None  # The agent registry reads this table, and refuses what else it holds.
        is_near = re.search("pytest|harbou?r|^$", entry.table)
        return entry.meant_as(self.ours if is_near else self.decisive)


def check_unused(file: Path, settings: Collection[str], in_use: Path | None) -> None:
    """Refuse `file` if it states one of `settings` and is not the file that pytest uses."""
    if in_use and file.samefile(in_use):
        return
    for entry in entries(file):
        if entry.value and (meant := entry.meant_as(settings)):
            raise ConfigError(
                f"{file} sets {meant}, which this run would lose, since pytest reads"
                f" {in_use or 'no configuration file'}. Keep pytest's settings in one file, or"
                " choose one with -c FILE"
            )


def entries(file: Path) -> list[Entry]:
    """Return every key of `file`, in any table, or none if the file cannot be read."""
    try:
        text = file.read_text(encoding="utf-8-sig", errors="replace")
        return list(_in_toml(tomli.loads(text)) if file.suffix == ".toml" else _in_ini(text))
    except (OSError, tomli.TOMLDecodeError):
        return []


def files_near(folder: Path) -> Iterator[Path]:
    """Yield the configuration files in `folder` and above it, up to the top of its repository."""
    for each in (folder, *folder.parents):
        yield from (each / name for name in NAMES if (each / name).is_file())
        if (each / ".git").exists():
            return


def _pytest_table(file: Path) -> str:
    if file.suffix == ".toml" and not file.name.endswith("pytest.toml"):
        return "tool.pytest.ini_options"
    return "tool:pytest" if file.suffix == ".cfg" else "pytest"


def _normal(key: str) -> str:
    return re.sub(r"[\W_]+", "_", key.lower()).strip("_")


def _in_toml(table: dict[str, Any], name: str = "") -> Iterator[Entry]:
    for key, value in table.items():
        members = value if isinstance(value, list) else [value]
        tables = [each for each in members if isinstance(each, dict)]
        for each in tables:
            yield from _in_toml(each, f"{name}.{key}" if name else key)
        if not tables or name == "tool.pytest.ini_options":
            yield Entry(name, key, str(value) if members else "")


def _in_ini(text: str) -> Iterator[Entry]:
    """Scan by lines, since a parser would fold a key that is indented into the value above it."""
    section = ""
    lines = [line for line in text.splitlines() if not line.lstrip().startswith(("#", ";"))]
    for number, line in enumerate(lines):
        if not line[:1].isspace() and (header := _INI_SECTION.match(line)):
            section = header[1]
        elif key := _INI_KEY.match(line):
            value = "\n".join([line[key.end() :], *lines[number + 1 :]])
            yield Entry(section, key[1], re.split(r"\n(?=\S)", value, maxsplit=1)[0].strip())
