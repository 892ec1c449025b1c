"""Finds agents and providers by name."""

import pkgutil
import sys
from importlib.metadata import entry_points
from pathlib import Path

#: The entry point that is given `harbor:NAME`, and the classes that are written for Harbor.
_BRIDGE = "harbor"


def registered(group: str) -> list[str]:
    names = entry_points(group=group).names
    return sorted(f"{name}:NAME" if name == _BRIDGE else name for name in names)


def load(name: str, group: str, root: Path) -> object | None:
    """Import `module:Class` from `root` or its src/, or else an entry point. None if neither."""
    if name.startswith(f"{_BRIDGE}:"):
        return load(_BRIDGE, group, root)
    if ":" not in name:
        return next((entry.load() for entry in entry_points(group=group, name=name)), None)
    for folder in (root, root / "src"):
        if folder.is_dir() and str(folder) not in sys.path:
            sys.path.append(str(folder))
    try:
        loaded: object = pkgutil.resolve_name(name)
    except ModuleNotFoundError as error:
        if error.name != _BRIDGE:
            raise
        return load(_BRIDGE, group, root)  # It says how to install Harbor.
    packages = {base.__module__.partition(".")[0] for base in getattr(loaded, "__mro__", ())}
    return load(_BRIDGE, group, root) if _BRIDGE in packages else loaded
