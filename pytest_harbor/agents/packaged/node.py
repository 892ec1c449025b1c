"""Builds an npm package or a local one with npm, so that the user's registry settings apply."""

import json
import re
import shutil
import tarfile
import tempfile
from pathlib import Path
from typing import Any

from pytest_harbor import limits
from pytest_harbor.agents import npm
from pytest_harbor.agents.packaged import building
from pytest_harbor.agents.packaged.building import Layers, Resolved, cached, digest, layer
from pytest_harbor.agents.packaged.sources import Sources
from pytest_harbor.context import RunContext
from pytest_harbor.errors import ConfigError
from pytest_harbor.tasks import files

_VERSION = "24"
_MANIFEST, _LOCK = "package.json", "package-lock.json"
_LOCKS = ("npm-shrinkwrap.json", _LOCK, "yarn.lock")
_UNREADABLE_LOCKS = ("pnpm-lock.yaml", "bun.lock", "bun.lockb")
_NEEDS = ("dependencies", "optionalDependencies", "peerDependencies")
_DECIDE_THE_TREE = (*_NEEDS, "devDependencies", "peerDependenciesMeta", "overrides")
_PINNED = re.compile(r".+@\d+\.\d+\.\d+\S*")
_QUIET = ("--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier", "--loglevel=error")


class NpmPackage:
    """Builds what a variant's `npm` names."""

    def __init__(self, host: RunContext) -> None:
        self._host = host
        self._root = host.settings.root

    def resolve(self, wanted: str, runtime: str | None) -> Resolved:
        if not shutil.which("npm"):
            raise ConfigError("a variant's `npm` is built with npm; install it, or put it on PATH")
        folder = (self._root / wanted).resolve()
        if (folder / _MANIFEST).is_file():
            return self._resolve_project(folder, runtime)
        if wanted.startswith((".", "/", "-", "file:")):
            raise ConfigError(f"{wanted!r} is neither a folder with a {_MANIFEST} nor a package")

        def pin(target: Path) -> None:
            (target / _MANIFEST).write_text('{"name": "agent"}')
            self._npm(
                ["install", "--package-lock-only", "--save-exact", wanted], target, self._root
            )

        when = None if _PINNED.fullmatch(wanted) else self._host.job_id
        pins = cached(f"pins-{digest(wanted, when)}", pin)
        (name,) = _read(pins / _MANIFEST)["dependencies"]
        return Resolved(
            name=name,
            runtime=runtime or _VERSION,
            folder=self._root,
            dependencies=str(pins),
            own_code=[],
        )

    def _resolve_project(self, folder: Path, runtime: str | None) -> Resolved:
        manifest = _read(folder / _MANIFEST)
        lock = next((folder / name for name in _LOCKS if (folder / name).is_file()), None)
        _refuse_what_npm_would_get_wrong(folder, manifest, lock)
        tree = {"name": "agent"} | {
            key: manifest[key] for key in _DECIDE_THE_TREE if key in manifest
        }

        def pin(target: Path) -> None:
            (target / _MANIFEST).write_text(json.dumps(tree))
            if lock:
                shutil.copy(lock, target / (_LOCK if lock.suffix == ".json" else lock.name))
            is_npms = lock and lock.suffix == ".json"
            self._npm(
                ["ci", "--dry-run"] if is_npms else ["install", "--package-lock-only"],
                target,
                folder,
            )

        # `files` is how a package says that its compiled code, which git ignores, belongs to it.
        listed = [each.partition("*")[0].strip("/") for each in manifest.get("files", ())]
        sources = Sources(folder, {folder / each for each in listed} - {folder}, self._root)

        def pack(target: Path) -> None:
            self._host.announce(f"packing the agent in {folder}")
            with tempfile.TemporaryDirectory() as name:
                sources.copy_to(copy := Path(name))
                # Some versions of npm run `prepare` whatever they are told.
                inert = {"name": "agent", "version": "0.0.0", **manifest, "scripts": {}}
                (copy / _MANIFEST).write_text(json.dumps(inert))
                self._npm(["pack", f"--pack-destination={target}"], copy, folder)
            with tarfile.open(next(target.glob("*.tgz"))) as archive:
                archive.extractall(target, filter="data")
            for program in _programs(target / "package").values():
                if not (target / "package" / program).is_file():
                    raise ConfigError(
                        f"the package in {folder} lacks its program {program}. Build it first,"
                        " and if git ignores it, list its folder under `files`."
                    )

        stated = re.match(r"v?(\d+)", files.read_script(folder / ".nvmrc"))
        return Resolved(
            name=manifest.get("name", folder.name),
            folder=folder,
            runtime=runtime or (stated[1] if stated else _VERSION),
            dependencies=str(cached(f"pins-{digest(tree, lock and files.file_hash(lock))}", pin)),
            own_code=[cached(f"package-{sources.digest}", pack) / "package"],
        )

    def layers(self, resolved: Resolved) -> Layers:
        pins = Path(resolved.dependencies)

        def fill_runtime(build: str, folder: Path) -> None:
            spec = f"node-linux-{build}@{resolved.runtime}"
            (npm.unpack(spec, folder.parent, self._host) / "bin/node").rename(folder / "node")

        def fill_dependencies(build: str, folder: Path) -> None:
            self._host.announce(f"installing the dependencies of {resolved.name}")
            shutil.copytree(pins, folder, dirs_exist_ok=True)
            self._npm(
                ["ci", "--omit=dev", "--os=linux", f"--cpu={build}", "--libc=glibc"],
                folder,
                resolved.folder,
            )
            for name in (
                _LOCK,
                "yarn.lock",
                f"node_modules/.{_LOCK}",
            ):  # A URL can hold a password.
                (folder / name).unlink(missing_ok=True)
            for path, package in _read(pins / _LOCK)["packages"].items():
                if path and package.get("hasInstallScript") and (folder / path).exists():
                    self._host.announce(f"the install script of {path} is not run")

        def fill_own_code(build: str, folder: Path) -> None:
            node = f"{runtime.folder}/{build}/node"
            shared = f"{dependencies.folder}/{build}/node_modules"
            (folder / "node_modules").symlink_to(shared)
            building.write_launcher(folder / "interpreters/node", node)
            on_host = dependencies.on_host(build) / "node_modules" / resolved.name
            place = f"{shared}/{resolved.name}"
            if resolved.own_code:
                on_host = shutil.copytree(resolved.own_code[0], folder / "package")
                place = f"{own_code.folder}/{build}/package"
            for name, program in _programs(on_host).items():
                line = building.first_bytes(on_host / program).partition(b"\n")[0]
                is_other = line.startswith(b"\x7fELF") or (
                    line[:2] == b"#!" and b"node" not in line
                )
                command = [*([] if is_other else [node]), f"{place}/{program}"]
                building.write_launcher(folder / "bin" / Path(name).name, *command)

        runtime = layer(f"node-{resolved.runtime}", fill_runtime)
        dependencies = layer(f"npm-{digest(_read(pins / _LOCK))}", fill_dependencies)
        content = [files.tree_hash(folder) for folder in resolved.own_code]
        own_code = layer(f"agent-{digest(runtime.name, dependencies.name, content)}", fill_own_code)
        return Layers(runtime, dependencies, own_code)

    def _npm(self, arguments: list[str], folder: Path, project: Path) -> None:
        """Run npm in a folder of ours, with the project's settings, which must not stay there."""
        settings = folder / ".npmrc"
        settings.unlink(missing_ok=True)
        for candidate in (project / ".npmrc", self._root / ".npmrc"):
            if candidate.is_file() and not settings.exists():
                settings.symlink_to(candidate)
        try:
            building.run(f"npm {arguments[0]}", ["npm", *arguments, *_QUIET], folder)
        finally:
            settings.unlink(missing_ok=True)


