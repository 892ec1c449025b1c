"""Finds agents and providers by name."""

import pkgutil
import sys
from importlib.metadata import entry_points
from pathlib import Path


def registered(group: str) -> list[str]:
    return sorted(entry_points(group=group).names)


def load(name: str, group: str, root: Path) -> object | None:
    """Import `module:Class` from `root`, or else an entry point. None if there is no such name."""
    if ":" not in name:
        return next((entry.load() for entry in entry_points(group=group, name=name)), None)
    if str(root) not in sys.path:
        sys.path.append(str(root))
    loaded: object = pkgutil.resolve_name(name)
    return loaded
