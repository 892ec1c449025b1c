"""Variants that name a package, built by the real uv and npm from the real registries."""

import json
import subprocess

import pytest

from cases import DOCKERFILE, IMAGE, TEST, TOML

# This image has neither Python nor Node, but commands of those names, which must keep working.
TASK = {
    DOCKERFILE: f"""\
        FROM {IMAGE}
        RUN useradd worker && install -d -o worker /app \\
         && for name in python node; do \\
              printf '#!/bin/sh\\necho of-the-task' > /bin/$name && chmod +x /bin/$name; done
        RUN echo 'raise ImportError' > /app/idna.py
        ENV PYTHONHOME=/nowhere
        WORKDIR /app
        """,
    TOML: '[agent]\nuser = "worker"\n[environment]\nnetwork_mode = "no-network"\n',
    TEST: """\
        #!/bin/bash
        grep -rl NEVER-SHIPPED /installed-agent/agent-*/ && exit
        [ "$(cat /app/out.txt) $(python) $(node)" = 'hello of-the-task of-the-task' ]
        echo $((1 - $?)) > /logs/verifier/reward.txt
        """,
}

PROJECT = """\
[project]
name = "mine"
version = "1.0"
dependencies = ["idna", "helper"]
scripts = { my-agent = "mine:main" }

[build-system]
requires = ["hatchling"]
build-backend = "hatchling.build"

[tool.uv.sources]
helper = { path = "helper" }

[tool.hatch.build.targets.wheel]
packages = ["src/mine"]
force-include = { "." = "everything" }
ignore-vcs = true

[tool.pytest-harbor.agents.mine]
python = "."
command = "my-agent && python -c 'import mine'"
"""

AGENT = """\
import sqlite3, ssl, subprocess, sys
import helper, idna

def main():
    print("idna", idna.__version__, helper.WORD, subprocess.getoutput("python"))
    subprocess.run([sys.executable, "-I", "-c", "import idna, mine"], check=True)
    assert ssl.create_default_context().get_ca_certs()
    open("out.txt", "w").write("hello\\n")
"""


@pytest.fixture
def own(project):
    project.task(files=TASK | {"tests/expected.txt": "NEVER-SHIPPED"})
    project.write(".gitignore", "private/\ndist/\nnode_modules/\n")
    for name in (".env", "private/key.txt"):
        project.write(name, "NEVER-SHIPPED")
    return project


def said(project):
    return (project.trial / "agent/command.txt").read_text()


def test_python_project_with_a_lock_file_and_a_local_dependency(own):
    own.write("pyproject.toml", PROJECT)
    own.write("src/mine/__init__.py", AGENT)
    (own.path / "src/mine/expected.txt").symlink_to("../../tasks/hello/tests/expected.txt")
    own.write("helper/pyproject.toml", '[project]\nname = "helper"\nversion = "1"\n')
    own.write("helper/src/helper/__init__.py", "WORD = 'first'")
    subprocess.run(["uv", "lock", "--quiet", "--upgrade-package=idna==3.7"], check=True)

    own.run("tasks", agent="mine").assert_outcomes(passed=1)
    assert said(own) == "idna 3.7 first of-the-task\n"

    own.run("tasks", f"--harbor-reuse={own.job}", agent="mine").assert_outcomes(passed=1)
    assert own.trials[0]["reused"]

    own.write("helper/src/helper/__init__.py", "WORD = 'second'")
    run = own.run("tasks", f"--harbor-reuse={own.job}", agent="mine")
    assert said(own) == "idna 3.7 second of-the-task\n"
    run.stdout.no_fnmatch_line("*installing the dependencies*")

    own.write("pyproject.toml", PROJECT.replace('"idna"', '"idna>3.7"'))
    run = own.run("tasks", agent="mine")
    assert run.ret == pytest.ExitCode.USAGE_ERROR
    run.stderr.fnmatch_lines(["*mine cannot be built: reading uv.lock failed*"])


def test_npm_folder_with_a_lock_file_and_compiled_code(own):
    own.write("pyproject.toml", '[tool.pytest-harbor.agents.mine]\nnpm = "."\ncommand = "mine"')
    manifest = {"name": "@us/mine", "version": "1.0.0", "type": "module", "bin": "dist/cli.js"}
    manifest |= {"files": ["dist", "tasks", ".env", "**/*.txt"], "dependencies": {"ms": "2.1.1"}}
    own.write("package.json", json.dumps(manifest))
    subprocess.run(["npm", "install", "--package-lock-only", "--silent"], check=True)
    own.write("package.json", json.dumps(manifest | {"dependencies": {"ms": "^2.1.1"}}))

    run = own.run("tasks", agent="mine")
    run.stderr.fnmatch_lines(["*lacks its program dist/cli.js. Build it first*"])

    own.write(
        "dist/cli.js",
        """
        import { execSync } from "node:child_process";
        import { createRequire } from "node:module";
        import ms from "ms";
        const { version } = createRequire(import.meta.url)("ms/package.json");
        console.log(version, ms("1s"), `${execSync("node; echo hello > out.txt")}`.trim());
        """,
    )
    own.run("tasks", agent="mine").assert_outcomes(passed=1)
    assert said(own) == "2.1.1 1000 of-the-task\n"


def test_packages_from_the_registries_on_two_workers(own):
    own.write("unlocked/pyproject.toml", '[project]\nname = "u"\nversion = "1"\n')
    with (own.path / "unlocked/pyproject.toml").open("a") as file:
        file.write('requires-python = ">=3.13"\noptional-dependencies.more = ["idna"]\n')
    own.write("unlocked/poetry.lock", '[[package]]\nname = "idna"\nversion = "3.6"\n')
    own.write("unlocked/u.py", "import idna, sys\nprint(idna.__version__, sys.version[:4])")
    own.write(
        "pyproject.toml",
        """
        [tool.pytest-harbor.agents]
        pypi = { python = "pygments==2.18.0", command = "echo hello | pygmentize -l text >out.txt" }
        npm = { npm = "semver@7.6.0", command = "timeout 9 semver 1.0.0 && echo hello >out.txt" }
        poetry.python = "unlocked[more]"
        poetry.command = "[ \\"$(python -m u)\\" = '3.6 3.13' ] && echo hello > out.txt"
        """,
    )
    agents = ["--harbor-agent=npm", "--harbor-agent=poetry"]
    own.run("tasks", "-n2", *agents, agent="pypi").assert_outcomes(passed=3)
