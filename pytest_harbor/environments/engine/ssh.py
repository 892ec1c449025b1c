"""Reaches an engine through the user's own `ssh`, as the `docker` command does.

docker-py's way needs paramiko even to call `ssh`, has no timeouts, and logs in for every request.
"""

import socket
import subprocess
import tempfile
import threading
import weakref
from typing import Any
from urllib.parse import urlsplit

from requests.adapters import HTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

from pytest_harbor.errors import EngineError
from pytest_harbor.text import tail


def adapter(address: str) -> HTTPAdapter:
    """Sends every request to the engine at `ssh://[user@]host[:port][/socket]`."""
    parts = urlsplit(address)
    engine = [f"--host=unix://{parts.path}"] if parts.path.strip("/") else []
    command = ["ssh", "-T", "-o", "ConnectTimeout=30", "--", f"ssh://{parts.netloc}"]
    command += ["docker", *engine, "system", "dial-stdio"]

    class Connection(HTTPConnection):
        def connect(self) -> None:
            self._complaints = tempfile.TemporaryFile()  # noqa: SIM115
            self.sock, far_end = socket.socketpair()
            self.sock.settimeout(self.timeout)
            with far_end:
                # ssh ends when our end closes. Ctrl-C must not end it before the clean-up does.
                ssh = subprocess.Popen(
                    command,
                    stdin=far_end.fileno(),
                    stdout=far_end.fileno(),
                    stderr=self._complaints,
                    start_new_session=True,
                )
            threading.Thread(target=ssh.wait, daemon=True).start()
            weakref.finalize(self, self._complaints.close)

        def getresponse(self) -> Any:
            try:
                return super().getresponse()
            except ConnectionError:
                self._complaints.seek(0)
                raise EngineError(f"ssh gave up:\n{tail(self._complaints.read())}") from None

    class Pool(HTTPConnectionPool):
        ConnectionCls = Connection

    through_ssh = HTTPAdapter()
    through_ssh.poolmanager.pool_classes_by_scheme = {"http": Pool}
    return through_ssh
