"""Tells whether a git repository in the agent's image holds a file, on any ref or on none.

It needs no git, in the image or on the host: an object's name is a hash of its content, and stands
in a file's path or in the index of a pack.
"""

import hashlib
import posixpath
import re
from collections.abc import Mapping
from dataclasses import dataclass

from pytest_harbor.environments.bulk_files import File, read_files
from pytest_harbor.environments.container import Container

#: Shorter files are equal by chance.
_LEAST_BYTES = 16
_MOST_REFS_NAMED = 5


@dataclass(frozen=True)
class Repository:
    #: Its `.git` folder.
    path: str
    #: The refs besides the one that is checked out.
    other_refs: list[str]
    loose_objects: set[str]
    pack_indexes: list[bytes]
    #: The index of the working tree, which names the objects that the agent is meant to see.
    index: bytes

    def __str__(self) -> str:
        refs = ", ".join(self.other_refs[:_MOST_REFS_NAMED])
        return f"the git repository {self.path}" + (f" (other refs: {refs})" if refs else "")

    @property
    def fix(self) -> str:
        return (
            "unless finding it there is the task, end the image's build with a repository that has"
            " no later commit: delete the other branches, tags and remotes, then run `git reflog"
            " expire --expire=now --all && git gc --prune=now`"
        )

    def gives_away(self, content: bytes) -> bool:
        """Return whether it holds a file with this content that is not checked out."""
        blob = b"blob %d\0%s" % (len(content), content)
        names = (hashlib.sha1(blob, usedforsecurity=False).digest(), hashlib.sha256(blob).digest())
        return len(content) >= _LEAST_BYTES and any(
            name not in self.index
            and (
                name.hex() in self.loose_objects or any(name in pack for pack in self.pack_indexes)
            )
            for name in names
        )


def find_repositories(container: Container, listing: Mapping[str, File]) -> list[Repository]:
    heads = (posixpath.dirname(path) for path in listing if path.endswith("/HEAD"))
    return [
        _read(container, listing, each) for each in sorted(heads) if f"{each}/objects" in listing
    ]


def _read(container: Container, listing: Mapping[str, File], folder: str) -> Repository:
    inside = [path.removeprefix(f"{folder}/") for path in listing if path.startswith(f"{folder}/")]
    names = [
        name for name in inside if re.fullmatch(r"HEAD|index|packed-refs|objects/pack/.*idx", name)
    ]
    read = read_files(
        container, {f"{folder}/{name}": listing[f"{folder}/{name}"] for name in names}
    )
    contents = {name: file.content or b"" for name in names if (file := read[f"{folder}/{name}"])}
    refs = {
        name for name in inside if name.startswith("refs/") and listing[f"{folder}/{name}"].is_plain
    }
    refs |= set(re.findall(r"refs/\S+", contents.get("packed-refs", b"").decode(errors="replace")))
    loose = (re.fullmatch(r"objects/(\w\w)/(\w+)", name) for name in inside)
    return Repository(
        path=folder,
        other_refs=sorted(refs - set(contents.get("HEAD", b"").decode(errors="replace").split())),
        loose_objects={match[1] + match[2] for match in loose if match},
        pack_indexes=[content for name, content in contents.items() if name.endswith("idx")],
        index=contents.get("index", b""),
    )
