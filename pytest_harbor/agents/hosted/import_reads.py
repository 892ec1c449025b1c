"""Refuses variants whose variables would not reach code that reads them while it is imported.

A module is imported once for the process, so what it has read stays, whichever variant runs.
"""

import ast
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from pathlib import Path
from types import FrameType, ModuleType

from pytest_harbor.errors import ConfigError

_MAPPING_CODE = ("os", "collections.abc", "_collections_abc", "pytest_harbor.agents.hosted.scope")
_SDKS = ("openai.", "anthropic.", "google.genai.")
#: These look through all variables, and keep none of a variant's.
_LOOKS_AT_ALL = ("urllib.request", "subprocess")


@dataclass(frozen=True)
class _Read:
    module: ModuleType
    #: This is None if the module got the host's value, or found none.
    variant_value: str | None


#: The keys are the module's name and the variable's.
_READS: dict[tuple[str, str], _Read] = {}
#: These packages were first imported while their reads were noted.
_WATCHED: set[str] = set()


def note(variable: str, env: Mapping[str, str]) -> None:
    """Record that the caller reads a variable, if an import is under way."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__") in _MAPPING_CODE:
        frame = frame.f_back
    if frame and frame.f_globals.get("__name__") in _LOOKS_AT_ALL:
        return
    while frame and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    name = frame.f_globals.get("__name__", "") if frame else ""
    if name in sys.modules and name != "__main__":
        _READS[name, variable] = _Read(sys.modules[name], env.get(variable))


def is_by_a_client() -> bool:
    """Tell whether the caller reads a variable for the constructor of a vendor's client."""
    frame: FrameType | None = sys._getframe(1)
    while frame and frame.f_globals.get("__name__") in _MAPPING_CODE:
        frame = frame.f_back
    while frame and frame.f_globals.get("__name__", "").startswith(_SDKS):
        if frame.f_code.co_name == "__init__":
            return True
        frame = frame.f_back
    return False


def before_import(package: str, env: Mapping[str, str]) -> None:
    """Look in the source for what a package read, if it was imported with nobody watching."""
    if package not in sys.modules:
        _WATCHED.add(package)
    for name, module in [*sys.modules.items()] if env and package not in _WATCHED else ():
        if name.partition(".")[0] == package:
            with suppress(AttributeError, OSError, SyntaxError, TypeError, ValueError):
                tree = ast.parse(Path(str(module.__file__)).read_bytes())
                for variable in env.keys() & _strings_outside_functions(tree):
                    noted = _READS.get((name, variable))
                    if not (noted and noted.module is module):
                        _READS[name, variable] = _Read(module, None)


def check(agent: str, env: Mapping[str, str]) -> None:
    """Raise if a module holds another value of a variable than this agent should see."""
    for (name, variable), read in [*_READS.items()]:
        if read.variant_value == env.get(variable) or sys.modules.get(name) is not read.module:
            continue
        of_host = Context().run(os.environ.get, variable)
        held = of_host if read.variant_value is None else read.variant_value
        if held != env.get(variable, of_host):
            raise ConfigError(
                f"the module {name} read {variable} when it was imported, so {agent} cannot have"
                " its own value of it. Read the variable in `run`; or run one variant at a time,"
                " and import its module in no conftest.py or test."
            )


def _strings_outside_functions(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    for field, children in ast.iter_fields(node):
        if field != "body" or not isinstance(
            node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
        ):
            for child in children if isinstance(children, list) else [children]:
                if isinstance(child, ast.AST):
                    yield from _strings_outside_functions(child)
