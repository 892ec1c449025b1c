"""A real Phoenix server that asks for a key. PHOENIX_PROGRAM names its `phoenix` command."""

import os
import secrets
import signal
import socket
import socketserver
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx
import isolated_server

from project import wait_until

KEY = f"k1{secrets.token_hex(24)}"


@contextmanager
def running(folder):
    """Yields its URL."""
    settings = {
        "PHOENIX_HOST": "127.0.0.1",
        "PHOENIX_PORT": "6006",
        "PHOENIX_WORKING_DIR": str(folder),
        "PHOENIX_TELEMETRY_ENABLED": "false",
        "PHOENIX_ALLOW_EXTERNAL_RESOURCES": "false",
        "PHOENIX_ENABLE_AUTH": "true",
        "PHOENIX_SECRET": f"s1{secrets.token_hex(24)}",
        "PHOENIX_ADMIN_SECRET": KEY,
    }
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.geteuid() else [])]
    path, log = str(folder / "socket"), folder / "server.log"
    command = [isolated_server.__file__, path, "6006", os.environ["PHOENIX_PROGRAM"], "serve"]
    with log.open("w") as output, socketserver.ThreadingTCPServer(("127.0.0.1", 0), None) as door:
        isolated_server.relay(door, socket.AF_UNIX, path)
        url = f"http://127.0.0.1:{door.server_address[1]}"
        server = subprocess.Popen(
            [*unshare, sys.executable, *command],
            env=os.environ | settings,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )

        def is_up():
            assert server.poll() is None, log.read_text()
            with suppress(httpx.TransportError):
                return httpx.get(f"{url}/healthz").is_success

        try:
            wait_until(is_up, 400)
            yield url
        finally:
            door.shutdown()
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGKILL)
            server.wait()
