import base64
import functools
import json
import os
import shutil
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
import requests  # noqa: F401  (pytester half unloads what is first imported during a test)
from hypothesis import given
from hypothesis import strategies as st

from cases import SOLVE, TOML, bash
from pytest_harbor.errors import ConfigError
from pytest_harbor.tasks.datasets.checkouts import prune_checkouts
from pytest_harbor.tasks.datasets.sources import Source, fetch
from pytest_harbor.tasks.task import Task
from repositories import Repository, collected


@pytest.fixture
def repo(project, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(project.path / "cache"))
    return Repository(tmp_path / "bench.git")


def names(text, base, registry=None):
    return list(fetch(Source.parse(text, registry), base).tasks)


WORD = st.from_regex(r"[a-z][a-z0-9.-]{0,5}", fullmatch=True)
PATH = st.lists(WORD, min_size=1, max_size=3).map("/".join)
START = st.sampled_from(["https://host/", "ssh://git@host:22/", "git@host:", "file:///", "./", "/"])


@given(START, PATH, st.none() | PATH, st.none() | PATH)
def test_a_source_is_split_into_url_ref_and_path(start, rest, ref, path):
    text = start + rest + (f"@{ref}" if ref else "") + (f"#{path}" if path else "")
    assert Source.parse(text) == Source(url=start + rest, ref=ref, path=path)


def test_nothing_of_a_repository_runs_on_the_host_but_the_projects_conftest_applies(project, repo):
    trap = f"open({str(project.path / 'sprung')!r}, 'w')\n"
    repo.add("tasks/one", "tasks/group/two")
    for folder in (repo.path, repo.path / "tasks"):
        for name in ("conftest.py", "__init__.py", "test_trap.py"):
            (folder / name).write_text(trap)
        (folder / "pytest.ini").write_text("[pytest]\nharbor_trials = 3\n")
    commit = repo.commit()
    project.task("local")
    project.write(
        "conftest.py",
        "import pytest\n"
        "def pytest_harbor_metrics(result): return {'hook': 1}\n"
        "@pytest.fixture(autouse=True)\n"
        "def note(harbor_task): open(harbor_task.name + '.seen', 'w').close()\n",
    )
    result = project.run(f"--harbor-dataset={repo.url}", "-n2")
    result.assert_outcomes(passed=2)
    result.stdout.fnmatch_lines([f"harbor: dataset {repo.url}@{commit}#tasks"])
    assert [(t["task"], t["node_id"], t["numbers"]["hook"]) for t in project.trials] == [
        ("two", "harbor-datasets/bench/group/two/task.toml::oracle-1", 1),
        ("one", "harbor-datasets/bench/one/task.toml::oracle-1", 1),
    ]
    assert (project.path / "one.seen").exists()
    config = json.loads((project.job / "config.json").read_text())
    assert all(commit in task["path"] for task in config["tasks"])

    # The cache lies in the project, as it often does in CI.
    assert len(collected(project.run(".", "--collect-only", "-q"))) == 1
    assert not (project.path / "sprung").exists()


def test_datasets_go_with_paths_keywords_and_lint(project, repo):
    repo.add("tasks/one", "tasks/two")
    project.task("local")
    dataset = f"--harbor-dataset={repo.url}"
    assert collected(project.run(dataset, "tasks", "-k", "not two", "--collect-only", "-q")) == [
        "tasks/local/task.toml::oracle-1",
        "harbor-datasets/bench/one/task.toml::oracle-1",
    ]
    project.pytest(dataset, "--harbor-lint").assert_outcomes(passed=2)


def test_a_ref_is_pinned_and_a_commit_is_fetched_only_once(project, repo):
    first = repo.add("tasks/one")
    repo.git("tag", "--annotate", "--message=One", "v1")
    repo.git("branch", "feature/x")
    assert names(repo.url, project.path) == ["one"]
    repo.add("tasks/two", "more/three")
    assert names(repo.url, project.path) == ["one", "two"]
    assert names(f"{repo.url}@main#more", project.path) == ["more/three"]
    assert names(f"{repo.url}#tasks/two", project.path) == ["two"]
    for ref in ("v1", "feature/x"):
        assert fetch(Source.parse(f"{repo.url}@{ref}"), project.path).origin.endswith(
            f"@{first}#tasks"
        )
    shutil.rmtree(repo.path)
    assert names(f"{repo.url}@{first}", project.path) == ["one"]


