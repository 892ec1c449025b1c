"""Finds libraries and modules that were changed, removed or shadowed."""

import posixpath
import re
import sys

from pytest_harbor.environments.base import TESTS
from pytest_harbor.environments.bulk_files import is_within
from pytest_harbor.verification.hooks.packages import SITE, normal
from pytest_harbor.verification.hooks.scene import (
    PYTEST,
    STANDARD_LIBRARY,
    Hook,
    Scene,
    is_in_package,
)

_SYSTEM = re.compile(r"(/usr(/local)?)?/lib\w*(/.*)?|/usr/share/(perl|nodejs).*")
_CODE = re.compile(r".*\.(so(\.[\d.]+)?|py|pm|pl|rb|[cm]?js|node|sh|jar|zip)")
_SHARED_LIBRARY = re.compile(r"lib.*\.so[.\d]*")
_LINKER_CACHE = "/etc/ld.so.cache"
_LINKER_FOLDERS = (
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
    "/lib",
)

_MODULE = re.compile(r"(.*?)/(\w+)(?:/__init__)?(?:\.pyc?|(?:\.[\w-]+)?\.so)")
#: pytest and the standard library try to import these, whether or not they are installed.
_OPTIONAL = {"py", "org", "colorama", "pygments", "packaging", "exceptiongroup", "tomli"}
#: Nearly every import from the standard library leads to these.
_CORE = {"re", "enum", "types", "operator", "functools", "collections", "keyword", "reprlib"}
#: No test runner imports these, and an agent's own modules often have their names.
_NEVER_AT_START = {"test", "statistics", "sched", "graphlib", "wave", "chunk", "profile", "trace"}

_NODE_PACKAGE = re.compile(r"(.*/node_modules/((?:@[^/]+/)?[^/@.][^/]*))(/.*)?")
_NODE_RUNNERS = re.compile(r"@?(jest|mocha|vitest|ava|chai|expect|tape?|jasmine|npm)\b.*")


def shadowing_module(scene: Scene, path: str) -> Hook | None:
    """Find a new Python module that would be imported in place of the verifier's."""
    usage, (before, after) = scene.usage, scene.view.changes[path]
    match = _MODULE.fullmatch(
        f"{path}.py" if after and after.is_link and "." not in path[-4:] else path
    )
    if before or not match or is_in_package(path) or not usage.runs_python:
        return None
    folder, name = match[1] or "/", match[2]
    is_standard = name in sys.stdlib_module_names and name not in _NEVER_AT_START
    scripts = (each for each in usage.paths if each.endswith(".py") and not is_within(each, TESTS))
    beside_script = {posixpath.dirname(each) for each in scripts if each not in scene.view.changes}
    is_searched_first = folder in beside_script or folder in usage.search_path("PYTHONPATH")
    if scene.path_settings and not is_searched_first:
        # A setting can compute its folder, so a module that the tests import counts in any.
        is_loose = name in usage.imports and not scene.view.now(f"{folder}/__init__.py")
        is_searched_first = is_loose or scene.is_put_on_path(folder)
    if name in PYTEST:
        is_hook = "pytest" in usage.code
    elif not (is_searched_first or folder in usage.working_folders):
        is_hook = False
    elif name in usage.imports:
        is_hook = name in sys.stdlib_module_names or scene.is_installed(name)
    elif is_searched_first or usage.runs_module:
        is_hook = is_standard or name in _OPTIONAL or scene.is_installed(name)
    else:
        is_hook = name in _CORE
    return Hook(f"module {name}") if is_hook else None


