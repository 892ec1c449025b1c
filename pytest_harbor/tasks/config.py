"""Defines the tables of `task.toml`."""

import re
import unicodedata
from difflib import get_close_matches
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    AliasPath,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from pytest_harbor.context import HostVariables
from pytest_harbor.tasks.network import NetworkMode, NetworkPolicy, allowed_host

MAIN_SERVICE = "main"
#: The name, below `[metadata]`, of the table that holds our own settings for a task.
PLUGIN_TABLE = "pytest-harbor"
CASES_SUFFIXES = (".jsonl", ".ndjson", ".csv", ".tsv")

#: `inf` is no limit.
Seconds = Annotated[float, Field(gt=0, allow_inf_nan=True)]
Pause = Annotated[float, Field(ge=0)]
Amount = Annotated[int, Field(ge=0)]
User = Annotated[str, BeforeValidator(lambda user: str(user) if type(user) is int else user)]
System = Annotated[Literal["linux", "windows"], BeforeValidator(lambda name: str(name).lower())]
AllowedHost = Annotated[str, AfterValidator(allowed_host)]

_NUMBER = r"[+-]?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?"
_HALF_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]*"
_CREDENTIAL_HEADER = re.compile(
    r"authorization|cookie|api[-_]?key|token(?!s)|secret", re.IGNORECASE
)


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise ValueError(problem)


class Table(BaseModel):
    # Unknown keys are kept so that `unknown_keys` can report them.
    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True, allow_inf_nan=False)


class Author(Table):
    name: str
    email: str | None = None


class Package(Table):
    name: str
    version: str | None = Field(None, min_length=1)
    description: str = ""
    authors: list[Author] = []
    keywords: list[str] = []

    @model_validator(mode="after")
    def _check(self) -> "Package":
        well_formed = re.fullmatch(f"{_HALF_NAME}/{_HALF_NAME}", self.name)
        _require(well_formed and ".." not in self.name, 'name must look like "org/name"')
        return self


class Healthcheck(Table):
    command: str
    interval_sec: Pause = 5
    timeout_sec: Seconds = 30
    start_period_sec: Pause = 0
    start_interval_sec: Pause = 5
    retries: Amount = 3


class McpServer(Table):
    name: str
    transport: Annotated[
        Literal["sse", "stdio", "streamable-http"],
        BeforeValidator(lambda name: "streamable-http" if name == "http" else name),
    ] = "sse"
    url: str | None = None
    command: str | None = None
    args: list[str] = []
    headers: dict[str, str] = {}

    def expanded(self, variables: HostVariables, source: object) -> "McpServer":
        """Return the server with the host's variables filled into its headers."""
        return self.model_copy(update={"headers": variables.expand_headers(self.headers, source)})

    @model_validator(mode="after")
    def _check(self) -> "McpServer":
        if self.transport == "stdio":
            _require(self.command, "a stdio server needs a command")
            _require(not self.headers, "a stdio server takes no headers")
        else:
            _require(self.url, f"transport {self.transport} needs a url")
        for name, value in self.headers.items():
            _require(
                not _CREDENTIAL_HEADER.search(name) or re.search(r"\$\{\w+\}", value),
                f"header {name} must take its credential from ${{VARIABLE}}, with no default",
            )
        return self


class Artifact(Table):
    source: str = Field(min_length=1)
    destination: str | None = None
    exclude: list[str] = []
    service: str | None = None

    @property
    def in_sidecar(self) -> bool:
        return self.service not in (None, MAIN_SERVICE)

    @model_validator(mode="before")
    @classmethod
    def _from_string(cls, entry: Any) -> Any:
        return {"source": entry} if isinstance(entry, str) else entry

    @model_validator(mode="after")
    def _check(self) -> "Artifact":
        source = PurePosixPath(self.source)
        _require(".." not in source.parts, "source may not contain ..")
        _require(source.is_absolute() or not self.in_sidecar, "a sidecar's source must be absolute")
        if self.destination:
            path = PurePosixPath(self.destination)
            _require(
                path.parts and not path.is_absolute() and ".." not in path.parts,
                "destination must be a relative path without ..",
            )
            _require("\\" not in self.destination, "destination must use / and not \\")
            _require(path.parts[0] != "manifest.json", "destination manifest.json is reserved")
        return self


