import pytest

from cases import CASES, check, write


@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_case(project, monkeypatch, case):
    task = write(case, project.path)
    for name, value in case.env.items():
        monkeypatch.setenv(name, value)

    run = project.run(task.name, "-ra", *(f"--harbor-pass-env={name}" for name in case.env))

    output = f"{run.stdout}\n{run.stderr}"
    assert check(case, project.job, output) == []
    assert run.ret == (0 if (case.expected.rewards or {}).get("reward", 0) >= 1 else 1)
    assert not any(text in output for text in case.expected.nowhere)