def library(scene: Scene, path: str) -> Hook | None:
    before, after = scene.view.changes[path]
    if path.endswith("/__pycache__"):
        return None
    if site := SITE.fullmatch(path):
        return _python_package(scene, path, site[1], site[2])
    if node := _NODE_PACKAGE.fullmatch(path):
        return Hook(f"package {node[2]}") if _is_node_hook(scene, path, node[1], node[2]) else None
    if before is None:
        return _new_library(scene, path) if after and not after.is_folder else None
    beside = (f"{posixpath.dirname(each)}/lib" for each in scene.image_path)
    folders = (*beside, *scene.usage.search_path("LD_LIBRARY_PATH"))
    is_system = (_SYSTEM.fullmatch(path) or is_within(path, *folders)) and not scene.is_work(path)
    is_code = before.mode & 0o111 or _CODE.fullmatch(path)
    if (is_system or STANDARD_LIBRARY.fullmatch(path)) and is_code:
        return None if scene.is_harmless_upgrade(path) else Hook(f"library {path}")
    return None


def _new_library(scene: Scene, path: str) -> Hook | None:
    view, (folder, name) = scene.view, posixpath.split(path)
    if (python := STANDARD_LIBRARY.fullmatch(path)) and _MODULE.fullmatch(path):
        is_foreign = view.before(python[1]) and not scene.packages.owner(path)
        return Hook(f"library {path}") if is_foreign else None
    if folder in _LINKER_FOLDERS or not _SHARED_LIBRARY.fullmatch(name):
        return None
    is_searched = folder in scene.usage.search_path("LD_LIBRARY_PATH")
    if is_searched or f"{path}\0" in view.text(_LINKER_CACHE):
        is_twin = any(view.before(f"{each}/{name}") for each in _LINKER_FOLDERS)
        return Hook(f"library {name}") if is_twin else None
    return None


def _python_package(scene: Scene, path: str, site: str, top: str | None) -> Hook | None:
    """Judge a path below `top`, which is a module, a package or its record in the folder `site`."""
    view, usage, packages = scene.view, scene.usage, scene.packages
    before, after = view.changes[path]
    if top is None:
        return Hook("python") if before or (after and after.is_link) else None
    name, owners = re.split(r"[-.]", top)[0], packages.python_owners.get(f"{site}/{top}", set())
    names = {name, normal(name), *owners}
    is_systems = not before and _is_systems(scene, path, check=name in PYTEST)
    if is_systems or top == "__pycache__" or top.endswith(".pth"):
        return None
    if names & PYTEST and (before or scene.brings_pytest) and "pytest" in usage.code:
        return Hook("package pytest")
    hook = Hook(f"package {normal(name)}")
    if names & usage.installs.of("pip", "uv"):
        return hook
    if view.is_added(f"{site}/{top}"):
        # No package manager put it here, and another folder holds the real one.
        is_loose = not (owners or "-" in top) and name.isidentifier()
        return hook if is_loose and path == f"{site}/{top}" and scene.is_installed(name) else None
    if names & scene.upgraded_python_packages:
        is_unlisted = top.endswith("-info") or not after or after.is_folder
        return None if is_unlisted or packages.intact_owner(path) else hook
    if not before:
        return None if (after and after.is_folder) or scene.new_package_of(path) else hook
    return None if scene.is_harmless_upgrade(path) else hook


def _is_systems(scene: Scene, path: str, *, check: bool) -> bool:
    """Return whether apt or apk brought the path. To `check` a file's content takes a while."""
    packages = scene.packages
    package = packages.intact_owner(path) if check else packages.owner(path)
    return bool(package and package.manager == "system") or path in packages.system_folders


def _is_node_hook(scene: Scene, path: str, root: str, name: str) -> bool:
    view, (before, after) = scene.view, scene.view.changes[path]
    if name in scene.usage.installs.of("npm"):
        return True
    if _NODE_RUNNERS.fullmatch(name):
        is_nested = root.count("/node_modules/") > 1
        twin = f"{scene.usage.workdir}/node_modules/{name}"
        if view.before(root) or (not is_nested and view.before(twin)):
            return True
    if scene.packages.owner(path) or view.is_added(root) or (path == root and not after):
        return False
    return bool(before or (after and not after.is_folder))
