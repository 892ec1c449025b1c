"""Artifacts between containers that are only archives in memory."""

import io
import json
import os
import tarfile
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from pytest_harbor import paths
from pytest_harbor.environments import unpacking
from pytest_harbor.environments.container import Container
from pytest_harbor.errors import CollectHookError, ContainerDiedError, RegradeError
from pytest_harbor.masking import Secrets
from pytest_harbor.tasks.config import Artifact, CollectHook
from pytest_harbor.trials.artifacts import Artifacts

FOLDER = None


class ArchiveContainer(Container):
    """Serves `files`, in which bytes are a file and text is a link, and keeps what it is sent."""

    workdir = "/app"

    def __init__(self, files=None, run=lambda: 0, **sidecars):
        self.files, self.run, self.sidecars = files or {}, run, sidecars
        self.secrets = Secrets()

    def service(self, name):
        return self.sidecars.get(name, self)

    def run_command(self, command, stdout, stderr):
        stdout(b"\0" * 99)  # The image has nothing at any path.
        return self.run()

    @contextmanager
    def get_archive(self, path):
        if path not in self.files:
            raise FileNotFoundError(path)
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w") as archive:
            for name, content in self.files.items():
                if f"{name}/".startswith(f"{path}/"):
                    member = tarfile.TarInfo("top" + name.removeprefix(path))
                    if content is FOLDER:
                        member.type = tarfile.DIRTYPE
                    elif isinstance(content, str):
                        member.type, member.linkname = tarfile.SYMTYPE, content
                    else:
                        member.size = len(content)
                    archive.addfile(member, io.BytesIO(content) if member.size else None)
        buffer.seek(0)
        yield buffer

    def put_archive(self, archive):
        with tarfile.open(fileobj=archive) as tar:
            for member in tar:
                content = tar.extractfile(member).read() if member.isreg() else member.linkname
                self.files[f"/{member.name}"] = FOLDER if member.isdir() else content


def artifacts_in(folder, declared, hooks=()):
    trial = SimpleNamespace(step_folder=lambda _: folder, log=len)
    step = SimpleNamespace(
        name=None,
        artifacts=[Artifact.model_validate(each) for each in declared],
        collect=[CollectHook(command=command) for command in hooks],
        verifier=SimpleNamespace(separate=True, user=None, uploads_tests=True),
    )
    return Artifacts(trial, step)


def graded(folder, agent, declared=("/app",)):
    with artifacts_in(folder / "first", declared) as artifacts:
        artifacts.collect(agent, may_stop_main=False)
        artifacts.restore(verifier := ArchiveContainer())
    return verifier.files


def regraded(folder, declared=("/app",)):
    with artifacts_in(folder / "second", declared) as artifacts:
        artifacts.load_recorded(folder / "first")
        artifacts.restore(verifier := ArchiveContainer())
    return verifier.files


def test_names_that_the_disk_takes_for_one_all_arrive(tmp_path, monkeypatch):
    path_of = unpacking.Download._path
    monkeypatch.setattr(unpacking.Download, "_path", lambda self, name: path_of(self, name.lower()))
    monkeypatch.setattr(os, "listdir", lambda _: ["as it was first spelled"])
    files = {"/app": FOLDER, "/app/make": b"small", "/app/Make": b"capital"}

    assert graded(tmp_path, ArchiveContainer(files)) == files
    assert (tmp_path / "first/artifacts/app/make").read_bytes() == b"small"
    assert regraded(tmp_path) == files


def test_secrets_reach_the_verifier_and_no_file_of_the_host(tmp_path):
    files = {"/app": FOLDER, "/app/sk-12345": b"sk-12345", "/app/link": "/sk-12345"}
    agent = ArchiveContainer(files)
    agent.secrets.add("KEY", "sk-12345")

    assert graded(tmp_path, agent) == files
    for path in tmp_path.rglob("*"):
        assert b"sk-12345" not in bytes(path) + (path.read_bytes() if path.is_file() else b"")
    with pytest.raises(RegradeError, match="secrets were masked"):
        regraded(tmp_path)


