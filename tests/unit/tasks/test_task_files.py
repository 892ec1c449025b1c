"""A task's files as people save them are used or refused, and never scored as a miss."""

import io
import os
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cases import (
    COMPOSE,
    DOCKERFILE,
    HELLO,
    IMAGE,
    SOLVE,
    TEST,
    TOML,
    Case,
    bash,
    dockerfile,
    write,
)
from pytest_harbor.environments.packing import Archive
from pytest_harbor.errors import CannotRunError, TaskError
from pytest_harbor.tasks import scripts
from pytest_harbor.tasks.task import Task

PREBUILT = {TOML: f'[environment]\ndocker_image = "{IMAGE}"\n', DOCKERFILE: None}
SEPARATE = {TOML: '[verifier]\nenvironment_mode = "separate"\n'}
STEP = {TOML: '[[steps]]\nname = "one"\n', "steps/one/instruction.md": "Go.\n"}
WINDOWS = {name: text.replace("\n", "\r\n") for name, text in HELLO.items()}
CRLF_SCRIPT = "#!/bin/sh\r\ntrue\r\n"


def load(parent, files, **case):
    return Task.load(write(Case("t", "format", "", files, **case), parent))


def refusal(task):
    """Return why the oracle's trial of the task is refused, or None if it would start."""
    try:
        task.check()
        task.check_solution()
    except TaskError as error:
        return str(error).replace(f"{task.path}/", "")
    return None


@pytest.mark.parametrize(
    ("base", "saved", "wanted"),
    [
        ({TOML: None}, "Task.toml", "task.toml"),
        ({TOML: None}, "task.toml.txt", "task.toml"),
        ({"instruction.md": None}, "Instruction.md", "instruction.md"),
        ({"instruction.md": None}, "instructions.md", "instruction.md"),
        ({SOLVE: None}, "solution/Solve.sh", "solve.sh"),
        ({SOLVE: None}, "solution/solve.sh ", "solve.sh"),
        ({SOLVE: None}, "solution/solution.sh", "solve.sh"),
        ({SOLVE: None}, "Solution/solve.sh", "solution"),
        ({SOLVE: None}, "solutions/solve.sh", "solution"),
        ({TEST: None}, "test/test.sh", "tests"),
        ({}, "Tests/more.py", "tests"),
        ({}, "tests/.harbourignore", ".harborignore"),
        ({}, "environment/.Dockerignore", ".dockerignore"),
        ({}, "environment/compose.yaml", "docker-compose.yaml"),
        ({}, "environment/docker-compose.yml", "docker-compose.yaml"),
        ({}, "environment/Docker_Compose.YAML", "docker-compose.yaml"),
        (PREBUILT, "environment/dockerfile", "Dockerfile"),
        (PREBUILT, "Environment/data", "environment"),
        (PREBUILT, "enviroment/data", "environment"),
        (SEPARATE, "tests/dockerfile", "Dockerfile"),
        (SEPARATE, "tests/compose.yml", "docker-compose.yaml"),
        (STEP, "steps/one/Tests/test.sh", "tests"),
        (STEP, "steps/one/tests/Test.sh", "test.sh"),
        (STEP, "steps/one/Solution/solve.sh", "solution"),
        (STEP, "steps/one/work_dir/data", "workdir"),
        (STEP, "steps/one/workdir/Setup.sh", "setup.sh"),
        ({TOML: STEP[TOML]}, "steps/One/instruction.md", "one"),
        ({TOML: STEP[TOML]}, "Steps/one/instruction.md", "steps"),
    ],
)
def test_a_near_name_is_refused_with_the_right_one(tmp_path, base, saved, wanted):
    said = refusal(load(tmp_path, base | {saved: "\n"}))
    assert "is not read under that name" in said
    assert said.endswith(f" {wanted}")


@pytest.mark.parametrize(
    "files",
    [
        {"environment/Dockerfile.dev": "", "tests/test.py": "", "tests/Test_a.py": ""},
        {"environment/compose.yaml": "", DOCKERFILE: dockerfile("COPY compose.yaml .")},
        {"environment/compose.yaml": "", "instruction.md": "Mend compose.yaml."},
        {"environment/compose.yaml": "", COMPOSE: "services: {}"},
        {"tests/compose.yaml": ""},
        STEP | {"steps/one/workdir/setup.py": "", "steps/one/workdir/.gitignore": ""},
    ],
)
def test_a_file_with_a_purpose_of_its_own_is_no_near_name(tmp_path, files):
    assert refusal(load(tmp_path, files)) is None


@pytest.mark.parametrize("saved", ["solution/solve.py", "solution/run.sh", "solve.sh"])
def test_only_a_task_without_any_solution_skips_the_oracle(tmp_path, saved):
    task = load(tmp_path / "a", {SOLVE: None, saved: "true\n"})
    task.check()
    assert "solve.sh" in refusal(task)
    with pytest.raises(CannotRunError):
        load(tmp_path / "b", {SOLVE: None, "solution/README.md": "To do."}).check_solution()


