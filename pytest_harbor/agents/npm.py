"""Fetches agents' programs with npm itself, so that the user's registry settings apply."""

import json
import os
import re
import shlex
import shutil
import subprocess
import tarfile
from pathlib import Path
from typing import IO

from pytest_harbor.agents.faults import AgentDownloadError
from pytest_harbor.context import RunContext
from pytest_harbor.environments import cache
from pytest_harbor.environments.tools import cache_folder
from pytest_harbor.errors import ConfigError
from pytest_harbor.results.model import write_atomically
from pytest_harbor.text import tail

_IMAGE = "node:lts-slim"
_TIMEOUT_SEC = 1800
_QUIET = "--no-update-notifier --loglevel=error"
_VERSION_OR_TAG = re.compile(r"\w[\w.+-]*")


def resolve(package: str, wanted: str, tool: str, host: RunContext) -> str:
    """Return the exact version. The first process to ask decides for the whole job."""
    if not _VERSION_OR_TAG.fullmatch(wanted):
        raise ConfigError(f"{wanted!r} is neither a version of {package} nor a tag such as latest")
    if (cache_folder() / f"{tool}-{wanted}").exists():  # Pinned and seen before: no need to ask.
        return wanted
    answer = cache_folder() / f"job-{host.job_id}" / f"{tool}-{wanted}"
    with cache.lock(Path(f"{answer}.lock")), cache.writing():
        if not answer.exists():
            write_atomically(answer, _look_up(f"{package}@{wanted}", host))
    return answer.read_text().strip()


def unpack(spec: str, folder: Path, host: RunContext) -> Path:
    """Download a package, which npm checks against its hash. None of its scripts is run."""
    pack = f'npm pack {_QUIET} --ignore-scripts --pack-destination "$to" {shlex.quote(spec)}'
    script = f'to=$(mktemp -d); trap \'rm -r "$to"\' EXIT; {pack} >/dev/null && cat "$to"/*.tgz'
    host.announce(f"fetching {spec}")
    with open(folder / "package.tgz", "w+b") as archive:
        _run(script, spec, host, archive)
        archive.seek(0)
        with tarfile.open(fileobj=archive) as package:
            package.extractall(folder, filter="data")
    return folder / "package"


def _look_up(spec: str, host: RunContext) -> str:
    script = f"npm view {_QUIET} --json --fetch-retries=0 {shlex.quote(spec)} version"
    try:
        found = json.loads(_run(script, spec, host, subprocess.PIPE) or "null")
    except AgentDownloadError as error:
        raise ConfigError(
            f"{error}\nCheck npm's registry, or give a variant a `version` that exists."
        ) from None
    if not (isinstance(found, str) and _VERSION_OR_TAG.fullmatch(found)):
        raise ConfigError(f"{spec} does not name exactly one version; correct the `version`")
    return found


def _run(script: str, spec: str, host: RunContext, output: IO[bytes] | int) -> bytes:
    command, settings = ["/bin/sh", "-c", script], b""
    if not shutil.which("npm"):
        if not shutil.which("docker"):
            raise AgentDownloadError(f"{spec} needs `npm` or `docker` on PATH; install either")
        names = [name for name in os.environ if name.upper().startswith("NPM_CONFIG_")]
        inside = ["sh", "-c", f"cat > ~/.npmrc; {script}"]
        command = ["docker", "run", "--rm", "-i", *(f"--env={n}" for n in names), _IMAGE, *inside]
        files = (folder / ".npmrc" for folder in (Path.home(), host.settings.root))
        settings = b"\n".join(file.read_bytes() for file in files if file.is_file())
    try:
        done = subprocess.run(
            command,
            input=settings,
            stdout=output,
            stderr=subprocess.PIPE,
            cwd=host.settings.root,
            timeout=_TIMEOUT_SEC,
        )
    except subprocess.TimeoutExpired:
        raise AgentDownloadError(f"npm did not get {spec} in {_TIMEOUT_SEC} s") from None
    if done.returncode:
        raise AgentDownloadError(f"npm could not get {spec}:\n{tail(done.stderr, lines=8)}")
    return done.stdout
