"""Harbor's own code reads what we write."""

import pytest
from harbor.models.job.config import JobConfig
from harbor.models.job.lock import JobLock, TrialLock
from harbor.models.job.result import JobResult
from harbor.models.trial.artifact_manifest import ArtifactManifestEntry
from harbor.models.trial.config import TrialConfig
from harbor.models.trial.result import TrialResult
from harbor.publisher.packager import Packager
from pydantic import TypeAdapter

from cases import TEST, TOML, bash
from pytest_harbor.tasks.task import Task

VARIANT = """
[tool.pytest-harbor.agents.mine]
command = "echo hello > /app/out.txt"
model = "openai/gpt-5"
"""


def load(model, path):
    return TypeAdapter(model).validate_json(path.read_bytes())


def test_harbors_models_load_every_file_of_a_job(project):
    steps = {f"steps/{name}/instruction.md": "Say hello." for name in ("one", "two")}
    project.task("single")
    project.task("steps", steps | {TOML: '[[steps]]\nname = "one"\n[[steps]]\nname = "two"\n'})
    project.task("artifacts", {TOML: 'artifacts = ["/app/out.txt", "/app/missing"]\n'})
    project.task("error", {TEST: bash("true")})
    project.write("pyproject.toml", VARIANT)
    project.run("--harbor-agent=mine", "--harbor-memory=256").assert_outcomes(passed=6, errors=2)

    job = project.job
    config = load(JobConfig, job / "config.json")
    assert [(agent.name, agent.model_name) for agent in config.agents] == [
        ("oracle", None),
        ("mine", "openai/gpt-5"),
    ]
    assert config.environment.override_memory_mb == 256
    assert load(JobLock, job / "lock.json").n_concurrent_trials == 1
    whole = load(JobResult, job / "result.json")
    assert (whole.n_total_trials, whole.stats.n_errored_trials) == (8, 2)

    results = {}
    for trial in project.trials:
        folder = job / trial["folder"]
        task_dir = load(TrialConfig, folder / "config.json").task.path
        digest, _ = Packager.compute_content_hash(task_dir)
        assert load(TrialLock, folder / "lock.json").task.digest == f"sha256:{digest}"
        result = load(TrialResult, folder / "result.json")
        results[result.task_name, result.agent_info.name] = result
    assert len(results) == 8
    assert results["single", "mine"].verifier_result.rewards == {"reward": 1}
    assert results["single", "mine"].agent_info.model_info.provider == "openai"
    assert [step.step_name for step in results["steps", "oracle"].step_results] == ["one", "two"]
    assert results["error", "oracle"].exception_info.exception_type == "RewardFileNotFoundError"

    manifests = {
        path: load(list[ArtifactManifestEntry], path)
        for path in job.rglob("artifacts/manifest.json")
    }
    entries = manifests[job / results["artifacts", "oracle"].trial_name / "artifacts/manifest.json"]
    status = {entry.source: entry.status for entry in entries}
    assert (status["/app/out.txt"], status["/app/missing"]) == ("ok", "failed")


@pytest.mark.parametrize(
    "rules",
    [
        {},
        {".gitignore": "*.log\n!keep.log\n/environment/data/\n"},
        {".gitignore": ""},
        {"environment/.gitignore": "*.log\n"},
        {".harborignore": "*.log\n"},
        {"environment/.harborignore": "*.log\n"},
        {"tests/.harborignore": "*.log\n", ".gitignore": "data/\r\n"},
    ],
    ids=lambda rules: "+".join(rules) or "none",
)
def test_a_tasks_digest_is_harbors(project, rules):
    names = (
        "README.md",
        "notes.txt",
        "tests/a.log",
        "tests/keep.log",
        "tests/__pycache__/a.pyc",
        "tests/.DS_Store",
        "tests/Grüße (1).txt",
        "tests/a-b/c",
        "tests/a/b",
        "environment/b.log",
        "environment/data/c.bin",
        "solution/solve.sh~",
    )
    task = project.task(files={name: name for name in names} | rules)
    digest, _ = Packager.compute_content_hash(task)
    assert Task.load(task).digest == f"sha256:{digest}"