def _refuse_what_npm_would_get_wrong(
    folder: Path, manifest: dict[str, Any], lock: Path | None
) -> None:
    versions = [each for key in _NEEDS for each in manifest.get(key, {}).values()]
    manifests = [each / _MANIFEST for each in (folder, *folder.parents)]
    in_workspace = not lock and any(
        each.is_file() and "workspaces" in _read(each) for each in manifests
    )
    is_linked = any(
        each.startswith(("file:", "link:", "workspace:", ".", "/")) for each in versions
    )
    if in_workspace or is_linked or "workspaces" in manifest:
        raise ConfigError(
            f"{folder / _MANIFEST} has a workspace or a local dependency, which cannot be built."
            " Bundle the agent into a folder of its own, and name that."
        )
    for name in () if lock else _UNREADABLE_LOCKS:
        if (folder / name).exists():
            raise ConfigError(
                f"npm cannot honour {folder / name}; run `npm install --package-lock-only` there"
            )


def _read(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(files.read_text(path, 64 * limits.MIB)))
    except (ValueError, TypeError) as error:
        raise ConfigError(f"{path} is not a JSON object: {error}") from None


def _programs(package: Path) -> dict[str, str]:
    manifest = _read(package / _MANIFEST)
    programs = manifest.get("bin", {})
    return {manifest["name"]: programs} if isinstance(programs, str) else dict(programs)