def test_a_link_that_a_checkout_made_a_file_is_refused(tmp_path):
    assert "must be a folder" in refusal(load(tmp_path / "a", PREBUILT | {"environment": "../e"}))
    (tmp_path / "shared.md").write_text("Go.")
    assert "was a link" in refusal(load(tmp_path, {"instruction.md": "../shared.md"}))


@pytest.mark.parametrize(
    ("content", "said"),
    [
        *((text, "is empty") for text in ("", " \r\n\t", "\ufeff", "\u200b\xa0", "<!--\na\n-->")),
        ("\n# harbor-canary GUID 1\n\n<!-- canary -->", "is empty"),
        *(("Go.".encode(code), "not UTF-8") for code in ("utf-16", "utf-16-le", "utf-32-be")),
        (b"Go.\0\0", "NULs"),
        ("Geh \xfcber Los.".encode("latin-1"), "not UTF-8"),
    ],
)
def test_an_instruction_must_be_text_that_says_something(tmp_path, content, said):
    assert said in refusal(load(tmp_path, {"instruction.md": content}))


def test_a_folder_name_that_is_not_utf8_is_an_error_that_can_be_stored(tmp_path):
    task = load(tmp_path, {}, folder=os.fsdecode(b"caf\xe9"))
    assert task.name == "caf\\xe9"
    assert b"caf\\xe9 has a name that is not UTF-8" in task.load_error.encode()
    assert refusal(task).encode()


@pytest.mark.parametrize(
    ("files", "said"),
    [
        (WINDOWS | {"tests/expected.txt": "hello\r\n"}, "tests/expected.txt has CRLF"),
        (WINDOWS | {"solution/fix.patch": "a\r\n"}, "solution/fix.patch has CRLF"),
        (
            WINDOWS | {DOCKERFILE: "FROM a\r\nCOPY . .\r\n", "environment/in.csv": "a\r\n"},
            "environment/in.csv has CRLF",
        ),
        (WINDOWS | {DOCKERFILE: "FROM a\r\nRUN <<E\r\ntrue\r\nE\r\n"}, "Dockerfile has CRLF"),
        ({TEST: WINDOWS[TEST], "tests/data/out": "a\r\n"}, "save test.sh with LF"),
        ({TEST: bash("bash -e /tests/a/h.sh"), "tests/a/h.sh": CRLF_SCRIPT}, "test.sh runs it"),
        ({TEST: bash('. "$(dirname "$0")/h"'), "tests/h": "\ufeffA=1\n"}, "byte order mark"),
        (
            {SOLVE: bash("sh /solution/a.sh"), "solution/a.sh": "sh /solution/b.sh\n"}
            | {"solution/b.sh": CRLF_SCRIPT},
            "b.sh has CRLF line endings, and a.sh runs it",
        ),
        (
            STEP | {"steps/one/workdir/setup.sh": "./h.sh", "steps/one/workdir/h.sh": CRLF_SCRIPT},
            "setup.sh runs it",
        ),
        *(
            (
                {DOCKERFILE: dockerfile("COPY go.sh /", line), "environment/go.sh": CRLF_SCRIPT},
                "go.sh has CRLF line endings, and the Dockerfile runs it",
            )
            for line in ('ENTRYPOINT ["/go.sh"]', 'ENTRYPOINT [ "sh", "/go.sh" ]', "RUN sh /go.sh")
        ),
        (
            {COMPOSE: "services:\n  a:\n    command: [sh, /go.sh]\n"}
            | {"environment/a/go.sh": CRLF_SCRIPT},
            "docker-compose.yaml runs it",
        ),
        (
            SEPARATE
            | {"tests/Dockerfile": dockerfile("COPY . /tests"), TEST: bash("/tests/h.sh")}
            | {"tests/h.sh": CRLF_SCRIPT},
            "h.sh has CRLF",
        ),
        ({TEST: HELLO[TEST].encode("utf-16-le")}, "test.sh is UTF-16"),
        ({SOLVE: HELLO[SOLVE].encode("utf-16")}, "solve.sh is UTF-16"),
    ],
)
def test_damage_that_we_do_not_repair_is_refused_with_its_cause(tmp_path, files, said):
    assert said in refusal(load(tmp_path, files))


@pytest.mark.parametrize(
    ("code", "is_refused"),
    [
        ("/tests/h.sh", True),
        ('HERE="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"; "$HERE/h.sh"', True),
        ("cd /tests && if ./h.sh; then :; fi", True),
        ("apt-get install -y jq; chmod +x /app/a\n/tests/h.sh", True),
        ("bash /tests/h.sh", False),
        ("chmod +x /tests/*.sh; /tests/h.sh", False),
        ("cmp /app/h.sh /tests/h.sh", False),
        ("cd /app; ./h.sh", False),
        pytest.param("A=a; " + "A=$A$A; " * 60 + "$A/h.sh", False, id="doubling"),
        ("./h.sh", False),
    ],
)
def test_a_helper_needs_its_execute_bit_only_where_it_is_run(tmp_path, code, is_refused):
    task = load(tmp_path, {TEST: bash(code), "tests/h.sh": bash(":")}, modes={"tests/h.sh": 0o644})
    assert ("h.sh is not executable" in (refusal(task) or "")) == is_refused