def test_an_archive_cannot_write_through_its_own_link_or_climb(tmp_path):
    sound = {"/app": FOLDER, "/app/bin": "/usr/bin"}
    agent = ArchiveContainer(sound | {"/app/bin/diff": b"x", "/app/../tests/test.sh": b"x"})

    assert graded(tmp_path, agent) == sound


@pytest.mark.parametrize("evidence", [{}, {"/app/log": FOLDER, "/app/log/true": b"1"}])
@pytest.mark.parametrize("planted", [{"/app/log": FOLDER, "/app/log/x": b""}, {"/app/log": "."}])
def test_the_agent_cannot_plant_a_sidecars_evidence(tmp_path, planted, evidence):
    agent = ArchiveContainer({"/app": FOLDER} | planted, api=ArchiveContainer(evidence))
    declared = [{"source": "/app/log", "service": "api"}, "/app"]

    assert graded(tmp_path, agent, declared) == {"/app": FOLDER} | evidence
    assert regraded(tmp_path, declared) == {"/app": FOLDER} | evidence


def test_artifacts_with_one_destination_both_arrive(tmp_path):
    files = {"/a": b"1", "/b": b"2"}
    declared = [{"source": source, "destination": "same"} for source in files]

    assert graded(tmp_path, ArchiveContainer(files), declared) == files
    assert regraded(tmp_path, declared) == files


def test_a_deep_tree_is_quick_and_leaves_the_job_folder_shallow(tmp_path):
    files = {"/app" + "/a" * depth: FOLDER for depth in range(1900)}
    files["/app" + "/a" * 1900] = b"end"
    declared = [{"source": "/app", "exclude": ["*.o", "b/*/c"]}]
    start = time.process_time()

    assert graded(tmp_path, ArchiveContainer(files), declared) == files
    assert regraded(tmp_path, declared) == files
    assert time.process_time() - start < 15
    assert max(name.count("/") for name, _ in paths.walk_tree(tmp_path)) < 250


@pytest.mark.parametrize("damage", [os.unlink, lambda path: path.write_bytes(b"a\r\n")])
def test_a_damaged_copy_is_not_regraded(tmp_path, damage):
    graded(tmp_path, ArchiveContainer({"/app": FOLDER, "/app/.hidden": b"a\n"}))
    damage(tmp_path / "first/artifacts/app/.hidden")

    with pytest.raises(RegradeError, match=r"\.hidden is lost or changed"):
        regraded(tmp_path)


def test_a_manifest_without_members_is_regraded_unless_something_is_known_to_lack(tmp_path):
    files, declared = {"/app": FOLDER, "/app/out": b"1", "/app/link": "out"}, ["/app", "/app/out"]
    graded(tmp_path, ArchiveContainer(files), declared)
    manifest = tmp_path / "first/artifacts/manifest.json"
    manifest.write_text(
        json.dumps([e | {"members": None} for e in json.loads(manifest.read_text())])
    )

    assert regraded(tmp_path, declared) == files
    (tmp_path / "first/trial.log").write_text("12:00 left out of /app as unsafe: ['app/python']")
    with pytest.raises(RegradeError, match="were left out"):
        regraded(tmp_path, declared)
    (tmp_path / "first/artifacts/app/python").symlink_to("/usr/bin/python")
    with pytest.raises(RegradeError, match="links that lead out"):
        regraded(tmp_path, declared)


def die():
    raise ContainerDiedError("it stopped")


@pytest.mark.parametrize(
    ("run", "error"), [(lambda: 1, CollectHookError), (die, ContainerDiedError)]
)
def test_artifacts_are_stored_before_a_hooks_failure_is_raised(tmp_path, run, error):
    with (
        artifacts_in(tmp_path, ["/out"], ["export"]) as artifacts,
        pytest.raises(error, match="export"),
    ):
        artifacts.collect(ArchiveContainer({"/out": b"1"}, run), may_stop_main=False)

    assert (tmp_path / "artifacts/out").read_bytes() == b"1"
