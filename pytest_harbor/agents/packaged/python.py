"""Builds a Python project or requirement with uv, so that the user's index settings apply."""

import os
import platform
import re
import shutil
import sys
import tempfile
import zipfile
from collections import defaultdict
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path
from urllib.parse import unquote

import tomli
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from pytest_harbor.agents.faults import AgentDownloadError
from pytest_harbor.agents.packaged import building
from pytest_harbor.agents.packaged.building import Layers, Resolved, cached, digest, layer
from pytest_harbor.agents.packaged.sources import Sources
from pytest_harbor.context import RunContext
from pytest_harbor.environments.cache import lock
from pytest_harbor.environments.tools import Tool
from pytest_harbor.errors import ConfigError
from pytest_harbor.tasks import files
from pytest_harbor.tasks.toml import read_toml

#: The first of these that a project allows is its default.
_VERSIONS = ("3.12", "3.13", "3.14", "3.11", "3.10")
_RATTLER = "py-rattler==0.30.2"
_CONDA_PLATFORMS = {"x64": "linux-64", "arm64": "linux-aarch64", "host": "host"}
_WHEEL_PLATFORMS = {"x64": "x86_64-manylinux_2_28", "arm64": "aarch64-manylinux_2_28"}
_HOST_BUILDS = {("linux", "x86_64"): "x64", ("linux", "aarch64"): "arm64"}
_OTHER_LOCKS = ("pylock.toml", "poetry.lock", "pdm.lock")
_PATH_AND_EXTRAS = re.compile(r"(.*?)(?:\[([\w,. -]+)\])?", re.DOTALL)
_LOCAL_LINE = re.compile(r"^(?:-e )?(?:(?:\S+ @ )?file://(\S+)|([./].*?))(?: ;.*| \\)?$", re.M)
_PIN = re.compile(r"^(\w[\w.-]*)(?:\[.*\])?==([\w.+!]+)", re.M)
#: With -m or -c, a folder in the task's working directory would hide a package of the same name.
_NOT_FROM_WORKDIR = 'case $1 in -[cm]*) set -- -I "$@";; esac\n'
_PLAIN = ("--no-header", "--no-annotate")


