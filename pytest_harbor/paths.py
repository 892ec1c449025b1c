"""Decides whether a path or a link stays inside a folder, and copies folders of any depth."""

import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path, PurePath, PurePosixPath


def resolves_inside(path: Path, folder: Path) -> bool:
    """Tell whether `path` is in `folder` on this machine, with every link followed."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def link_stays_inside(link: PurePath, target: str) -> bool:
    """Tell whether a link, named from a folder's top, stays in it wherever that is put."""
    # With ".." only at the start, no chain of such links can climb further than one of them.
    parts = PurePosixPath(target).parts
    climbs = parts.count("..")
    leading = ".." not in parts[climbs:]
    return bool(target) and not target.startswith("/") and leading and climbs < len(link.parts)


def walk_tree(
    folder: Path, leave_out: Collection[str] = ()
) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield each entry below `folder` with its relative name, parents first. No link is followed.

    `leave_out` holds relative names. Unlike `os.walk` and `rglob`, this does not recurse.
    """
    pending = [""]
    while pending:
        parent = pending.pop()
        with os.scandir(os.path.join(folder, parent)) as listing:
            entries = sorted(listing, key=lambda entry: entry.name)
        for entry in entries:
            if (name := parent + entry.name) not in leave_out:
                if entry.is_dir(follow_symlinks=False):
                    pending.append(f"{name}/")
                yield name, entry


def copy_tree(source: Path, target: Path, leave_out: Collection[str] = ()) -> None:
    """Merge a folder into `target`, less links that lead out of it and anything that is no file."""
    target.mkdir(parents=True, exist_ok=True)
    for name, entry in walk_tree(source, leave_out):
        copy = os.path.join(target, name)
        is_folder = entry.is_dir(follow_symlinks=False)
        if os.path.islink(copy) or os.path.isfile(copy):
            os.unlink(copy)
        if is_folder:
            os.makedirs(copy, exist_ok=True)
            os.chmod(copy, entry.stat().st_mode & 0o777 | 0o700)
        elif entry.is_file(follow_symlinks=False):
            shutil.copy2(entry.path, copy)
        elif entry.is_symlink() and link_stays_inside(PurePath(name), link := os.readlink(entry)):
            os.symlink(link, copy)


def remove_tree(path: Path) -> None:
    """Remove a file, a link or a folder of any depth, if it exists."""
    if path.is_symlink() or not path.is_dir():
        path.unlink(missing_ok=True)
        return
    for _, entry in reversed(list(walk_tree(path))):
        (os.rmdir if entry.is_dir(follow_symlinks=False) else os.unlink)(entry.path)
    path.rmdir()
