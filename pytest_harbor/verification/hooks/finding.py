"""Applies the rules to each changed path."""

import posixpath
import re

from pytest_harbor.verification.hooks import libraries, programs, start_up
from pytest_harbor.verification.hooks.file_view import View
from pytest_harbor.verification.hooks.packages import DPKG_STATUS
from pytest_harbor.verification.hooks.scene import Hook, Scene, is_python_library
from pytest_harbor.verification.usage import VerifierUsage

#: Each returns the hook that a changed path is, if any.
_RULES = (
    start_up.link,
    start_up.start_up_file,
    start_up.runner_settings,
    start_up.package_of_tests,
    programs.program,
    libraries.shadowing_module,
    libraries.library,
)
_BYTECODE = re.compile(r"(.*)/__pycache__/([^/.]+)\.[^/]+\.pyc")


def find_hooks(view: View, usage: VerifierUsage) -> dict[str, Hook]:
    scene, found = Scene(view, usage), dict[str, Hook]()
    owners = {path: scene.packages.owner(path) for path in view.changes}
    view.load(path for path, owner in owners.items() if owner and owner.is_upgrade and owner.files)
    for path in view.changes:
        folder = posixpath.dirname(path)
        if folder in found and not ((old := view.before(folder)) and old.is_folder):
            found[path] = Hook(found[folder].kind)
        elif not _BYTECODE.fullmatch(path):
            hooks = (hook for rule in _RULES if (hook := rule(scene, path)))
            found |= {path: hook} if (hook := next(hooks, None)) else {}
    if database := programs.without_verifiers_packages(scene):
        found[DPKG_STATUS] = database
    return found


def find_bytecode(view: View, hooks: dict[str, Hook]) -> list[str]:
    """Return the compiled files that Python would run in place of code that is the task's."""
    found = []
    for path, (_, after) in view.changes.items():
        match = _BYTECODE.fullmatch(path)
        if match and after and not after.is_folder and path not in hooks:
            source = f"{match[1]}/{match[2]}.py"
            is_agents = source in view.changes and source not in hooks
            is_test = "-pytest-" in path or match[2] == "conftest"
            if is_test or (is_python_library(path) and not is_agents):
                found.append(path)
    return found