class PythonPackage:
    """Builds what a variant's `python` names."""

    def __init__(self, host: RunContext) -> None:
        self._root = host.settings.root
        self._announce = host.announce

    def resolve(self, wanted: str, runtime: str | None) -> Resolved:
        if runtime and not re.fullmatch(r"3\.\d+", runtime):
            raise ConfigError(
                f'`runtime` must be a version of Python such as "3.13", not {runtime}'
            )
        match = _PATH_AND_EXTRAS.fullmatch(wanted)
        assert match
        path = (self._root / match[1]).resolve()
        if any((path / name).is_file() for name in ("pyproject.toml", "setup.py")):
            extras = [f"--extra={extra.strip()}" for extra in (match[2] or "").split(",") if extra]
            return self._resolve_project(path, extras, runtime or _version_for(path))
        try:
            requirement = Requirement(wanted)
        except InvalidRequirement:
            raise ConfigError(
                f"{wanted!r} is neither a folder with a pyproject.toml, nor a requirement such as"
                " NAME==1.0 or NAME @ git+https://HOST/REPOSITORY"
            ) from None
        version = runtime or _VERSIONS[0]
        is_pinned = any(
            each.operator == "==" and "*" not in each.version for each in requirement.specifier
        )
        source = cached(f"requirement-{digest(wanted)}", lambda to: (to / "in").write_text(wanted))
        newest = [] if is_pinned else [f"--upgrade-package={requirement.name}"]
        pins = self._compile(source / "in", newest, self._root, version, try_offline=is_pinned)
        return self._resolved(requirement.name, version, pins, self._root, [])

    def _resolve_project(self, folder: Path, extras: list[str], version: str) -> Resolved:
        base = _folder_of_uv_lock(folder)
        if base:
            export = ["export", "--locked", "--no-default-groups", "--no-emit-project"]
            pins = self._uv("reading uv.lock", [*export, *_PLAIN, *extras], folder, version)
        else:
            locked = "\n".join(_locked_versions(folder))
            bounds = cached(f"locked-{digest(locked)}", lambda to: (to / "in").write_text(locked))
            has_table = _project_table(folder) or not (folder / "setup.py").is_file()
            source = folder / ("pyproject.toml" if has_table else "setup.py")
            options = [f"--constraints={bounds / 'in'}", *extras]
            pins = self._compile(source, options, folder, version, try_offline=True)
        wheel = self._wheel(folder, version)
        return self._resolved(wheel.name.partition("-")[0], version, pins, base or folder, [wheel])

    def _compile(
        self, source: Path, options: list[str], cwd: Path, version: str, *, try_offline: bool
    ) -> str:
        """Pin each dependency. uv keeps the pins of the last job wherever they still fit."""
        output = cached(f"pins-{digest(str(source), version)}", lambda _: None) / "pins.txt"
        command = [
            "pip",
            "compile",
            "--universal",
            "--generate-hashes",
            *_PLAIN,
            f"--output-file={output}",
            *options,
        ]
        with lock(output.with_suffix(".lock")):
            offline = try_offline and output.exists()
            self._uv("resolving dependencies", [*command, str(source)], cwd, version, offline)
            return output.read_text(encoding="utf-8")

    def _resolved(
        self, name: str, version: str, pins: str, base: Path, wheels: list[Path]
    ) -> Resolved:
        """Count dependencies that are local folders as own code, since they can be edited too."""
        for url_path, path in _LOCAL_LINE.findall(pins):
            wheels.append(self._wheel((base / (path or unquote(url_path))).resolve(), version))
        entries = re.split(r"(?<!\\)\n", pins)
        remote = "\n".join(entry for entry in entries if not _LOCAL_LINE.match(entry))
        return Resolved(
            name=name, runtime=version, folder=base, dependencies=remote, own_code=wheels
        )

    def _wheel(self, path: Path, version: str) -> Path:
        if path.suffix == ".whl":
            return path
        sources = Sources(path, root=self._root)

        def build(target: Path) -> None:
            self._announce(f"building the agent in {path}")
            with tempfile.TemporaryDirectory() as copy:
                sources.copy_to(Path(copy))
                command = ["build", "--wheel", "--no-sources", f"--out-dir={target}", copy]
                self._uv(f"building {path}", command, path, version, try_offline=True)

        return next(cached(f"wheel-{digest(sources.digest, version)}", build).glob("*.whl"))

    def layers(self, resolved: Resolved) -> Layers:
        version, runtime = resolved.runtime, self._runtime(resolved.runtime)

        def fill_dependencies(build: str, folder: Path) -> None:
            self._announce(f"installing the dependencies of {resolved.name}")
            pins = folder.with_name("pins.txt")  # Not in the layer: a URL can hold a password.
            pins.write_text(resolved.dependencies, encoding="utf-8")
            self._install([f"--requirements={pins}"], folder, build, resolved)

        def fill_own_code(build: str, folder: Path) -> None:
            """Make a virtual environment, which `sys.executable` finds with no variable set."""
            site, here = f"lib/python{version}/site-packages", f"{own_code.folder}/{build}"
            home, shared = f"{runtime.folder}/{build}/bin", f"{dependencies.folder}/{build}"
            (folder / site).mkdir(parents=True)
            if resolved.own_code:
                self._install([*map(str, resolved.own_code)], folder / site, build, resolved)
            (folder / site / "zz.pth").write_text(f"import site; site.addsitedir({shared!r})\n")
            (folder / "pyvenv.cfg").write_text(
                f"home = {home}\ninclude-system-site-packages = false\n"
            )
            (folder / "venv").mkdir()
            (folder / "venv/python").symlink_to(f"{home}/python{version}")
            # The image's PYTHONPATH, PYTHONHOME and user's packages are for the image's Python.
            python = [f"{here}/venv/python", "-Es"]
            for name in ("python", "python3"):
                building.write_launcher(
                    folder / "interpreters" / name, *python, first=_NOT_FROM_WORKDIR
                )
            places = {dependencies.on_host(build): shared, folder / site: f"{here}/{site}"}
            for on_host, place in places.items():
                for script in _scripts(resolved.name, on_host):
                    start = building.first_bytes(script)
                    runner = python if start.startswith(b"#!") and b"python" in start else []
                    program = f"{place}/bin/{script.name}"
                    building.write_launcher(folder / "bin" / script.name, *runner, program)

        dependencies = layer(f"pypi-{digest(version, resolved.dependencies)}", fill_dependencies)
        content = [_content_of(wheel) for wheel in resolved.own_code]
        own_code = layer(
            f"agent-{digest(dependencies.name, resolved.name, content)}", fill_own_code
        )
        return Layers(runtime, dependencies, own_code)

    def _runtime(self, version: str) -> Tool:
        def fill(build: str, folder: Path) -> None:
            self._announce(f"fetching Python {version}")
            script = Path(__file__).with_name("fetch_python.py.in")
            isolated = ["--no-project", "--isolated", f"--python={sys.executable}"]
            command = [
                _find_uv(),
                "run",
                "--quiet",
                *isolated,
                f"--with={_RATTLER}",
                "python",
                "-I",
            ]
            arguments = [version, _CONDA_PLATFORMS[build], str(folder), f"{tool.folder}/{build}"]
            building.run(f"fetching Python {version}", [*command, script, *arguments], self._root)
            for unused in ("conda-meta", "include", "share/doc", "share/man"):
                shutil.rmtree(folder / unused, ignore_errors=True)
            is_for_host = build == _host_build()
            python = folder / "bin/python" if is_for_host else self._python_on_host(version)
            _compile_bytecode(python, folder / f"lib/python{version}")

        tool = layer(f"python-{version}", fill)
        return tool

    def _python_on_host(self, version: str) -> Path:
        """Return a Python of the container's version, whose bytecode and builds will fit there."""
        return self._runtime(version).on_host(_host_build()) / "bin/python"

    def _install(self, what: list[str], folder: Path, build: str, resolved: Resolved) -> None:
        target = [f"--target={folder}", f"--python-platform={_WHEEL_PLATFORMS[build]}"]
        command = ["pip", "install", "--no-deps", "--link-mode=copy", *target, *what]
        self._uv("installing the agent's packages", command, resolved.folder, resolved.runtime)
        _compile_bytecode(self._python_on_host(resolved.runtime), folder)

    def _uv(
        self, action: str, arguments: list[str], cwd: Path, version: str, try_offline: bool = False
    ) -> str:
        command = [_find_uv(), *arguments, f"--python={self._python_on_host(version)}"]
        # The copy that is built has no .git to take a version from.
        env = {"SETUPTOOLS_SCM_PRETEND_VERSION": "0", "PDM_BUILD_SCM_VERSION": "0"}
        try:
            return building.run(action, command + ["--offline"] * try_offline, cwd, env)
        except AgentDownloadError:
            if not try_offline:
                raise
        return building.run(action, command, cwd, env)


