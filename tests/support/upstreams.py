"""Servers on the loopback that answer as a test says, for the gateway to forward to."""

import json
import ssl
import subprocess
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import scripted_model

#: Defines `ask [TEXT]` in bash: one call to OpenAI's chat API, which fails unless it is answered.
ASK = r"""
ask() {
    local at=${OPENAI_BASE_URL#http://} body status
    body='{"model":"gpt-4o","messages":[{"role":"user","content":"'${1:-Hi}'"}]}'
    at=${at%%/*}
    exec 3<>"/dev/tcp/${at%:*}/${at#*:}" || return
    printf 'POST /v1/chat/completions HTTP/1.0\r\nAuthorization: Bearer %s\r\n' $OPENAI_API_KEY >&3
    printf 'Content-Length: %s\r\n\r\n%s' ${#body} "$body" >&3
    read -r _ status _ <&3
    cat <&3
    [[ $status == 200 ]]
}
"""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def do_POST(self):
        raw = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.seen.append(SimpleNamespace(path=self.path, headers=self.headers, raw=raw))
        self.body = json.loads(raw)
        with suppress(ConnectionError):
            (self.server.answers.pop(0) if self.server.answers else self.server.default)(self)

    def reply(self, status, body, **headers):
        data = json.dumps(body).encode()
        self.start(status, "application/json", content_length=len(data), **headers)
        self.wfile.write(data)

    def stream(self, events):
        """Send each event as `events` yields it. At None, the connection breaks."""
        self.start(200, "text/event-stream", transfer_encoding="chunked")
        for event in events:
            if event is None:
                self.close_connection = True
                return
            data = scripted_model.frame(event).encode()
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        self.wfile.write(b"0\r\n\r\n")

    def start(self, status, kind, **headers):
        self.send_response(status)
        for name, value in {"content_type": kind, **headers}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()


def scripted(handler):
    """Answer as the scripted model does."""
    path = handler.path.partition("?")[0]
    route = next(route for end, route in scripted_model.ROUTES.items() if path.endswith(end))
    whole, events = route(handler.body, scripted_model.SOLVES_HELLO)
    if handler.body.get("stream") or ":stream" in path:
        return handler.stream(events)
    return handler.reply(200, whole)


def failing(status, headers=None, **error):
    return lambda handler: handler.reply(status, {"error": error}, **(headers or {}))


class Server(ThreadingHTTPServer):
    request_queue_size = 512


@contextmanager
def upstream(tls=None, host="127.0.0.1"):
    """A server with a `url`, the requests that it has `seen`, and a list of its next `answers`."""
    with Server((host, 0), Handler) as server:
        server.seen, server.answers, server.default = [], [], scripted
        server.url = f"http{'s' * bool(tls)}://{host}:{server.server_port}"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def certificate(folder):
    """A TLS context for a server on the loopback, and the file that a client has to trust."""
    key, cert = folder / "key.pem", folder / "cert.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=model"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", cert]
    subprocess.run([*make.split(), *names], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(cert, key)
    return tls, cert