class CollectHook(Table):
    command: str
    service: str = MAIN_SERVICE
    timeout_sec: Seconds = 60
    user: User | None = None


class Tpu(Table):
    type: str
    topology: str = Field(pattern=r"^\d+(x\d+)+$")


class NetworkTable(Table):
    network_mode: NetworkMode | None = None
    allowed_hosts: list[AllowedHost] | None = None

    @property
    def network(self) -> NetworkPolicy | None:
        """Return the policy that this table states, if it states one."""
        if self.network_mode is None:
            return None
        return NetworkPolicy(self.network_mode, tuple(self.allowed_hosts or ()))

    @model_validator(mode="after")
    def _check_hosts(self) -> "NetworkTable":
        _require(
            self.network_mode == "allowlist" or not self.allowed_hosts,
            'allowed_hosts needs network_mode = "allowlist" in the same table',
        )
        return self


class EnvironmentTable(NetworkTable):
    build_timeout_sec: Seconds = 600
    docker_image: str | None = None
    os: System = "linux"
    cpus: Annotated[float, Field(ge=0)] | None = None
    memory_mb: Amount | None = None
    storage_mb: Amount | None = None
    gpus: Amount | None = None
    gpu_types: list[str] | None = None
    tpu: Tpu | None = None
    env: dict[str, str] = {}
    workdir: str | None = None
    skills_dir: str | None = None
    mcp_servers: list[McpServer] = []
    healthcheck: Healthcheck | None = None
    allow_internet: bool | None = None

    @property
    def network(self) -> NetworkPolicy:
        legacy = NetworkPolicy("no-network" if self.allow_internet is False else "public")
        return super().network or legacy

    @field_validator("workdir")
    @classmethod
    def _absolute(cls, path: str | None, info: ValidationInfo) -> str | None:
        if path and info.data.get("os") == "linux":
            _require(path.startswith("/"), f'must be an absolute path, such as "/{path}"')
        return path

    @model_validator(mode="before")
    @classmethod
    def _legacy_sizes(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        table = dict(table)
        for key in ("memory", "storage"):
            if isinstance(table.get(key), str):
                megabytes = _megabytes(key, table.pop(key))
                stated = table.setdefault(f"{key}_mb", megabytes)
                _require(stated == megabytes, f"{key} and {key}_mb disagree; keep only {key}_mb")
        return table


def _megabytes(key: str, size: str) -> int:
    match = re.fullmatch(r"(\d{1,12}\.?\d*|\.\d+)\s*([GMK])", size.strip().upper())
    if not match:
        raise ValueError(f'{key} = "{size}" must be a number followed by G, M or K')
    return int(float(match[1]) * {"G": 1024, "M": 1, "K": 1 / 1024}[match[2]])


class AgentTable(NetworkTable):
    timeout_sec: Seconds | None = None
    user: User | None = None


class VerifierTable(NetworkTable):
    timeout_sec: Seconds = 600
    env: dict[str, str] = {}
    user: User | None = None
    environment_mode: Literal["shared", "separate"] | None = None
    environment: EnvironmentTable | None = None
    collect: list[CollectHook] = []

    @property
    def mode(self) -> Literal["shared", "separate"] | None:
        return self.environment_mode or ("separate" if self.environment else None)

    @model_validator(mode="after")
    def _check(self) -> "VerifierTable":
        _require(
            self.environment is None or self.environment_mode != "shared",
            'a verifier with its own environment cannot have environment_mode = "shared"',
        )
        return self


class SolutionTable(Table):
    env: dict[str, str] = {}


class StepTable(Table):
    name: str
    agent: AgentTable = Field(default_factory=AgentTable.model_construct)
    verifier: VerifierTable = Field(default_factory=VerifierTable.model_construct)
    min_reward: float | dict[str, float] | None = None
    healthcheck: Healthcheck | None = None
    artifacts: list[Artifact] = []

    @model_validator(mode="after")
    def _check(self) -> "StepTable":
        portable = re.fullmatch(r'[^<>:"/\\|?*\x00-\x1f]*[^<>:"/\\|?*\x00-\x20.]', self.name)
        _require(portable, f"{self.name!r} cannot be a folder's name on every system")
        return self


class PluginTable(Table):
    """Holds `[metadata.pytest-harbor]`. Harbor ignores it, so every key in it is meant for us."""

    cases: str | None = None
    score_range: tuple[float, float] | None = None
    may_change: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        _require(isinstance(table, dict), "must be a table")
        for key in sorted(table.keys() - cls.model_fields.keys()):
            nearest = get_close_matches(key.lower(), cls.model_fields, n=1)
            hint = (
                f"did you mean {nearest[0]}?" if nearest else f"use {', '.join(cls.model_fields)}"
            )
            raise ValueError(f"unknown key {key}; {hint}")
        return table

    @field_validator("cases")
    @classmethod
    def _file_of_the_task(cls, name: str) -> str:
        path = PurePosixPath(name)
        _require(
            not path.is_absolute() and ".." not in path.parts and "\0" not in name,
            "must be a path inside the task; to share a file, link to it from there",
        )
        _require(path.suffix.lower() in CASES_SUFFIXES, "must name a .jsonl, .csv or .tsv file")
        return name

    @field_validator("score_range", mode="before")
    @classmethod
    def _two_numbers(cls, stated: Any) -> Any:
        problem = 'must be two numbers, the lower first, as in [0, 100] or "0..100"'
        if isinstance(stated, str):
            ends = re.fullmatch(rf"\s*({_NUMBER})\s*\.\.\s*({_NUMBER})\s*", stated)
            stated = [float(end) for end in ends.groups()] if ends else []
        _require(isinstance(stated, list | tuple) and len(stated) == 2, problem)
        _require(all(type(end) in (int, float) for end in stated), problem)
        _require(stated[0] < stated[1], problem)
        return stated

    @field_validator("may_change", mode="before")
    @classmethod
    def _absolute_paths(cls, paths: Any) -> Any:
        _require(isinstance(paths, list | tuple), 'must be a list, such as ["/usr/local/bin/*"]')
        for path in paths:
            _require(
                isinstance(path, str) and path.startswith("/") and ".." not in path.split("/"),
                f"{path!r} must be an absolute path or glob in the container, without ..",
            )
        return [re.sub(r"/(\.?/)+", "/", f"{path}/").rstrip("/") or "/" for path in paths]


def is_like_plugin_table(name: str) -> bool:
    letters = re.sub("[^a-z]", "", name.lower())
    return bool(get_close_matches(letters, ["pytestharbor", "harborpytest"], cutoff=0.8))


class TaskConfig(Table):
    schema_version: str = "1.4"
    version: Any = None  # The older name of `schema_version`.
    source: str | None = None
    task: Package | None = None
    metadata: dict[str, Any] = {}
    agent: AgentTable = Field(default_factory=AgentTable.model_construct)
    verifier: VerifierTable = Field(default_factory=VerifierTable.model_construct)
    solution: SolutionTable = Field(default_factory=SolutionTable.model_construct)
    environment: EnvironmentTable = Field(default_factory=EnvironmentTable.model_construct)
    artifacts: list[Artifact] = []
    steps: list[StepTable] = []
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"
    plugin: PluginTable = Field(
        default_factory=PluginTable.model_construct,
        validation_alias=AliasPath("metadata", PLUGIN_TABLE),
        exclude=True,
    )

    @field_validator("metadata")
    @classmethod
    def _plugin_table_name(cls, metadata: dict[str, Any]) -> dict[str, Any]:
        for name, value in metadata.items():
            # `[metadata.pytest.harbor]` is a table inside a table.
            names = [name, *(f"{name}.{key}" for key in value)] if isinstance(value, dict) else []
            for misspelt in filter(is_like_plugin_table, names if name != PLUGIN_TABLE else ()):
                raise ValueError(f"unknown table {misspelt}; name it [metadata.{PLUGIN_TABLE}]")
        return metadata

    @model_validator(mode="after")
    def _check(self) -> "TaskConfig":
        names = {unicodedata.normalize("NFC", step.name).casefold() for step in self.steps}
        _require(len(names) == len(self.steps), "each step needs a name of its own")
        return self
