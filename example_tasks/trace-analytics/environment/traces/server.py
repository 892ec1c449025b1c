"""A stateless MCP server over streamable HTTP, with read-only SQL access to traces.db."""

import json
import sqlite3
from contextlib import closing
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

PROTOCOL_VERSION = "2025-06-18"
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
MAX_ROWS = 50
TOOLS = [
    {
        "name": "schema",
        "description": "Show the tables of the trace database.",
        "inputSchema": {"type": "object", "properties": {}},
    },
    {
        "name": "query",
        "description": f"Run one read-only SQLite statement and return its first {MAX_ROWS} rows.",
        "inputSchema": {
            "type": "object",
            "properties": {"sql": {"type": "string"}},
            "required": ["sql"],
        },
    },
]


def query(sql):
    with closing(sqlite3.connect("file:traces.db?mode=ro", uri=True)) as database:
        database.row_factory = sqlite3.Row
        return json.dumps([dict(row) for row in database.execute(sql).fetchmany(MAX_ROWS)])


def run_tool(sql):
    try:
        text, failed = query(sql), False
    except (sqlite3.Error, TypeError) as error:
        text, failed = str(error), True
    return {"content": [{"type": "text", "text": text}], "isError": failed}


def answer(request):
    match request["method"], request.get("params"):
        case "initialize", _:
            result = {
                "protocolVersion": PROTOCOL_VERSION,
                "capabilities": {"tools": {}},
                "serverInfo": {"name": "traces", "version": "1.0.0"},
            }
        case "ping", _:
            result = {}
        case "tools/list", _:
            result = {"tools": TOOLS}
        case "tools/call", {"name": "schema"}:
            result = run_tool("SELECT sql FROM sqlite_schema WHERE type = 'table'")
        case "tools/call", {"name": "query", "arguments": {"sql": sql}}:
            result = run_tool(sql)
        case "tools/call", _:
            return {"error": {"code": INVALID_PARAMS, "message": "Call schema() or query(sql)."}}
        case method, _:
            return {"error": {"code": METHOD_NOT_FOUND, "message": f"No method {method}."}}
    return {"result": result}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "id" in message:
            response = {"jsonrpc": "2.0", "id": message["id"], **answer(message)}
            self.reply(HTTPStatus.OK, json.dumps(response).encode())
        else:
            self.reply(HTTPStatus.ACCEPTED)

    def do_GET(self):
        # This is how a server says that it has no stream of its own events.
        self.reply(HTTPStatus.METHOD_NOT_ALLOWED)

    def reply(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer(("", 8000), Handler).serve_forever()