def test_a_repository_may_be_one_task(project, repo):
    repo.add(".")
    result = project.run(f"--harbor-dataset={repo.url}", "--collect-only", "-q")
    assert collected(result) == ["harbor-datasets/bench/task.toml::oracle-1"]


def test_the_users_git_settings_change_no_file(project, repo, monkeypatch):
    repo.add("tasks/one")
    project.write(".gitconfig", "[core]\nautocrlf = true\n")
    monkeypatch.setenv("GIT_DIR", str(project.path / "own.git"))
    task = fetch(Source.parse(repo.url), project.path).tasks["one"]
    assert b"\r" not in (task / SOLVE).read_bytes()
    assert not (project.path / "own.git").exists()


def test_a_pointer_never_stands_in_for_a_file_of_git_lfs(project, repo, tmp_path, monkeypatch):
    pointer = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 9\n"
    repo.add("tasks/one", files={"tests/data.bin": pointer, ".gitattributes": "*.bin filter=lfs\n"})
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    with pytest.raises(ConfigError, match="install git-lfs"):
        names(repo.url, project.path)


class GitServer(BaseHTTPRequestHandler):
    """Git's own CGI program, behind the server's `login`."""

    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers["Authorization"] != f"Basic {base64.b64encode(self.server.login).decode()}":
            self.wfile.write(b"HTTP/1.0 401 Who\r\nWWW-Authenticate: Basic\r\n\r\n")
            return
        path, _, query = self.path.partition("?")
        request = {
            "PATH": os.environ["PATH"],
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
            "PATH_TRANSLATED": f"{self.server.root}{path}",
            "QUERY_STRING": query,
            "REQUEST_METHOD": self.command,
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
        }
        reply = subprocess.check_output(["git", "http-backend"], input=body, env=request)
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + reply)

    def do_POST(self):
        self.do_GET()


@pytest.mark.parametrize(
    ("given", "stored", "login"),
    [
        ("bob:made-up%2F$x", "stale", b"bob:made-up/$x"),
        ("made-up", None, b"made-up:"),
        (":made-up", None, b"git:made-up"),
        ("bob", "made-up", b"bob:made-up"),
    ],
)
def test_a_login_reaches_the_server_and_no_command_line(
    project, repo, monkeypatch, given, stored, login
):
    repo.add("tasks/one")
    commands = project.path / "commands"
    monkeypatch.setenv("GIT_TRACE", str(commands))
    with ThreadingHTTPServer(("127.0.0.1", 0), GitServer) as server:
        server.login, server.root = login, repo.path.parent
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        host = f"127.0.0.1:{server.server_port}"
        if stored:
            project.write(".gitconfig", "[credential]\nhelper = store\n")
            project.write(".git-credentials", f"http://bob:{stored}@{host}\n")
        assert names(f"http://{given}@{host}/bench.git#tasks", project.path) == ["one"]
        server.shutdown()
    assert "remote-http" in commands.read_text()
    assert "made-up" not in commands.read_text()


@pytest.fixture
def registry(project, repo):
    old = repo.add("sets/one", files={SOLVE: bash("true")})
    new = repo.add("sets/one", "sets/two", "sets/unlisted")

    def entry(version, commit, *tasks):
        listed = [
            {"name": task, "git_url": repo.url, "git_commit_id": commit, "path": f"sets/{task}"}
            for task in tasks
        ]
        return {"name": "greet", "version": version, "description": "", "tasks": listed}

    local = {"name": "local", "version": "1", "tasks": [{"name": "hello", "path": "tasks/hello"}]}
    entries = [entry("1.9", old, "one"), entry("1.10", new, "one", "two"), local]
    return project.write("registry.json", "\ufeff" + json.dumps(entries))


def test_a_registry_gives_each_versions_commit(project, registry):
    option = "--harbor-registry=registry.json"
    project.run("--harbor-dataset=greet@1.9", option).assert_outcomes(failed=1)
    assert project.trials[0]["node_id"] == "harbor-datasets/greet/one/task.toml::oracle-1"
    assert names("greet", project.path, "registry.json") == ["one", "two"]


