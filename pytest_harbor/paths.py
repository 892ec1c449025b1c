"""Decides whether a path or a link stays inside a folder."""

import os
from pathlib import Path, PurePath, PurePosixPath


def resolves_inside(path: Path, folder: Path) -> bool:
    """Whether `path` is in `folder` on this machine, once every link on the way is followed."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def link_stays_inside(link: PurePath, target: str) -> bool:
    """Whether a link, named from the top of a folder, stays in it wherever the folder is put."""
    # With ".." only at the start, no chain of such links can climb further than one of them.
    parts = PurePosixPath(target).parts
    climbs = parts.count("..")
    leading = ".." not in parts[climbs:]
    return bool(target) and not target.startswith("/") and leading and climbs < len(link.parts)
