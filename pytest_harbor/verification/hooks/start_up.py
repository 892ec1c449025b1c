"""Finds links to the verifier's own files, and files that programs read as they start."""

import posixpath
import re
from collections.abc import Callable
from functools import partial

from pytest_harbor.environments.base import LOGS, TESTS, VERIFIER_LOGS
from pytest_harbor.environments.bulk_files import is_within
from pytest_harbor.verification.hooks import settings_files
from pytest_harbor.verification.hooks.scene import Hook, Scene, is_in_package

#: Each group is named after what reads its files.
_START_UP = re.compile(
    r"""(?P<shell> .*/\.(bashrc|bash_(profile|login|aliases)|profile|zshenv|zshrc|zprofile)
        | /etc/(profile|profile\.d/.+|bash\.bashrc|bashrc|environment))
    | (?P<linker> /etc/(ld\.so\.preload|ld-musl-\w+\.path|nsswitch\.conf)
        | .*/glibc-hwcaps/.+\.so.*)
    | (?P<python> .*/((site|user)customize|apport_python_hook)(\.pyc?|\.[^/]*so)?
        | .*/(python[\d.]*\._pth|pybuilddir\.txt|lib/python\d+\.zip))
    | (?P<pytest> .*/\.?pytest\.toml)
    | (?P<node> .*/((jest|vitest|ava|babel)\.(config|setup|workspace)\.\w+|\.mocharc\.\w+|\.babelrc
        |\.npmrc|etc/npmrc|\.yarnrc(\.yml)?|\.pnp\.c?js|\.pnpmfile\.cjs|bunfig\.toml
        |\.node_modules))
    | (?P<tool> .*/(\.rspec|\.jq|\.curlrc|\.wgetrc|\.sqliterc|\.psqlrc|\.Rprofile|\.Renviron
        |\.cargo/config(\.toml)?|\.config/(go/env|curlrc)|\.mvn/\w+\.config|\.gradle/init\..+))""",
    re.VERBOSE | re.DOTALL,
)
#: These steer what a verifier installs, and count only if it installs something.
_INSTALLER_FILES = re.compile(
    r""".*/(pip\.conf|uv\.toml|\.local/bin/env|\.cargo/env|\.cache/(uv|pip)|\.npm/_npx)(/.*)?
    | /etc/(apt/(apt\.conf|sources\.list|preferences).*|dpkg/dpkg\.cfg.*|wgetrc)""",
    re.VERBOSE | re.DOTALL,
)
_CERTIFICATES = "/etc/ssl/certs/ca-certificates.crt"
_PLAIN_DEVICES = ("/dev", "/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")
#: These lead on into /proc, but only to what the reader itself writes.
_STREAMS = ("/dev/stdout", "/dev/stderr")
_METADATA = re.compile(r"(?i).*/([^/-]*)[^/]*(\.dist-info|egg-info)")


def link(scene: Scene, path: str) -> Hook | None:
    view = scene.view
    if not ((after := view.changes[path].after) and after.is_link):
        return None
    if path == LOGS or path.endswith("/__pycache__") or _METADATA.fullmatch(path):
        return Hook(f"link {path}")
    # Following each of a package's links takes time, and one without these names stays harmless.
    if view.linked_names & {"tests", "verifier", "proc", "dev", "mtab"}:
        for place in view.route(path):
            if place in _STREAMS and place not in view.changes:
                break
            if (
                is_within(place, TESTS, VERIFIER_LOGS, "/proc", "/dev")
                and place not in _PLAIN_DEVICES
            ):
                return Hook(f"link {path}")
    return None


