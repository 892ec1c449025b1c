"""Reads one commit of a git repository, as archives of its parent and of what it changes."""

import gzip
import io
import os
import subprocess
import tarfile
from collections.abc import Iterable
from pathlib import Path

from pytest_harbor.errors import ConfigError
from pytest_harbor.limits import MIB
from pytest_harbor.text import tail

MOST_BYTES = 1024 * MIB

_SUBMODULE = "160000"
#: Files come out as on Linux, whatever the user's git is set to.
_SETTINGS = ("autocrlf=false", "eol=lf", "symlinks=true", f"attributesFile={os.devnull}")
#: These would point git at another repository, as when we are called from a hook.
_PLACES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")


class Commit:
    """Holds the commit `REPO@REVISION`, in a clone below `scratch`. REPO is never changed."""

    def __init__(self, source: str, scratch: Path) -> None:
        repository, _, revision = source.rpartition("@")
        if not (repository and revision) or ":" in revision:
            raise ConfigError("--from-commit takes REPO@SHA, such as ../project@1a2b3c4")
        self._scratch, self._clone = scratch, scratch / "clone"
        if (folder := Path(os.path.expanduser(repository))).is_dir():
            revision = _resolved(folder, revision)  # A clone lacks names such as origin/main.
            repository = str(folder / _text(_git(folder, "rev-parse", "--git-common-dir")))
        _git(Path(), "clone", "--bare", "--shared", "--template=", "--", repository, self._clone)
        (self._clone / "info").mkdir(exist_ok=True)
        (self._clone / "info" / "attributes").write_text("* -filter\n")
        self.sha = _resolved(self._clone, revision)
        about = self._git("log", "-1", "--no-show-signature", "--format=%P%n%s", self.sha)
        parents, _, self.subject = about.decode(errors="replace").rstrip().partition("\n")
        if not parents:
            raise ConfigError(
                f"{revision} has no parent to start from. If the repository is a shallow clone,"
                " run `git fetch --unshallow` in it."
            )
        self.parent = parents.split()[0]
        #: Each maps a path to its mode and the hash of its content.
        self.before, self.after = self._files(self.parent), self._files(self.sha)
        paths = sorted({*self.before, *self.after})
        self.changed = [path for path in paths if self.before.get(path) != self.after.get(path)]
        both = (*self.before.items(), *self.after.items())
        self.submodules = sorted({path for path, (mode, _) in both if mode == _SUBMODULE})

    def parent_archive(self) -> bytes:
        """Pack the parent's files, with a `.git` that holds that commit and no other object."""
        folder = self._check_out(self.parent)
        _git(folder, "init", "--template=")
        (folder / ".git" / "HEAD").write_text("ref: refs/heads/main\n")
        (folder / ".git" / "shallow").write_text(f"{self.parent}\n")
        objects = self._git("rev-list", "--objects", "--no-object-names", "--no-walk", self.parent)
        _git(
            folder,
            "index-pack",
            "--stdin",
            stdin=self._git("pack-objects", "--stdout", stdin=objects),
        )
        _git(folder, "-c", "core.logAllRefUpdates=false", "update-ref", "HEAD", self.parent)
        _git(folder, "read-tree", "HEAD")
        return _archive(folder, sorted(os.listdir(folder)))

    def archive(self, paths: Iterable[str]) -> bytes:
        """Pack these files as the commit has them, leaving out those that it deletes."""
        return _archive(self._check_out(self.sha), (path for path in paths if path in self.after))

    def _check_out(self, sha: str) -> Path:
        if not (folder := self._scratch / sha).exists():
            folder.mkdir()
            self._git(f"--work-tree={folder}", "read-tree", sha)
            self._git(f"--work-tree={folder}", "checkout-index", "--all")
        return folder

    def _files(self, sha: str) -> dict[str, tuple[str, str]]:
        found, total = {}, 0
        for entry in filter(None, os.fsdecode(self._git("ls-tree", "-rlz", sha)).split("\0")):
            about, _, path = entry.partition("\t")
            mode, _, content, size = about.split()
            found[path], total = (mode, content), total + (int(size) if size.isdigit() else 0)
        if total > MOST_BYTES:
            raise ConfigError(f"the files of {sha:.12} exceed the limit of {MOST_BYTES // MIB} MiB")
        return found

    def _git(self, *arguments: str, stdin: bytes = b"") -> bytes:
        return _git(self._clone, "--git-dir=.", *arguments, stdin=stdin)


def _resolved(repository: Path, revision: str) -> str:
    _git(repository, "rev-parse", "--git-dir")
    try:
        name = f"{revision}^{{commit}}"
        return _text(_git(repository, "rev-parse", "--verify", "--end-of-options", name))
    except ConfigError:
        raise ConfigError(
            f"the repository has no commit {revision}. If no branch or tag leads to it, fetch it"
            " into a clone, and name that clone's folder."
        ) from None


def _git(folder: Path, *arguments: str | Path, stdin: bytes = b"") -> bytes:
    settings = [word for setting in _SETTINGS for word in ("-c", f"core.{setting}")]
    env = {name: value for name, value in os.environ.items() if name not in _PLACES}
    command = ["git", "-C", str(folder), *settings, *map(str, arguments)]
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, env=env)
    except FileNotFoundError:
        raise ConfigError("--from-commit needs git; install it") from None
    if done.returncode:
        raise ConfigError(f"git cannot read the repository:\n{tail(done.stderr)}")
    return done.stdout


def _text(output: bytes) -> str:
    return os.fsdecode(output).removesuffix("\n")


def _archive(folder: Path, names: Iterable[str]) -> bytes:
    """Pack files without their owners and times, and with modes that ignore our umask."""

    def plain(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.uid = member.gid = member.mtime = 0
        member.uname = member.gname = ""
        member.mode = 0o755 if member.mode & 0o100 else 0o644
        return member

    buffer = io.BytesIO()
    with (
        gzip.GzipFile(fileobj=buffer, mode="wb", compresslevel=6, mtime=0) as stream,
        tarfile.open(fileobj=stream, mode="w", format=tarfile.GNU_FORMAT) as archive,
    ):
        for name in names:
            archive.add(folder / name, name, filter=plain)
    return buffer.getvalue()
