"""Resolves a task's compose file, once in each process, with only the variables it may see."""

import os
import re
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path

from pytest_harbor.context import HostVariables
from pytest_harbor.environments.base import AGENT_LOGS, ARTIFACTS, TESTS, VERIFIER_LOGS
from pytest_harbor.environments.docker.compose.builds import MAIN_IMAGE, Builds
from pytest_harbor.environments.engine.client import Engine
from pytest_harbor.environments.entrypoint import KEEP_ALIVE
from pytest_harbor.environments.spec import EnvironmentSpec
from pytest_harbor.errors import CannotRunError, TaskError
from pytest_harbor.tasks.compose.access import STEERS_DOCKER, Access, binds
from pytest_harbor.tasks.compose.inputs import Inputs
from pytest_harbor.tasks.compose.model import Model, literal, nested, parse
from pytest_harbor.tasks.config import MAIN_SERVICE
from pytest_harbor.text import tail

_RESOLVE_TIMEOUT_SEC = 60
# Older tasks mount the host's log folders. Logs are copied out instead, so those mounts go.
_NO_MOUNT = "/pytest-harbor/no-mount"
_LOG_FOLDERS = {"AGENT_LOGS": AGENT_LOGS, "VERIFIER_LOGS": VERIFIER_LOGS, "ARTIFACTS": ARTIFACTS}
_BEFORE_HOME = re.compile(r"^.*?/(?=~(/|$))")
_WITH_DEFAULT = re.compile(r"(?<!\$)\$\{(\w+):?-")
_MISSING = re.compile(r'The \\?"(\w+)\\?" variable is not set|required variable (\w+) is missing')


@dataclass(frozen=True)
class Project:
    #: Trials share this, and change only a copy.
    model: Model
    variables: dict[str, str]
    builds: Builds
    host: HostVariables

    def secret(self, name: str, file: object) -> str:
        """Return the variable that a secret or a config names."""
        known = self.variables.get(name)
        return _required(self.host, name, file) if known is None else known


class Projects:
    def __init__(self, engine: Engine, host: HostVariables, allow_host_access: bool) -> None:
        self._engine = engine
        self._host = host
        self._allow_host_access = allow_host_access
        self._lock = threading.Lock()
        self._resolved: dict[str, Project] = {}

    def get(self, spec: EnvironmentSpec) -> Project:
        """Return the project of `spec`, provided that it may run."""
        access = Access(spec.task, spec.folder, spec.table, spec.policies, self._allow_host_access)
        key = repr((spec.folder, spec.table, spec.env))
        with self._lock:
            if key not in self._resolved:
                self._resolved[key] = self._resolve(spec, access)
        access.judge(self._resolved[key].model)
        return self._resolved[key]

    def _resolve(self, spec: EnvironmentSpec, access: Access) -> Project:
        assert spec.compose_file
        file = spec.folder.resolve() / spec.compose_file.name
        variables = self._variables(spec, "\n".join(Inputs(file, access).texts))
        model = self._run_config(file, _base(spec), variables)
        if MAIN_SERVICE not in model["services"]:
            raise TaskError(f"{file} switches the service {MAIN_SERVICE} off; remove its profiles")
        for service in model["services"].values():
            _tidy(service)
        return Project(model, variables, Builds(model, spec), self._host)

    def _variables(self, spec: EnvironmentSpec, text: str) -> dict[str, str]:
        mentioned = set(re.findall(r"\w+", text))
        own = {name: value for name, value in spec.env.items() if name in mentioned}
        for name in list(filter(STEERS_DOCKER.fullmatch, own)):
            if re.search(rf"(?<!\$)\$\{{?{name}\b", text):
                raise TaskError(
                    f"{spec.compose_file} cannot take {name} from {spec.task.config_file}, since"
                    " that variable steers Docker on this machine; write its value out"
                )
            del own[name]
        own |= _contract_variables(spec)
        host = self._host
        for name in set(_WITH_DEFAULT.findall(text)) - own.keys():
            host.expand({name: f"${{{name}:-}}"}, spec.compose_file)  # Warns if it is not passed.
        passed = {name: host.get(name) for name in mentioned - own.keys()}
        return {name: value for name, value in passed.items() if value is not None} | own

    def _run_config(self, file: Path, base: Model, variables: dict[str, str]) -> Model:
        plugins = os.environ.get("DOCKER_CONFIG") or Path.home() / ".docker"
        try:
            done = self._engine.cli(
                *(f"--config={plugins}", "compose", "--project-name=task"),
                *(f"--project-directory={file.parent}", "--file=-", f"--file={file}"),
                *("config", "--format=json"),
                timeout_sec=_RESOLVE_TIMEOUT_SEC,
                env=variables,
                inherited={},
                input=literal(base),
            )
        except subprocess.TimeoutExpired:
            raise TaskError(f"{file} did not resolve in {_RESOLVE_TIMEOUT_SEC} s") from None
        for names in _MISSING.findall(done.stderr.decode(errors="replace")):
            _required(self._host, "".join(names), file)
        if done.returncode == 0:
            return parse(done.stdout)
        if not self._engine.has_plugin("compose"):
            raise CannotRunError(f"{file} needs `docker compose`; install Docker's compose plugin")
        raise TaskError(f"{file} is not a valid compose file:\n{tail(done.stderr)}")


def _required(host: HostVariables, name: str, file: object) -> str:
    """Return a host variable that has no default, or raise unless it is set and passed."""
    return host.expand({name: f"${{{name}}}"}, file)[name]


def _tidy(service: Model) -> None:
    mounts = service.get("volumes", ())
    service["volumes"] = [m for m in mounts if not m.get("source", "").startswith(_NO_MOUNT)]
    for mount in binds(service):  # Compose was not told where home is.
        mount["source"] = os.path.expanduser(_BEFORE_HOME.sub("", mount["source"]))
    # A name without a value would be looked up again, in the host's whole environment.
    stated = nested(service, "environment").items()
    service["environment"] = {name: value for name, value in stated if value is not None}


def _base(spec: EnvironmentSpec) -> Model:
    """Return what the task's file is laid over, so that its `main` needs no image."""
    main: Model = {"command": KEEP_ALIVE}
    if spec.table.docker_image:
        main["image"] = spec.table.docker_image
    elif spec.dockerfile:
        main["build"] = {"context": str(spec.folder.resolve())}
    return {"services": {MAIN_SERVICE: main}}


def _contract_variables(spec: EnvironmentSpec) -> dict[str, str]:
    table = spec.table
    variables = {
        "CONTEXT_DIR": str(spec.folder.resolve()),
        "MAIN_IMAGE_NAME": MAIN_IMAGE,
        "CPUS": f"{table.cpus or 0:g}",
        "MEMORY": f"{table.memory_mb or 0}M",
        "TEST_DIR": TESTS,
    }
    if table.docker_image:
        variables["PREBUILT_IMAGE_NAME"] = table.docker_image
    for name, folder in _LOG_FOLDERS.items():
        variables |= {f"HOST_{name}_PATH": _NO_MOUNT + folder, f"ENV_{name}_PATH": folder}
    return variables