def start_up_file(scene: Scene, path: str) -> Hook | None:
    view, usage = scene.view, scene.usage
    folder, name = posixpath.split(path)
    after = view.changes[path].after
    if not (after and after.is_folder) and any(path in view.route(each) for each in usage.preloads):
        return Hook("shell")
    if usage.installs.packages and _INSTALLER_FILES.fullmatch(path):
        return Hook("installer")
    if usage.installs.packages and path == _CERTIFICATES and not view.is_added(path):
        return Hook("installer")
    if name == "pyvenv.cfg" and {folder, f"{folder}/bin"} & set(scene.image_path):
        return Hook("python")
    if folder.endswith("/.git/hooks") and "git" in usage.shell_words and view.before(folder):
        return Hook("git")
    match = _START_UP.fullmatch(path)
    if not match or (is_in_package(path) and match.lastgroup != "python"):
        return None
    # A new user gets the start-up files of /etc/skel, and a new package may bring a profile.
    if match.lastgroup == "shell" and view.is_added(path):
        skeleton = view.text_before(f"/etc/skel/{name}")
        if (skeleton and skeleton == view.text(path)) or scene.new_package_of(path):
            return None
    return Hook(str(match.lastgroup))


def package_of_tests(scene: Scene, path: str) -> Hook | None:
    """Find a new `__init__.py` that pytest runs because a test file is copied beside it."""
    view, (folder, name) = scene.view, posixpath.split(path)
    if name != "__init__.py" or not view.is_added(path) or "pytest" not in scene.usage.code:
        return None
    if not any(
        each == folder or (is_within(each, folder) and view.now(f"{each}/{name}"))
        for each in scene.usage.test_folders
    ):
        return None
    after = view.changes[path].after
    if not (after and after.is_plain) or (after.size and not view.text(path)):
        return Hook(f"module {path}")
    return Hook(f"module {path}", "") if settings_files.has_code(view.text(path)) else None


def runner_settings(scene: Scene, path: str) -> Hook | None:
    """Find a file that holds the agent's work and also something that steers a test runner."""
    view = scene.view
    folder, name = posixpath.split(path)
    plugin = _METADATA.fullmatch(folder if name == "entry_points.txt" else path)
    if plugin and "pytest11" in view.text(f"{plugin[0]}/entry_points.txt"):
        # A new package's record goes whole, so that a verifier that wants it can install it.
        is_hook = name == "entry_points.txt" or view.is_added(path)
        return Hook(f"plugin {plugin[1]}") if is_hook else None
    is_pth = name.endswith(".pth") and folder.endswith("-packages")
    clean = partial(_pth, scene, folder) if is_pth else _cleaner(scene, path)
    after = view.changes[path].after
    if clean is None or (is_pth and after is None):
        return None
    kind = (
        f"python {name.split('-')[0]}" if is_pth else "node" if name == "package.json" else "pytest"
    )
    text = view.text(path)
    if not (after and after.is_plain) or (after.size and not text):
        return Hook(kind)
    cleaned = clean(view.text_before(path), text)
    return None if cleaned == text else Hook(kind, cleaned)


def _cleaner(scene: Scene, path: str) -> Callable[[str, str], str | None] | None:
    match None if is_in_package(path) else posixpath.basename(path):
        case "conftest.py":
            return partial(settings_files.conftest, used=scene.usage.words)
        case "pyproject.toml":
            return settings_files.pyproject
        case "pytest.ini" | ".pytest.ini" | "tox.ini" | "setup.cfg":
            return settings_files.ini
        case "package.json":
            return settings_files.package_json
    return None


def _pth(scene: Scene, site: str, before: str, after: str) -> str:
    """Keep the lines that were there, and those that name a folder and not an archive."""
    view, lines = scene.view, []
    for line in after.removeprefix("\ufeff").splitlines():
        if line in before.splitlines():
            lines.append(line)
        elif line.startswith(("import ", "import\t")):
            lines += settings_files.editable_folders(line, lambda name: view.text(f"{site}/{name}"))
        else:
            place = view.now(view.resolve(posixpath.join(site, line.rstrip())))
            lines += [line] if not place or place.is_folder else []
    return after if lines == after.splitlines() else "".join(f"{line}\n" for line in lines)