def _find_uv() -> str:
    if found := shutil.which("uv") or shutil.which("uv", path=os.path.dirname(sys.executable)):
        return found
    raise ConfigError("a variant's `python` is built with uv; install it with `pip install uv`")


def _host_build() -> str:
    return _HOST_BUILDS.get((sys.platform, platform.machine()), "host")


def _compile_bytecode(python: Path, folder: Path) -> None:
    """Spare each start the compiling, whose result a read-only mount could not keep."""
    options = "quiet=2, force=True, workers=0, invalidation_mode=mode"
    compile_all = f"compileall.compile_dir(sys.argv[1], {options})"
    mode = "mode = py_compile.PycInvalidationMode.UNCHECKED_HASH"
    code = f"import compileall, py_compile, sys; {mode}; {compile_all}"
    building.run("compiling the agent's packages", [python, "-IB", "-c", code, folder], folder)


def _project_table(folder: Path) -> dict[str, object]:
    file = folder / "pyproject.toml"
    return dict(read_toml(file).get("project", {})) if file.is_file() else {}


def _version_for(folder: Path) -> str:
    if stated := re.search(r"^3\.\d+", files.read_script(folder / ".python-version"), re.M):
        return stated[0]
    allowed = SpecifierSet(str(_project_table(folder).get("requires-python", "")))
    locked = re.search(
        r'^requires-python = ">=(3\.\d+)"', files.read_script(folder / "uv.lock"), re.M
    )
    if locked and not allowed:  # To uv, such a lock is out of date for any other version.
        return locked[1]
    return next((each for each in _VERSIONS if f"{each}.99" in allowed), _VERSIONS[0])


def _folder_of_uv_lock(project: Path) -> Path | None:
    """Return the project's folder or its workspace's, if the uv.lock there covers the project."""
    for folder in (project, *project.parents):
        if (folder / "uv.lock").is_file():
            name = re.escape(project.relative_to(folder).as_posix())
            text = (folder / "uv.lock").read_text(encoding="utf-8")
            is_member = re.search(rf'^source = {{ (editable|virtual) = "{name}" }}', text, re.M)
            return folder if is_member or folder == project else None
    return None


def _locked_versions(folder: Path) -> Iterator[str]:
    """Yield constraints for the versions in another tool's lock file, or in requirements.txt."""
    pairs = _PIN.findall(files.read_script(folder / "requirements.txt"))
    if file := next((folder / name for name in _OTHER_LOCKS if (folder / name).is_file()), None):
        table = tomli.loads(file.read_text(encoding="utf-8-sig"))
        packages = table.get("package") or table.get("packages") or ()
        pairs = [(each["name"], each["version"]) for each in packages if "version" in each]
    versions = defaultdict(list)
    for name, version in pairs:  # There can be one for each Python or platform.
        versions[name].append(Version(version))
    for name, locked in versions.items():
        low, high = min(locked), max(locked)
        yield f"{name}=={low}" if low == high else f"{name}>={low.public},<={high.public}"


def _content_of(wheel: Path) -> list[str]:
    """Return the hashes of a wheel's files, which unlike its bytes do not depend on the hour."""
    with zipfile.ZipFile(wheel) as archive:
        record = next(name for name in archive.namelist() if name.endswith(".dist-info/RECORD"))
        # METADATA holds the README, and the dependencies have a layer of their own.
        lines = archive.read(record).decode().splitlines()
        return sorted(line for line in lines if ".dist-info/METADATA," not in line)


def _scripts(name: str, site: Path) -> Iterator[Path]:
    for distribution in distributions(name=name, path=[str(site)]):
        yield from (site / file for file in distribution.files or () if file.parts[0] == "bin")