@pytest.mark.parametrize(("solve", "is_refused"), [("true", True), ("chmod +x run.sh", False)])
def test_a_zip_file_is_told_from_a_task_about_execute_bits(tmp_path, solve, is_refused):
    files = {DOCKERFILE: dockerfile("COPY run.sh ."), "environment/run.sh": bash(":")}
    files |= {TEST: bash("/app/run.sh"), SOLVE: bash(solve)}
    task = load(tmp_path, files, modes=dict.fromkeys(files, 0o644))
    assert ("run.sh is not executable" in (refusal(task) or "")) == is_refused


@pytest.mark.parametrize(
    "files",
    [
        WINDOWS | {"tests/test_a.py": "pass\r\n", "environment/unused.txt": "a\r\n"},
        {TOML: PREBUILT[TOML], DOCKERFILE: dockerfile("COPY a.sh /", "RUN sh /a.sh")}
        | {"environment/a.sh": CRLF_SCRIPT},
        {"tests/fixture.sh": CRLF_SCRIPT, "tests/expected.txt": "a\r\n"},
        {TEST: bash("dos2unix /tests/h.sh; sh /tests/h.sh"), "tests/h.sh": CRLF_SCRIPT},
        {DOCKERFILE: dockerfile("COPY a.sh /", "CMD /a.sh"), "environment/a.sh": CRLF_SCRIPT},
    ],
)
def test_line_endings_that_are_meant_or_harmless_pass(tmp_path, files):
    assert refusal(load(tmp_path, files)) is None


def test_crlf_beside_scripts_that_have_lf_is_a_warning(tmp_path):
    task = load(tmp_path, WINDOWS | {TEST: HELLO[TEST], SOLVE: HELLO[SOLVE], "tests/a": "a\r\n"})
    assert refusal(task) is None
    assert "Windows checkout" in task.warnings[0]


def test_only_the_script_that_we_start_is_repaired_and_that_is_logged(tmp_path):
    files = {TEST: "\ufeff" + CRLF_SCRIPT, "tests/fixture.sh": CRLF_SCRIPT}
    task = load(tmp_path, files, modes=dict.fromkeys(files, 0o644))
    archive = Archive()
    archive.add_scripts("/tests", task.files_in(task.path / "tests").items(), "test.sh")

    with archive.finish() as stream, tarfile.open(fileobj=io.BytesIO(stream.read())) as tar:
        packed = {each.name: (each.mode, tar.extractfile(each).read().decode()) for each in tar}

    assert packed == {TEST: (0o755, "#!/bin/sh\ntrue\n"), "tests/fixture.sh": (0o644, CRLF_SCRIPT)}
    assert task.repairs() == [
        "repaired the container's copy of tests/test.sh: removed its byte order mark,"
        " changed its line endings to LF, made it executable"
    ]


@given(st.lists(st.text("ab #", max_size=5), min_size=1), st.sampled_from(["\n", "\r\n", "\r"]))
def test_any_line_ending_gives_the_same_script(lines, end):
    saved = "\ufeff" + "".join(line + end for line in lines)
    assert scripts.repair(saved.encode()).decode().split("\n") == [*lines, ""]


SERVICES = "services: {main: {environment: {A: b}}}\n"


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (STEP | {"steps/two/instruction.md": "Go."}, "steps/two is a step that task.toml does not"),
        ({"steps/one/tests/test.sh": ":"}, "steps/one is a step that task.toml does not list"),
        (STEP | {"steps/one/setup.sh": ":"}, "move it to workdir/setup.sh"),
        ({"compose.yml": SERVICES}, "move it to environment/docker-compose.yaml"),
        ({DOCKERFILE: None, "Dockerfile": "FROM a"}, "move it to environment/Dockerfile"),
        (PREBUILT | {"Dockerfile": dockerfile("RUN :")}, "and remove docker_image"),
        *[
            ({TOML: f'artifacts = ["{source}"]\n{SEPARATE[TOML]}'}, "are not expanded")
            for source in ("/app/*.txt", "~/out.txt", "$HOME/out.txt")
        ],
    ],
)
def test_what_a_run_would_pass_over_is_refused(tmp_path, files, message):
    assert message in refusal(load(tmp_path, files))


@pytest.mark.parametrize(
    "files",
    [
        STEP | {"steps/shared/lib.sh": ":\n", "steps/.old/instruction.md": "Go."},
        STEP | {"steps/one/setup.sh": ":\n", "steps/one/workdir/setup.sh": ":\n"},
        {"docker-compose.yaml": "services: {dev: {build: ./environment}}"},
        {"docker-compose.yaml": "services: {client: {image: $T_BENCH_IMAGE}}"},
        {"Dockerfile": "FROM a"},
        PREBUILT | {"Dockerfile": "FROM what-the-image-was-made-from"},
        {TOML: 'artifacts = ["/app/*.log"]'},
    ],
)
def test_a_spare_file_that_changes_no_score_is_not_refused(tmp_path, files):
    assert refusal(load(tmp_path, files)) is None
