"""Runs a command with no network but its own loopback, and relays a Unix socket to its port.

Phoenix's gRPC port listens on every interface, whatever its settings say.
Usage, under `unshare --net`: isolated_server.py SOCKET PORT COMMAND...
"""

import fcntl
import select
import socket
import socketserver
import struct
import subprocess
import sys
import threading
from contextlib import suppress

SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def relay(server, family, address):
    """Pass each connection of `server` on to `address`, in the background."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError), socket.socket(family) as far:
                far.connect(address)
                other = {far: self.request, self.request: far}
                while data := (ready := select.select(other, [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)

    server.RequestHandlerClass, server.daemon_threads = Handler, True
    threading.Thread(target=server.serve_forever, daemon=True).start()


if __name__ == "__main__":
    path, port, *command = sys.argv[1:]
    fcntl.ioctl(socket.socket(), SIOCSIFFLAGS, struct.pack("16sH14x", b"lo", IFF_UP))
    entrance = socketserver.ThreadingUnixStreamServer(path, None)
    relay(entrance, socket.AF_INET, ("127.0.0.1", int(port)))
    sys.exit(subprocess.call(command))
