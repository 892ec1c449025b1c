"""Fetches commits into a cache, where they never change."""

import hashlib
import os
import re
import shutil
import subprocess
import time
from collections.abc import Collection
from pathlib import Path
from urllib.parse import unquote

from filelock import FileLock

from pytest_harbor.errors import ConfigError
from pytest_harbor.paths import resolves_inside, walk_tree
from pytest_harbor.tasks.links import datasets_folder
from pytest_harbor.text import tail

_COMMIT = re.compile(r"[0-9a-f]{40}", re.IGNORECASE)
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")
_LOGIN = re.compile(r"(https?://)([^/:]*)(?::([^/]*))?@([^/]*)", re.IGNORECASE)
_USER, _PASSWORD = "PYTEST_HARBOR_GIT_USER", "PYTEST_HARBOR_GIT_PASSWORD"
_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.autocrlf=false",
    "core.fsmonitor=false",
    # Without these, git silently leaves a pointer in place of each file that LFS holds.
    "filter.lfs.process=git-lfs filter-process",
    "filter.lfs.required=true",
)
# In a git hook these are set, and would aim our commands at the user's own repository.
_OWN_REPOSITORY = re.compile(r"GIT_(DIR|COMMON_DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY)")


def without_credentials(text: str) -> str:
    return _CREDENTIALS.sub("", text)


def repository_name(url: str) -> str:
    last = re.split(r"[/:]", url.rstrip("/").removesuffix(".git").rstrip("/"))[-1]
    return last.lstrip(".") or "repository"


def pin(url: str, ref: str | None) -> str:
    """Return the commit that a branch or tag is at. A commit's full id needs no network."""
    if ref and _COMMIT.fullmatch(ref):
        return ref.lower()
    ref = ref or "HEAD"
    listing = _git(url, "ls-remote", "--", url, ref, f"{ref}^{{}}")
    commits = {name: commit for commit, name in map(str.split, listing.splitlines())}
    # An annotated tag's commit is listed with ^{}.
    tag = f"refs/tags/{ref}"
    for name in (f"{ref}^{{}}", ref, f"{tag}^{{}}", tag, f"refs/heads/{ref}"):
        if name in commits:
            return commits[name]
    raise ConfigError(
        f"{without_credentials(url)} has no branch or tag {ref!r}; a commit needs all 40 digits"
    )


def checkout(url: str, commit: str, folders: Collection[str]) -> Path:
    """Return a folder with the files of `commit`. With `folders`, others may be left out."""
    wanted = [] if "." in folders else sorted(folders)
    key = hashlib.sha256(repr((without_credentials(url), wanted)).encode()).hexdigest()[:12]
    entry = _cache() / f"{commit}-{key}"
    name = repository_name(url)  # It also names a task that is the whole repository.
    with FileLock(f"{entry}.lock"):
        if not entry.is_dir():
            draft = entry.with_suffix(".draft")
            shutil.rmtree(draft, ignore_errors=True)
            try:
                _fetch(url, commit, wanted, draft / name)
                draft.rename(entry)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
        os.utime(entry)
    return entry / name


def prune_checkouts(older_than_sec: float) -> list[Path]:
    removed = []
    for entry in sorted(path for path in _cache().glob("*-*") if path.is_dir()):
        with FileLock(entry.with_suffix(".lock")):
            if entry.exists() and time.time() - entry.stat().st_mtime >= older_than_sec:
                # Renamed first, so that a half-removed checkout is never taken for a whole one.
                shutil.rmtree(entry.rename(entry.with_suffix(".draft")))
                removed.append(entry)
    return removed


def _cache() -> Path:
    folder = datasets_folder()
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    # CI often keeps caches inside the project. pytest does not look into what it takes for a
    # virtual environment, which its older versions tell by the second file.
    (folder / "bin").mkdir(exist_ok=True)
    for name in ("pyvenv.cfg", "bin/activate"):
        (folder / name).touch()
    return folder


def _fetch(url: str, commit: str, folders: list[str], target: Path) -> None:
    target.mkdir(parents=True)
    there = ("-C", str(target))
    _git(url, *there, "init", "--quiet", "--template=")
    _git(url, *there, "remote", "add", "--", "origin", url)
    if folders:
        _git(url, *there, "sparse-checkout", "set", "--cone", "--stdin", given="\n".join(folders))
    sparse = ["--filter=blob:none"] if folders else []
    _git(url, *there, "fetch", "--quiet", "--depth=1", *sparse, "origin", commit)
    _git(url, *there, "checkout", "--quiet", "--detach", commit)
    if any(_links_to_the_rest(target / folder, target) for folder in folders):
        _git(url, *there, "sparse-checkout", "disable")
    shutil.rmtree(target / ".git")


def _links_to_the_rest(folder: Path, repository: Path) -> bool:
    """Tell whether a link in `folder` leads to a part of the repository that was left out."""
    entries = walk_tree(folder) if folder.is_dir() and not folder.is_symlink() else ()
    links = (Path(entry) for _, entry in entries if entry.is_symlink())
    return any(
        resolves_inside(link, repository) and not resolves_inside(link, folder) for link in links
    )


def _login(url: str) -> tuple[str, list[str], dict[str, str]]:
    """Return the URL, options and variables for git to log in, with no secret in an argument."""
    if not (match := _LOGIN.match(url)):
        return url, [], {}
    scheme, user, password, host = match.groups(default="")
    section = f"credential.{scheme}{host}"
    options = [f"--config-env={section}.username={_USER}"]
    if password:  # Otherwise the user's own helpers may know it, and are asked first.
        options += ["-c", f"{section}.helper="]
    options += ["-c", f"{section}.helper=!printf 'password=%s\\n' \"${_PASSWORD}\"; :"]
    # git sends no login without a name, and a host that takes a token alone accepts any.
    variables = {_USER: unquote(user) or "git", _PASSWORD: unquote(password)}
    return scheme + host + url[match.end() :], options, variables


def _git(url: str, *arguments: str, given: str = "") -> str:
    env = {name: value for name, value in os.environ.items() if not _OWN_REPOSITORY.fullmatch(name)}
    env |= {"GIT_TERMINAL_PROMPT": "0", "GIT_ALLOW_PROTOCOL": "file:git:http:https:ssh"}
    env.pop("GIT_LFS_SKIP_SMUDGE", None)
    bare, options, login = _login(url)
    options += [word for each in _SETTINGS for word in ("-c", each)]
    command = ["git", *options, *(bare if word == url else word for word in arguments)]
    try:
        done = subprocess.run(command, input=given.encode(), capture_output=True, env=env | login)
    except FileNotFoundError:
        raise ConfigError("a dataset is fetched with git, which is not installed") from None
    if done.returncode:
        problem = f"git could not fetch {bare}:\n{tail(done.stderr)}"
        if b"git-lfs" in done.stderr and not shutil.which("git-lfs"):
            problem += "\nIt keeps files in Git LFS; install git-lfs."
        raise ConfigError(without_credentials(problem))
    return done.stdout.decode(errors="replace")
