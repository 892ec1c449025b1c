"""Takes out of a file only what would steer a test runner, and keeps the rest of the agent's work.

Each function gets the file's text before and after the agent, and returns the text for the clean
copy. None stands for the file as it was.
"""

import ast
import configparser
import json
import posixpath
import re
from collections.abc import Callable, Container
from typing import Any

import tomli

#: These settings of pytest can neither load code nor choose which tests count.
_HARMLESS = re.compile(r"pythonpath|markers|asyncio_\w+")
_TOML_SECTION = re.compile(r"(?ms)^[ \t]*\[tool\.pytest[\].].*?(?=^[ \t]*\[[\w\[]|\Z)")
_INI_SECTION = re.compile(r"(?ms)^\[(?:tool:)?pytest\].*?(?=^\[|\Z)")
_RUNNER_KEYS = ("jest", "mocha", "ava", "vitest", "babel")
_TEST_SCRIPTS = re.compile(r"(pre|post)?test(:.*)?")
_EDITABLE_FINDER = re.compile(r"import (__editable___\w+_finder); \1\.install\(\)")


def pyproject(before: str, after: str) -> str | None:
    def settings(text: str) -> dict[str, Any]:
        table = dict(tomli.loads(text).get("tool", {}).get("pytest", {}))
        return {**table.pop("ini_options", {}), **table}

    try:
        wanted = _allowed(settings(before), settings(after))
        if wanted == settings(after):
            return after
        lines = [f"{json.dumps(key)} = {json.dumps(value)}\n" for key, value in wanted.items()]
        section = "\n[tool.pytest.ini_options]\n" + "".join(lines) if wanted else ""
        cleaned = _TOML_SECTION.sub("", after) + section
        return cleaned if settings(cleaned) == wanted else None
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None


def ini(before: str, after: str) -> str | None:
    def settings(text: str) -> dict[str, str]:
        parser = configparser.ConfigParser(interpolation=None, default_section="\0")
        parser.read_string(text.removeprefix("\ufeff"))
        sections = (each for each in parser.sections() if each.endswith("pytest"))
        return {key: value for each in sections for key, value in parser[each].items()}

    try:
        wanted = _allowed(settings(before), settings(after))
        if wanted == settings(after):
            return after
        title = re.search(r"(?m)^\[(tool:)?pytest\]", before + "\n" + after)
        lines = [f"{key} = " + value.replace("\n", "\n    ") for key, value in wanted.items()]
        cleaned = "\n".join([_INI_SECTION.sub("", after), title[0] if title else "", *lines, ""])
        return cleaned if settings(cleaned) == wanted else None
    except configparser.Error:
        return None


def _allowed(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    return before | {key: value for key, value in after.items() if _HARMLESS.fullmatch(key)}


def package_json(before: str, after: str) -> str | None:
    """In a project that the agent made, its test script is part of its work."""
    if not before:
        return after
    try:
        old, new = json.loads(before), json.loads(after)
        cleaned = {key: value for key, value in new.items() if key not in _RUNNER_KEYS}
        cleaned |= {key: old[key] for key in _RUNNER_KEYS if key in old}
        if tests := {k: v for k, v in old.get("scripts", {}).items() if _TEST_SCRIPTS.fullmatch(k)}:
            others = new.get("scripts", {}).items()
            cleaned["scripts"] = {k: v for k, v in others if not _TEST_SCRIPTS.fullmatch(k)} | tests
    except (ValueError, TypeError, AttributeError, RecursionError):
        return None
    return after if cleaned == new else json.dumps(cleaned, indent=2)


def editable_folders(line: str, text_of: Callable[[str], str]) -> list[str]:
    """Return the folders that stand in for the code with which `pip install -e` starts Python."""
    finder = _EDITABLE_FINDER.fullmatch(line.strip())
    mapping = finder and re.search(r"(?m)^MAPPING\b.*", text_of(f"{finder[1]}.py"))
    places = re.findall(r": '(/[^']+)'", mapping[0]) if mapping else []
    return sorted(set(map(posixpath.dirname, places)))


def conftest(before: str, after: str, used: Container[str]) -> str | None:
    """Keep the fixtures of the agent's own tests, which run only when a test asks for them.

    `used` holds the words of the verifier, whose fixtures the agent must not override.
    """
    try:
        known = {ast.dump(each) for each in ast.parse(before).body}
        added = [each for each in ast.parse(after).body if ast.dump(each) not in known]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    taken = set(re.findall(r"\w+", before)) | {"pytest", "sys", "os", "Path", "str"}
    imports = [each for each in added if isinstance(each, ast.Import | ast.ImportFrom)]
    late = [each for each in imports if not _is_plain_import(each) and "*" not in ast.unparse(each)]
    kept: list[ast.stmt] = []
    for statement in added:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef):
            is_asked_for = statement.decorator_list and statement.name in used
            if statement.name not in taken and not is_asked_for and _is_inert(statement):
                statement.body[:0] = late  # Importing the agent's code runs it.
                kept.append(statement)
        elif _is_plain_import(statement) or _only_sets_paths(statement, taken):
            kept.append(statement)
    if not before and len(kept) == len(added):
        return after
    return "\n".join([before, *map(ast.unparse, kept), ""])


def has_code(source: str) -> bool:
    """Return whether a module holds more than comments and a docstring."""
    try:
        module = ast.parse(source.encode(errors="surrogateescape"))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return True
    return len(module.body) > (ast.get_docstring(module) is not None)


def _is_plain_import(statement: ast.stmt) -> bool:
    modules = r"(pytest|sys|os|os\.path|json|re|shutil|subprocess|tempfile|pathlib|time)"
    pattern = rf"import {modules}(, {modules})*|from pathlib import Path"
    return bool(re.fullmatch(pattern, ast.unparse(statement)))


def _is_inert(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """Return whether defining the function runs nothing, and pytest never calls it unasked."""
    outside = [function.args, *filter(None, [function.returns])]
    marks = r"pytest\.fixture(\((scope='\w+')?\))?"
    return (
        not function.name.startswith(("pytest_", "_pytest", "__", "setup", "teardown"))
        and function.name not in ("tmp_path", "tmp_path_factory", "monkeypatch", "pytestconfig")
        and not any(
            isinstance(node, ast.Call | ast.NamedExpr)
            for each in outside
            for node in ast.walk(each)
        )
        and all(re.fullmatch(marks, ast.unparse(each)) for each in function.decorator_list)
    )


def _only_sets_paths(statement: ast.stmt, taken: Container[str]) -> bool:
    """Return whether the statement is a docstring, a constant, or an addition to `sys.path`."""
    calls = r"str|(pathlib\.)?Path|sys\.path\.(insert|append)|os\.path\.(dirname|abspath|join)"
    calls += r"|(pathlib\.)?Path\(__file__\)(\.parent)*\.(resolve|absolute)"
    if isinstance(statement, ast.Assign):
        names = [ast.unparse(target) for target in statement.targets]
        if not all(re.fullmatch(r"[A-Z][A-Z_]+", name) and name not in taken for name in names):
            return False
    elif not isinstance(statement, ast.Expr):
        return False
    plain = (ast.Constant, ast.Name, ast.Attribute, ast.Call, ast.BinOp, ast.Subscript)
    return all(
        isinstance(node, plain)
        and (not isinstance(node, ast.Call) or re.fullmatch(calls, ast.unparse(node.func)))
        for node in ast.walk(statement.value)
        if isinstance(node, ast.expr)
    )
