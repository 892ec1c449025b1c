"""Finds programs that were replaced, removed or shadowed."""

import posixpath
import re

from pytest_harbor.environments.bulk_files import File, is_within
from pytest_harbor.verification.hooks.packages import DPKG_STATUS, stanzas
from pytest_harbor.verification.hooks.scene import PYTEST, Hook, Scene

_SCRIPTS = (".py", ".sh", ".js", ".rb", ".pl")
_NPM_PROGRAMS = "/node_modules/.bin"


def program(scene: Scene, path: str) -> Hook | None:
    before, after = scene.view.changes[path]
    if before and before.is_folder:
        is_project = after and after.is_folder and is_within(scene.usage.workdir, path)
        is_hook = not is_project and any(is_within(each, path) for each in scene.image_path)
    elif before and before.is_link and any(is_within(each, path) for each in scene.named_path):
        is_hook = True
    elif before:
        is_hook = _was_used(scene, path, before)
    else:
        is_hook = bool(after and not after.is_folder and _would_be_used(scene, path))
    return Hook(f"program {posixpath.basename(path)}") if is_hook else None


def without_verifiers_packages(scene: Scene) -> Hook | None:
    """Let apt install anew what the verifier asks for, and not trust the agent's copy of it."""
    wanted = scene.usage.installs.of("system")
    if not (wanted and DPKG_STATUS in scene.view.changes):
        return None
    unwanted = wanted - dict(stanzas(scene.view.text_before(DPKG_STATUS), "Package: ")).keys()
    now = list(stanzas(scene.view.text(DPKG_STATUS), "Package: "))
    kept = [f"{stanza}\n\n" for name, stanza in now if name not in unwanted]
    return Hook("installer", "".join(kept)) if len(kept) < len(now) else None


def _was_used(scene: Scene, path: str, before: File) -> bool:
    """Return whether a file of the image, now changed or gone, is a program of the verifier's."""
    folder, name = posixpath.split(path)
    is_asked_for = scene.usage.asks_for(name)
    if folder in scene.image_path or folder.endswith(_NPM_PROGRAMS):
        is_tool = not scene.is_work(path) or re.search(r"env/|node_modules/", path)
        return bool(is_tool or not is_asked_for) and not scene.is_harmless_upgrade(path)
    if folder == "/etc/alternatives":
        return scene.runs(name) or not scene.new_package_of(path)
    is_named = path in scene.usage.paths or (folder.endswith("/bin") and scene.runs(name))
    is_script = before.mode & 0o111 or name.endswith(_SCRIPTS)
    return bool(is_named and is_script) and not (scene.is_work(path) or is_asked_for)


def _would_be_used(scene: Scene, path: str) -> bool:
    """Return whether a new file would run in place of a program that the verifier expects."""
    usage, (folder, name) = scene.usage, posixpath.split(path)
    if folder not in scene.path and not folder.endswith(_NPM_PROGRAMS):
        return any(is_within(each, path) for each in scene.path)  # A link stands for the folder.
    if _is_alias(scene, path):
        return False
    later = scene.path[scene.path.index(folder) + 1 :] if folder in scene.path else scene.path
    if any(scene.view.before(f"{each}/{name}") for each in later):
        return True
    if package := scene.new_package_of(path):
        if package.manager == "python":
            is_runner = package.name in PYTEST and scene.brings_pytest
            return is_runner or package.name in usage.installs.of("pip", "uv")
        return package.name in usage.installs.of(package.manager)
    is_own = usage.asks_for(name) or folder not in scene.path
    return usage.installs.provides(name) or (scene.runs(name) and not is_own)


def _is_alias(scene: Scene, path: str) -> bool:
    """Return whether the path links to a true program of its own name, as python to python3."""
    view = scene.view
    target = view.resolve(path)
    stem = posixpath.basename(path).rstrip("0123456789.")
    if target == path or not re.fullmatch(rf"{re.escape(stem)}[\d.]*", posixpath.basename(target)):
        return False
    if target not in view.changes:
        return view.now(target) is not None
    package = scene.new_package_of(target)
    return bool(package and package.manager == "system")
