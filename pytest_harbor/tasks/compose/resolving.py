"""Resolves a compose file without `docker compose`, as far as `Access` reads the result.

This is for lint, which needs no engine. A value that only the host's variables settle is left out.
"""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from pytest_harbor import limits
from pytest_harbor.tasks.compose.model import Model, nested
from pytest_harbor.tasks.files import read_text
from pytest_harbor.tasks.problems import file_error
from pytest_harbor.tasks.yaml_nodes import documents_of

_VARIABLE = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)(?:(:?[-?+])((?:[^{}]|\{[^{}]*\})*))?\})")
_ASSIGNMENT = re.compile(r"""(?m)^\s*(?:export\s+)?(\w+)\s*=[ \t]*["']?([^"'\n#]*)""")
#: A name of any variable but those that a provider gives every compose file.
_HOST_VARIABLE = re.compile(
    r"(?!(CONTEXT_DIR|TEST_DIR|CPUS|MEMORY|(MAIN|PREBUILT)_IMAGE_NAME"
    r"|(HOST|ENV)_(AGENT_LOGS|VERIFIER_LOGS|ARTIFACTS)_PATH)$)[A-Za-z_]\w*"
)
_NO_FOLDER = re.compile(r"[\w-]+://|service:|git@")
_SECTIONS = ("services", "volumes", "networks", "secrets", "configs")


def resolve(file: Path, variables: Mapping[str, str]) -> Model:
    """Return the model of `file`. `Inputs` must have judged the files that it names."""
    try:
        model = _project(file, file.parent, variables)
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, RecursionError) as error:
        raise file_error(file, f"is not a valid compose file: {error}") from None
    # A service with profiles starts only when one is asked for, and none ever is.
    services = {name: each for name, each in model["services"].items() if not each.get("profiles")}
    return model | {"services": services}


def unsettled_names(file: Path) -> set[str]:
    """Return the variables that `file` itself names with no default, and that `.env` lacks."""
    pending = documents_of(read_text(file, limits.TASK_TOML_BYTES), file)
    names, seen = set(), set()
    while pending:
        if id(node := pending.pop()) in seen:
            continue
        seen.add(id(node))
        if isinstance(node, yaml.ScalarNode):
            for _, bare, braced, operator, _ in _VARIABLE.findall(node.value):
                names |= {bare or braced} if operator in ("", "?", ":?") else set()
        else:
            is_mapping = isinstance(node, yaml.MappingNode)
            pending += (value for _, value in node.value) if is_mapping else node.value
    return set(filter(_HOST_VARIABLE.fullmatch, names)) - _dot_env(file.parent).keys()


def _dot_env(folder: Path) -> dict[str, str]:
    file = folder / ".env"
    text = read_text(file, limits.TASK_TOML_BYTES) if file.is_file() else ""
    return {name: value.strip() for name, value in _ASSIGNMENT.findall(text)}


def _project(file: Path, folder: Path, variables: Mapping[str, str]) -> Model:
    variables = _dot_env(folder) | dict(variables)
    written = _load(file, variables)
    model: Model = {section: {} for section in _SECTIONS}
    for entry in filter(None, written.get("include") or ()):
        table = entry if isinstance(entry, dict) else {"path": entry}
        for path in table["path"] if isinstance(table["path"], list) else [table["path"]]:
            base = folder / (table.get("project_directory") or os.path.dirname(path))
            model = _merged(model, _project(folder / path, base, variables))
    for section in _SECTIONS:
        for name, entry in nested(written, section).items():
            if section == "services":
                entry = _service(written, name, folder, variables)
            elif entry and entry.get("file"):
                entry = entry | {"file": _absolute(entry["file"], folder)}
            model[section][name] = _merged(model[section].get(name), entry or {})
    return model


def _service(written: Model, name: str, folder: Path, variables: Mapping[str, str]) -> Model:
    service = dict(written["services"][name] or {})
    mounts = (_mount(each, folder) for each in service.get("volumes") or () if each)
    service["volumes"] = [each for each in mounts if each["type"] != "bind" or each.get("source")]
    if build := service.get("build"):
        service["build"] = _build(build if isinstance(build, dict) else {"context": build}, folder)
    if not (base := service.pop("extends", None)):
        return service
    base = base if isinstance(base, dict) else {"service": base}
    if base.get("file"):
        file = folder / base["file"]
        written, folder = _load(file, variables), file.parent
    return dict(_merged(_service(written, base["service"], folder, variables), service))


def _mount(mount: Model | str, folder: Path) -> Model:
    if isinstance(mount, str):
        source, *rest = mount.split(":")
        kind = "bind" if rest and source.startswith((".", "/", "~")) else "volume"
        read_only = len(rest) > 1 and "ro" in rest[-1].split(",")
        mount = {"type": kind, "source": source, "read_only": read_only}
    if mount["type"] == "bind" and mount.get("source"):
        return mount | {"source": _absolute(mount["source"], folder)}
    return mount


def _build(build: Model, folder: Path) -> Model:
    others = build.get("additional_contexts") or {}
    pairs = others.items() if isinstance(others, dict) else (each.split("=", 1) for each in others)
    return {key: value for key, value in build.items() if value is not None} | {
        "context": _absolute(build.get("context") or ".", folder),
        "additional_contexts": {name: _absolute(path, folder) for name, path in pairs if path},
    }


def _absolute(path: str, folder: Path) -> str:
    return path if _NO_FOLDER.match(path) else os.path.normpath(folder / os.path.expanduser(path))


def _merged(base: Any, over: Any) -> Any:
    if isinstance(base, dict) and isinstance(over, dict):
        return base | {key: _merged(base.get(key), value) for key, value in over.items()}
    return base + over if isinstance(base, list) and isinstance(over, list) else over


def _load(file: Path, variables: Mapping[str, str]) -> Model:
    class Loader(yaml.SafeLoader):
        """Fills in variables as it reads, and knows the two tags of compose."""

    def text(loader: Loader, node: yaml.ScalarNode) -> str | bool | None:
        try:
            value = _interpolated(node.value, variables)
        except KeyError:
            return None
        return False if value.lower() == "false" else value

    def override(loader: Loader, node: yaml.Node) -> Any:
        if isinstance(node, yaml.MappingNode):
            return loader.construct_mapping(node, deep=True)
        if isinstance(node, yaml.SequenceNode):
            return loader.construct_sequence(node, deep=True)
        return text(loader, yaml.ScalarNode("", node.value))

    Loader.add_constructor("tag:yaml.org,2002:str", text)
    Loader.add_constructor("!override", override)
    Loader.add_constructor("!reset", lambda loader, node: None)
    model: Model = {}
    for document in yaml.load_all(read_text(file, limits.TASK_TOML_BYTES), Loader):
        model = _merged(model, document or {})
    return model


def _interpolated(text: str, variables: Mapping[str, str]) -> str:
    """Fill in `$NAME` and its longer forms. Raise KeyError for a value that is not known."""

    def value_of(match: re.Match[str]) -> str:
        dollar, bare, braced, operator, word = match.groups("")
        name = bare or braced
        is_set = bool(variables.get(name)) if operator.startswith(":") else name in variables
        if operator.endswith("+"):
            return _interpolated(word, variables) if is_set else ""
        if operator.endswith("-") and not is_set:
            return _interpolated(word, variables)
        return dollar or variables[name]

    return _VARIABLE.sub(value_of, text)
