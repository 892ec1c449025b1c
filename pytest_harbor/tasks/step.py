"""Resolves each step, one run of agent and verifier, with all that it inherits from its task."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from pytest_harbor import limits
from pytest_harbor.tasks.cases import Case
from pytest_harbor.tasks.config import (
    Artifact,
    CollectHook,
    EnvironmentTable,
    Healthcheck,
    StepTable,
    TaskConfig,
)
from pytest_harbor.tasks.files import read_text
from pytest_harbor.tasks.network import NetworkPolicy

INSTRUCTION_FILE = "instruction.md"
DOCKERFILE = "Dockerfile"
COMPOSE_FILE = "docker-compose.yaml"

_CANARY = re.compile(r"(<!--.*canary.*-->|#.*canary.*)", re.IGNORECASE)


@dataclass(frozen=True)
class Definition:
    """Defines a container of a task by a table, and the folder that it is built from."""

    table: EnvironmentTable
    folder: Path
    #: Whether this is a verifier's own image, which holds /tests already.
    bundles_tests: bool = False


@dataclass(frozen=True)
class Verifier:
    timeout_sec: float
    user: str | None
    env: dict[str, str]
    network: NetworkPolicy
    #: These folders are laid over one another in /tests.
    tests: tuple[Path, ...]
    #: This is None for a verifier that runs in the agent's container.
    separate: Definition | None

    @property
    def uploads_tests(self) -> bool:
        return not (self.separate and self.separate.bundles_tests)


@dataclass(frozen=True)
class Step:
    #: This is None for the one step of a task without `[[steps]]`.
    name: str | None
    folder: Path
    solution: Path
    agent_timeout_sec: float | None
    agent_user: str | None
    agent_network: NetworkPolicy
    verifier: Verifier
    healthcheck: Healthcheck | None
    collect: tuple[CollectHook, ...]
    artifacts: tuple[Artifact, ...]
    min_reward: dict[str, float]
    #: The row of a family whose values the instruction is given.
    case: Case | None = field(default=None, repr=False)

    @property
    def instruction(self) -> str:
        text = without_canary(read_text(self.folder / INSTRUCTION_FILE, limits.INSTRUCTION_BYTES))
        return self.case.fill(text) if self.case else text

    @property
    def workdir_files(self) -> Path | None:
        folder = self.folder / "workdir"
        return folder if self.name and folder.is_dir() else None

    def lets_through(self, rewards: dict[str, float]) -> bool:
        """Tell whether the next step may start."""
        return all(key in rewards and rewards[key] >= low for key, low in self.min_reward.items())


def is_blank(instruction: str) -> bool:
    """Tell whether an instruction holds nothing but comments, canaries and invisible characters."""
    lines = re.sub(r"(?s)<!--(?:(?!<!--).)*?-->", "", instruction).splitlines()
    visible = ("".join(filter(str.isprintable, line)).strip() for line in lines)
    return all(not line or _CANARY.fullmatch(line) for line in visible)


def without_canary(instruction: str) -> str:
    """Drop the leading lines that mark a benchmark for training-data filters, and blank ones."""
    lines = instruction.split("\n")
    start = 0
    while start < len(lines) and _CANARY.fullmatch(lines[start].strip()):
        start += 1
    while start < len(lines) and not lines[start].strip():
        start += 1
    return "\n".join(lines[start:])


def resolve_steps(config: TaskConfig, task_dir: Path) -> tuple[Step, ...]:
    tables = config.steps or [StepTable.model_construct(name="")]
    return tuple(_step(config, table, task_dir) for table in tables)


def _step(config: TaskConfig, own: StepTable, task_dir: Path) -> Step:
    folder = task_dir / "steps" / own.name if own.name else task_dir
    low = own.min_reward
    return Step(
        name=own.name or None,
        folder=folder,
        solution=(folder if (folder / "solution").is_dir() else task_dir) / "solution",
        agent_timeout_sec=own.agent.timeout_sec or config.agent.timeout_sec,
        agent_user=own.agent.user or config.agent.user,
        agent_network=own.agent.network or config.agent.network or config.environment.network,
        verifier=_verifier(config, own, task_dir, folder),
        healthcheck=own.healthcheck,
        collect=(*config.verifier.collect, *own.verifier.collect),
        artifacts=(*config.artifacts, *own.artifacts),
        min_reward={} if low is None else low if isinstance(low, dict) else {"reward": low},
    )


def _verifier(config: TaskConfig, step: StepTable, task_dir: Path, folder: Path) -> Verifier:
    own, shared = step.verifier, config.verifier
    is_separate = (own.mode or shared.mode) == "separate"
    separate = _separate(config, step, task_dir, folder) if is_separate else None
    baseline = (separate.table if separate else config.environment).network
    tests = dict.fromkeys([task_dir / "tests", folder / "tests"])
    return Verifier(
        timeout_sec=(own if "timeout_sec" in own.model_fields_set else shared).timeout_sec,
        user=own.user or shared.user,
        env=shared.env | own.env,
        network=own.network or shared.network or baseline,
        tests=tuple(each for each in tests if each.is_dir()),
        separate=separate,
    )


def _separate(config: TaskConfig, step: StepTable, task_dir: Path, folder: Path) -> Definition:
    own, shared = step.verifier.environment, config.verifier.environment
    table = own or shared or config.environment

    def define(image: str | None, source: Path, *, bundles_tests: bool) -> Definition:
        return Definition(table.model_copy(update={"docker_image": image}), source, bundles_tests)

    levels = [(own, folder / "tests")] if step.name else []
    for stated, tests in [*levels, (shared, task_dir / "tests")]:
        image = stated.docker_image if stated else None
        if image or (tests / DOCKERFILE).is_file() or (tests / COMPOSE_FILE).is_file():
            return define(image, tests, bundles_tests=True)
    return define(config.environment.docker_image, task_dir / "environment", bundles_tests=False)
