"""Keeps what one of Harbor's agents writes on the host."""

import io
import logging
import shutil
import tarfile
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

from harbor.models.trial.paths import TrialPaths

from pytest_harbor.environments.packing import Archive
from pytest_harbor.environments.unpacking import Download
from pytest_harbor.errors import DownloadLimitError
from pytest_harbor.masking import SECRETS

LOG_FILE = "harbor.txt"


class HostLogs:
    """Holds a private folder, from which only masked copies reach the job."""

    def __init__(self) -> None:
        root = Path(tempfile.mkdtemp(prefix="pytest-harbor-"))
        weakref.finalize(self, shutil.rmtree, root, ignore_errors=True)
        self.paths = TrialPaths(root)
        self.folder = self.paths.agent_dir
        self.folder.mkdir()
        self._lines = io.StringIO()
        self.logger = logging.getLogger(f"{__name__}.{root.name}")
        self.logger.propagate = False
        self.logger.setLevel(logging.DEBUG)
        handler = logging.StreamHandler(self._lines)
        self.logger.addHandler(handler)
        weakref.finalize(self, self.logger.removeHandler, handler)

    def publish(self, target: Path) -> None:
        log = self.folder / LOG_FILE
        if not log.is_dir():
            log.unlink(missing_ok=True)
            log.write_bytes(self._lines.getvalue().encode())
        self._copy(self.folder, target)

    def take_in(self, source: Path) -> None:
        self._copy(source, self.folder)

    def clear(self) -> None:
        shutil.rmtree(self.folder)
        self.folder.mkdir()
        self._lines.seek(0)
        self._lines.truncate()

    def _copy(self, source: Path, target: Path) -> None:
        """Copy as a download does, since either side may hold links from the container."""
        archive = Archive()
        archive.add_folder("logs")
        archive.add_tree("logs", source)
        with archive.finish() as stream, tarfile.open(fileobj=stream, mode="r|") as tar:
            top = tar.next()
            assert top is not None
            with suppress(DownloadLimitError):
                Download(target, SECRETS, cut=True).unpack(top, tar)
