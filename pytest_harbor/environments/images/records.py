"""What the host remembers about images: who is building one, and which are still in use."""

import hashlib
import json
import os
import time
from pathlib import Path

from pytest_harbor import errors
from pytest_harbor.environments import cache


class BuildCache:
    def __init__(self) -> None:
        self._folder = cache.root() / "images"

    @property
    def label(self) -> str:
        """On each image that this cache's owner built."""
        return f"pytest-harbor.cache={hashlib.sha256(bytes(self._folder)).hexdigest()[:16]}"

    def lock_file(self, image: str) -> Path:
        return self._file(image, "lock")

    def note_failure(self, image: str, job_id: str, error: errors.TrialError) -> None:
        failure = json.dumps([type(error).__name__, str(error)])
        self._file(image + job_id, "failed").write_text(failure)

    def failure(self, image: str, job_id: str) -> errors.TrialError | None:
        """How the build failed earlier in this job, in any worker."""
        path = self._file(image + job_id, "failed")
        if not path.exists():
            return None
        kind, message = json.loads(path.read_text())
        error: errors.TrialError = getattr(errors, kind)(message)
        return error

    def note_use(self, recipe: str, source: Path, image: str) -> None:
        """`image` is now what `recipe` gives, and supersedes what it gave before."""
        self._file(recipe, "used").write_bytes(os.fsencode(f"{image} {source}"))

    def prune(self, older_than_sec: float) -> set[str]:
        """Forget what is old or whose source is gone, and return the images still in use."""
        in_use = set()
        for path in self._folder.glob("*"):
            image, _, source = os.fsdecode(path.read_bytes()).partition(" ")
            is_use = path.suffix == ".used"
            age = time.time() - path.stat().st_mtime
            if age >= older_than_sec or (is_use and not os.path.exists(source)):
                path.unlink(missing_ok=True)
            elif is_use:
                in_use.add(image)
        return in_use

    def _file(self, subject: str, kind: str) -> Path:
        self._folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        return self._folder / f"{hashlib.sha256(os.fsencode(subject)).hexdigest()[:32]}.{kind}"
