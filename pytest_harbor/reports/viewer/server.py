"""Serves the index, the reports and the jobs' files to this machine alone."""

import json
import os
import shutil
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from pytest_harbor.errors import ConfigError
from pytest_harbor.reports.html import report
from pytest_harbor.reports.html.details import details
from pytest_harbor.reports.viewer.index import Jobs
from pytest_harbor.results.folder import REPORT_FILE, Folder, StoredJob

_LOOPBACK = "127.0.0.1"
_TEXT = "text/plain; charset=utf-8"
_PAGE = "text/html; charset=utf-8"
#: Every other file is served as text, so that nothing an agent wrote can run.
_IMAGES = {".png": "image/png", ".jpg": "image/jpeg", ".jpeg": "image/jpeg", ".gif": "image/gif"}


class Viewer(ThreadingHTTPServer):
    def __init__(self, folder: Path, port: int) -> None:
        if not folder.is_dir():
            raise ConfigError(f"{folder} is not a folder. Give the one that holds your jobs.")
        self.jobs = Jobs(folder)
        try:
            super().__init__((_LOOPBACK, port), _Handler)
        except OSError as error:
            raise ConfigError(
                f"cannot listen on port {port}: {error}. Try another --port."
            ) from None
        self.url = f"http://{_LOOPBACK}:{self.server_port}/"


class _Handler(BaseHTTPRequestHandler):
    server: Viewer

    def do_GET(self) -> None:
        with suppress(ConnectionError):
            try:
                self._route()
            except (ConfigError, PermissionError, FileNotFoundError) as error:
                self._send(str(error), _TEXT, HTTPStatus.UNPROCESSABLE_ENTITY)

    def log_message(self, format: str, *args: object) -> None:
        """Keep requests out of the terminal."""

    def _route(self) -> None:
        # A web site can point its own name at this address, and would then read the answers.
        if self.headers.get("Host", "").partition(":")[0] not in (_LOOPBACK, "localhost"):
            return self._send(f"Open {self.server.url}", _TEXT, HTTPStatus.FORBIDDEN)
        path, _, query = self.path.partition("?")
        name, _, inside = unquote(path).removeprefix("/").partition("/")
        if not name:
            return self._send(self.server.jobs.page(), _PAGE)
        if path == "/favicon.ico":  # Browsers ask for it beside every file.
            return self._send("", _TEXT, HTTPStatus.NO_CONTENT)
        job = self.server.jobs.find().get(name, StoredJob(Folder(None)))
        if not job.exists or inside != REPORT_FILE:
            return self._send_file(job.folder, inside)
        if query.startswith("trial="):
            trial = details(job, unquote(query.removeprefix("trial=")))
            return self._send(json.dumps(trial), "application/json")
        return self._send(report.Report(self.server.jobs.card(job), job.folder).served(), _PAGE)

    def _send_file(self, job: Folder, path: str) -> None:
        parent, _, name = path.rpartition("/")
        entry = (job.child(parent) if parent else job).file(name)
        if entry is None:
            self._send("No such file in these jobs.", _TEXT, HTTPStatus.NOT_FOUND)
            return
        with open(entry, "rb") as file:
            self._begin(_IMAGES.get(os.path.splitext(name)[1].lower(), _TEXT), HTTPStatus.OK)
            shutil.copyfileobj(file, self.wfile)

    def _send(self, text: str, kind: str, status: HTTPStatus = HTTPStatus.OK) -> None:
        self._begin(kind, status)
        self.wfile.write(text.encode(errors="replace"))

    def _begin(self, kind: str, status: HTTPStatus) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("X-Content-Type-Options", "nosniff")
        self.send_header("Cross-Origin-Resource-Policy", "same-origin")
        self.send_header("Cache-Control", "no-store")
        self.end_headers()
