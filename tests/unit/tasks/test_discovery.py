"""Which folders are tasks and jobs."""

import pytest

from pytest_harbor.tasks import discovery

HARBORS = "[verifier]\ntimeout_sec = 60\n"
PARTS = "instruction.md environment/Dockerfile tests/test.sh solution/solve.sh"
JOB = "config.json job.log"


def lay_out(folder, names, toml=None):
    files = dict.fromkeys(names.split(), "") | ({} if toml is None else {"task.toml": toml})
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


@pytest.mark.parametrize(
    ("names", "toml"),
    [
        (PARTS, HARBORS),
        (PARTS, ""),
        (PARTS, "this is [not TOML"),
        (PARTS, "retries = 3"),
        (PARTS, None),
        (f"{PARTS} pyproject.toml", ""),
        ("", ""),
        ("README.md .gitignore solution/notes.txt", 'version = "1.0"'),
        ("README.md", "\ufeff[verifier]\r\n"),
        ("README.md", "[environment]\ndocker_image = 'debian'"),
        ("instruction.md", ""),
        ("environment/Dockerfile", 'version = "1.0"\n[metadata]\nauthor = "x"'),
        ("steps/one/instruction.md", '[[steps]]\nname = "one"'),
        ("instruction.md tests/test.sh", None),
        ("Task.toml Instruction.md", None),
        ("TASK.TOML Tests/Test.sh", None),
    ],
)
def test_a_task_is_seen_however_broken(tmp_path, names, toml):
    assert discovery.is_task(lay_out(tmp_path, names, toml))


@pytest.mark.parametrize(
    ("names", "toml"),
    [
        ("", "retries = 3"),
        ("test_worker.py", ""),
        ("test_worker.py", 'version = "1"\n[task]\nname = "mail"'),
        ("test_worker.py", "[environment]\nDEBUG = 1\n[limits]\ntimeout_sec = 3"),
        ("steps/test_login.py environment/test_vars.py", "[[steps]]\nrun = 'make'"),
        ("instruction.md test_worker.py", "[tasks.build]\nrun = 'make'"),
        ("pyproject.toml tests/test.sh", "[task]\nname = 'build'"),
        ("tests/test.sh environment/Dockerfile steps/a.py", None),
        ("instruction.md tests/test_exercise.py", None),
    ],
)
def test_another_tools_folder_is_no_task(tmp_path, names, toml):
    assert not discovery.is_task(lay_out(tmp_path, names, toml))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (f"{JOB} pyvenv.cfg", True),
        (f"{JOB} hello__abcdefg/trial.log", True),
        (f"{JOB} hello__abcdefg/agent/test_planted.py", True),
        ("config.json lock.json hello__abcdefg/verifier/reward.txt", True),
        (f"{JOB} result.json test_own.py", False),
        (f"{JOB} tests/agent/test_own.py", False),
        ("config.json app/agent/test_own.py", False),
    ],
)
def test_a_job_has_trials_or_our_mark(tmp_path, names, expected):
    assert discovery.is_job(lay_out(tmp_path, names)) == expected


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (f"task.toml {PARTS} checks/test_own.py", ["checks", "instruction.md", "task.toml"]),
        (PARTS, ["environment", "instruction.md", "solution", "tests"]),
        ("instruction.md tests/test.sh", ["instruction.md", "tests"]),
        (f"{JOB} a__abcdefg/trial.log own/test_own.py", ["config.json", "job.log", "own"]),
    ],
)
def test_only_a_sure_task_or_a_trial_may_hold_tests(tmp_path, names, expected):
    assert [path.name for path in discovery.extras(lay_out(tmp_path, names))] == expected


def test_a_walk_stays_out_of_vast_folders_and_ends_at_a_loop(tmp_path):
    for place in (".git/a", ".venv/a", "node_modules/a", "node_modules/b/c/d", ".x/y/z/a"):
        lay_out(tmp_path / place, PARTS)
    lay_out(tmp_path, ".venv/pyvenv.cfg")
    (tmp_path / ".x/y/z/loop").symlink_to(".")

    found = {str(path.relative_to(tmp_path)) for path in discovery.walk(tmp_path)}

    assert {"node_modules/a", ".x/y/z/a"} <= found
    assert not {".git/a", ".venv/a", "node_modules/b/c/d", ".x/y/z/a/tests"} & found


def test_what_could_hide_a_task(tmp_path):
    lay_out(tmp_path / "tasks/a", PARTS)
    for name in ("tasks/vue.js", "category", "logo.png", ".#notes"):
        (tmp_path / name).symlink_to("absent")
    for name in ("empty", "tasks/upstream"):
        (tmp_path / name).mkdir()
    (tmp_path / ".gitmodules").write_text('[submodule "up"]\n\tpath = tasks/upstream\n')

    found = filter(discovery.is_out_of_reach, discovery.walk(tmp_path))

    assert [path.name for path in found] == ["category", "upstream", "vue.js"]