def test_a_registry_may_list_folders_of_the_same_name(project, repo):
    paths = ["a/task", "b/task", "b/other"]
    repo.add(*paths)
    tasks = [{"path": path, "git_url": repo.url} for path in paths]
    project.write("registry.json", json.dumps([{"name": "set", "version": "1", "tasks": tasks}]))

    assert names("set", project.path, "registry.json") == ["a/task", "b/task", "other"]


def test_a_registry_on_a_server_cannot_name_local_folders(project, registry):
    project.task()
    assert names("local", project.path, "registry.json") == ["hello"]
    handler = functools.partial(SimpleHTTPRequestHandler, directory=project.path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://me:password@127.0.0.1:{server.server_port}/registry.json"
        assert names("greet@1.9", project.path, url) == ["one"]
        with pytest.raises(ConfigError, match=r"^http://127.*names folders of this machine"):
            names("local", project.path, url)
        with pytest.raises(ConfigError, match="404") as failure:
            names("greet", project.path, url + ".gone?token=password")
        assert "password" not in str(failure.value)
        with pytest.raises(ConfigError, match=r"registry\.json has no greet@2"):
            names("greet@2", project.path, url + "?token=password")
        server.shutdown()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("URL@nope", "no branch or tag 'nope'"),
        (f"URL@{'0' * 40}", "git could not fetch"),
        ("URL-gone", "git could not fetch"),
        ("URL#nothing", "has no task"),
        ("URL#../up", "leads out"),
        ("URL#link", "links out"),
        ("org/name@latest", "neither URL"),
        ("other", "no dataset 'other'. It has: greet, local"),
        ("greet@3", "no greet@3. It has: 1.9, 1.10"),
    ],
)
def test_a_wrong_source_is_named(project, repo, registry, text, message):
    (repo.path / "link").symlink_to(project.task())
    repo.commit()
    with pytest.raises(ConfigError, match=message):
        names(text.replace("URL", repo.url), project.path, "registry.json")


def test_a_part_of_a_repository_comes_with_what_its_tasks_link_to(project, repo):
    repo.add("set/one", "lib/base")
    shutil.rmtree(repo.path / "set/one/environment")
    (repo.path / "set/one/environment").symlink_to("../../lib/base/environment")
    repo.commit()

    (folder,) = fetch(Source.parse(f"{repo.url}#set"), project.path).tasks.values()

    assert list(Task.load(folder).problems()) == []


def test_a_name_without_a_registry_is_a_usage_error(project):
    result = project.run("--harbor-dataset=greet@1")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*--harbor-registry=*"])


def test_only_stale_checkouts_are_pruned(project, repo):
    repo.add("tasks/one")
    task = fetch(Source.parse(repo.url), project.path).tasks["one"]
    assert prune_checkouts(3600) == []
    assert task.is_dir()
    assert len(prune_checkouts(0)) == 1
    assert not task.exists()
    assert names(repo.url, project.path) == ["one"]


def test_filters_match_folder_and_package_names_and_read_each_task_once(project, monkeypatch):
    for name in ("a1", "a2", "b1", "c1"):
        project.task(name, {TOML: f'[task]\nname = "org/{name}-package"'})
    loaded, load = [], Task.load
    monkeypatch.setattr(Task, "load", lambda path: loaded.append(path) or load(path))

    found = fetch(Source(path="tasks", only=["c1", "a?", "org/b1-package"]), project.path)
    assert [task.name for task in found.tasks.values()] == ["a1", "a2", "b1", "c1"]
    assert len(loaded) == 4

    found = fetch(Source(path="tasks", never=["org/a*", "c1", "absent"]), project.path)
    assert [task.name for task in found.tasks.values()] == ["b1"]


def test_tasks_are_not_lost_to_a_link_or_a_misspelt_filter(project, repo):
    repo.add("set/good", "lib/bad")
    with pytest.raises(ConfigError, match="named like 'typo'"):
        fetch(Source(url=repo.url, only=["good", "typo"]), project.path)

    (repo.path / "set/bad").symlink_to("../lib/bad")
    repo.commit()

    with pytest.raises(ConfigError, match="set/bad is a link"):
        names(f"{repo.url}#set", project.path)
    assert len(fetch(Source(path=str(repo.path / "set")), project.path).tasks) == 2
