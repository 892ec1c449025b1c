"""Finds the files that a Python agent consists of, for its fingerprint."""

import ast
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from pytest_harbor.tasks import files


@cache
def code_hashes(kind: type) -> list[str]:
    """Of the packages that define the class and its bases, ours apart, and their neighbours."""
    names = {each.__module__.partition(".")[0] for each in kind.__mro__}
    found: list[Path] = []
    for name in sorted(names - {"pytest_harbor"} - sys.stdlib_module_names):
        module = sys.modules[name]
        for place in map(Path, getattr(module, "__path__", None) or [inspect.getfile(module)]):
            own = list(files.walk(place)) if place.is_dir() else [place]
            is_installed = place.parent.name in ("site-packages", "dist-packages")
            found += own if is_installed else _with_neighbours(own, place.parent)
    return [files.file_hash(p) for p in found if p.is_file() and "__pycache__" not in p.parts]


def _with_neighbours(paths: list[Path], folder: Path) -> list[Path]:
    """`paths`, and the modules in `folder` that they import, directly or not."""
    found, seen = list(paths), set(paths)
    for path in found:  # It grows as it is read.
        for name in _imports(path):
            new = sorted({folder / f"{name}.py", *(folder / name).rglob("*.py")} - seen)
            found += new
            seen.update(new)
    return found


def _imports(path: Path) -> Iterator[str]:
    """The top-level names. From the source, since an import may come only during a run."""
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.walk(ast.parse(path.read_bytes())) if path.suffix == ".py" else ():
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]
