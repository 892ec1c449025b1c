"""Finds the files that compose will read, before it reads them."""

import os
import re
from pathlib import Path

from yaml import Node

from pytest_harbor import limits
from pytest_harbor.tasks.compose.access import Access
from pytest_harbor.tasks.files import read_text
from pytest_harbor.tasks.yaml_nodes import documents_of, items_of, pairs_of, paths_of, values_of

_Folders = tuple[Path, ...]

_CONTEXT_DIR = "${CONTEXT_DIR}"
# A variable, the home folder or a remote source.
_NOT_A_PLAIN_PATH = re.compile(r"[$:\0]|^~|^github\.com/")


class Inputs:
    """Follows `include`, `extends`, `env_file` and `.env`, and has each path judged first."""

    def __init__(self, compose_file: Path, access: Access) -> None:
        self._project = compose_file.parent
        self._access = access
        self._seen: set[tuple[Path, frozenset[Path]]] = set()
        self.texts: list[str] = []
        self._dotenv(self._project)
        for file in self._locate(compose_file.name, (self._project,), "the file itself"):
            self._scan(file, (self._project,))

    def _scan(self, file: Path, folders: _Folders) -> None:
        if (visit := (file.resolve(), frozenset(map(Path.resolve, folders)))) in self._seen:
            return
        self._seen.add(visit)
        documents = documents_of(self._read(file), file)
        for entry in items_of(values_of(documents, "include")):
            self._include(entry, folders)
        for name, service in pairs_of(values_of(documents, "services")):
            for key in ("env_file", "label_file"):
                for path in paths_of(values_of([service], key)):
                    self._read_all(path, folders, f"service {name}: {key}")
            for path in paths_of(values_of(values_of([service], "extends"), "file")):
                for base in self._locate(path, folders, f"service {name}: extends"):
                    self._scan(base, (*folders, base.parent))

    def _include(self, entry: Node, folders: _Folders) -> None:
        files = [
            file for path in paths_of([entry]) for file in self._locate(path, folders, "include")
        ]
        projects = [file.parent for file in files]
        for path in paths_of(values_of([entry], "project_directory")):
            projects += self._locate(path, folders, "include: project_directory")
        for path in paths_of(values_of([entry], "env_file")):
            self._read_all(path, folders, "include: env_file")
        for project in projects:
            self._dotenv(project)
        for file in files:
            self._scan(file, (*folders, *projects))

    def _dotenv(self, folder: Path) -> None:
        self._read_all(".env", (folder,), "the variables file")

    def _read_all(self, path: str, folders: _Folders, where: str) -> None:
        for file in self._locate(path, folders, where):
            if not file.is_dir():
                self._read(file)

    def _read(self, file: Path) -> str:
        self.texts.append(read_text(file, limits.TASK_TOML_BYTES))
        return self.texts[-1]

    def _locate(self, path: str, folders: _Folders, where: str) -> list[Path]:
        """List all that `path` may mean: versions of compose differ on its base folder."""
        if _NOT_A_PLAIN_PATH.search(path.removeprefix(_CONTEXT_DIR)):
            self._access.require(f"{where} names {path}, which may lie outside the task")
            return []
        path = path.replace(_CONTEXT_DIR, str(self._project))
        found = []
        for folder in dict.fromkeys(folders):
            # Compose drops `x/..` from a relative path; the kernel follows `x` if it is a link.
            for file in dict.fromkeys([Path(os.path.normpath(folder / path)), folder / path]):
                if folder == folders[-1] or os.path.lexists(file):
                    self._access.require_inside(file, where)
                if os.path.exists(file):
                    found.append(file)
        return found
