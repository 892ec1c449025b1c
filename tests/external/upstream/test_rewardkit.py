"""A verifier that is written with Harbor's Rewardkit."""

import json

from cases import TEST, TOML, bash, text

FILES = {
    TOML: """
        [verifier.env]
        OPENAI_API_KEY = "${OPENAI_API_KEY}"
        OPENAI_API_BASE = "${OPENAI_API_BASE}"
    """,
    TEST: bash("rewardkit /tests"),
    "tests/files/check.py": text(
        """
        import rewardkit

        rewardkit.file_exists("out.txt")
        rewardkit.file_contains("out.txt", "hello")
        """
    ),
    "tests/style/judge.toml": """
        [judge]
        judge = "openai/gpt-5"
        files = ["/app/out.txt"]

        [[criterion]]
        description = "Is the greeting friendly?"
        type = "binary"
    """,
}


def test_file_criteria_and_a_judge_give_the_rewards(project, model, python_tools):
    project.task(files=python_tools | FILES)
    result = project.pytest(
        "--harbor-agent=oracle", "--harbor-agent=nop", "--harbor-pass-env=OPENAI_*", timeout=900
    )
    result.assert_outcomes(passed=1, failed=1)
    oracle, nop = project.trials
    assert oracle["rewards"] == {"files": 1, "style": 1}
    assert nop["rewards"]["files"] == 0
    assert oracle["numbers"]["judge_cost"] > 0
    assert "cost" not in oracle["numbers"]
    assert any("greeting friendly" in each and "hello" in each for each in model.prompts)
    details = project.job / oracle["folder"] / "verifier/reward-details.json"
    assert json.loads(details.read_text()).keys() == {"files", "style"}


def test_a_judge_that_fails_leaves_the_trial_unscored(project, model, python_tools, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up-fail-401")
    project.task(files=python_tools | FILES)
    result = project.pytest("--harbor-agent=oracle", "--harbor-pass-env=OPENAI_*", timeout=900)
    result.assert_outcomes(errors=1)
    assert model.prompts
    assert project.trials[0]["reason"].startswith("the verifier's judge cannot work")
