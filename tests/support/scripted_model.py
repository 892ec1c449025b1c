"""A scripted stand-in for model APIs, for testing real agent CLIs without a key.

    python scripted_model.py [--host 127.0.0.1] [--port 0] [--command SHELL]
                             [--log requests.jsonl]
    python scripted_model.py --mcp-stdio

The first line printed is the base URL. It binds to loopback, or with `--host bridge` to the
Docker bridge's address, where containers reach it. Tests can use `serving` instead. Replies
depend only on the request, so trials can share one server.

Routes (streaming or not, as the request asks):

    POST /v1/messages                      Anthropic Messages (Claude Code, opencode)
    POST /v1/responses                     OpenAI Responses (Codex)
    POST /v1/chat/completions              OpenAI chat (mini-swe-agent, terminus-2, judges)
    POST /v1beta/models/M:*enerateContent  Gemini (gemini-cli)
    POST /mcp                              MCP over HTTP, with one tool, `ping`
    GET  /sse                              the same over MCP's older transport

The script: call the client's shell tool once with --command, then say "Done.".
Each `CALL[name {"json": "arguments"}]` in the prompt calls that tool instead, in order (write
`namespace/name` for a namespaced Responses tool, and `shell` with a `command` for the client's
shell). `SAY[text]` replaces "Done.". A request with a JSON schema gets a value that fits it,
with "yes" or the top score. An API key holding `fail-401`, `fail-429` or any other status gets
that error, `fail-credit` an empty account's, and `late-fail-...` only after a first reply. A
model named `no-such-model` is unknown. Every reply uses 100 input tokens, 40 of them cached,
and 10 output tokens.

Set it as HTTPS_PROXY to log, and refuse, whatever else a client tries to reach.
"""

import argparse
import json
import queue
import re
import subprocess
import sys
import threading
import uuid
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DONE = "Done."
SOLVES_HELLO = "echo hello > /app/out.txt"
SUBMIT = "COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"  # how mini-swe-agent is told to stop
SHELL_TOOLS = {
    "Bash": "command",
    "bash": "command",
    "exec_command": "cmd",
    "shell_command": "command",
    "run_shell_command": "command",
}
ERROR_TYPES = {401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}


def new_id(prefix):
    return f"{prefix}_{uuid.uuid4().hex[:24]}"


def walk(value):
    yield value
    if isinstance(value, (dict, list)):
        for child in value.values() if isinstance(value, dict) else value:
            yield from walk(child)


def text_of(value):
    return "\n".join(part for part in walk(value) if isinstance(part, str))


def tool_names(tools):
    return {
        t["name"] for t in walk(tools) if isinstance(t, dict) and isinstance(t.get("name"), str)
    }


def calls_made(history):
    kinds = [str(part.get("type")) for part in walk(history) if isinstance(part, dict)]
    return sum(kind == "tool_result" or kind.endswith("_call_output") for kind in kinds)


def has_replied(body):
    return any(each["role"] == "assistant" for each in body.get("messages", ())) or calls_made(body)


def next_call(history, tools, command):
    """Return the (name, arguments) to call, or None if the script is over or lacks a tool."""
    names = tool_names(tools)
    asked = re.findall(r"CALL\[(\S+) (\{.*?\})\]", text_of(history))
    script = [(name, json.loads(arguments)) for name, arguments in dict.fromkeys(asked)]
    left = (script or [("shell", {"command": command})])[calls_made(history) :]
    if not (left and names):
        return None
    if left[0][0] != "shell":
        return left[0]
    for name, key in SHELL_TOOLS.items():
        if name in names:
            described = name in ("bash", "run_shell_command")
            return name, {key: left[0][1]["command"]} | ({"description": "-"} if described else {})
    return None


def last_words(history):
    asked = re.search(r"SAY\[(.*?)\]", text_of(history))
    return asked[1] if asked else DONE


def failure(key, path, body):
    """The (status, error) that the request has asked for, in the words of its API."""
    asked = re.search(r"(late-)?fail-(\d{3}|credit)", key)
    is_anthropic = "/messages" in path
    if "no-such-model" in str(body.get("model")):
        if is_anthropic:
            return 404, {"type": "not_found_error", "message": f"model: {body['model']}"}
        message = f"The model `{body['model']}` does not exist or you do not have access to it."
        return 404, {"type": "invalid_request_error", "code": "model_not_found", "message": message}
    if not asked or (asked[1] and not has_replied(body)):
        return None
    if asked[2] != "credit":
        status = int(asked[2])
        return status, {"type": ERROR_TYPES.get(status, "api_error"), "message": "scripted failure"}
    if is_anthropic:
        message = "Your credit balance is too low to access the Anthropic API."
        return 400, {"type": "invalid_request_error", "message": message}
    kind = "insufficient_quota"
    return 429, {"type": kind, "code": kind, "message": "You exceeded your current quota."}


def fit(schema, root):
    """Return a value that satisfies a simple JSON schema."""
    if "$ref" in schema:
        return fit(root["$defs"][schema["$ref"].rsplit("/", 1)[1]], root)
    if "anyOf" in schema:
        return fit(schema["anyOf"][0], root)
    if "enum" in schema:
        return "yes" if "yes" in schema["enum"] else schema["enum"][-1]
    if "properties" in schema:
        return {key: fit(sub, root) for key, sub in schema["properties"].items()}
    top = schema.get("maximum", 1)
    values = {"boolean": True, "integer": top, "number": top, "array": [], "object": {}}
    return values.get(str(schema.get("type")).lower(), "scripted")


def anthropic(body, command):
    history = body["messages"]
    call = next_call(history, body.get("tools"), command)
    if call:
        block = {"type": "tool_use", "id": new_id("toolu"), "name": call[0], "input": call[1]}
        empty = {**block, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    else:
        block, empty = {"type": "text", "text": last_words(history)}, {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": block["text"]}
    stop = {"stop_reason": "tool_use" if call else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 10}
    message = {"id": new_id("msg"), "type": "message", "role": "assistant", "model": body["model"]}
    start = {**message, "content": [], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    return {**message, **stop, "content": [block], "usage": usage}, [
        {"type": "message_start", "message": start},
        {"type": "content_block_start", "index": 0, "content_block": empty},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": 10}},
        {"type": "message_stop"},
    ]


def responses(body, command):
    history = body["input"]
    # For its newer models Codex lists tools in the input, and offers only JavaScript `exec`.
    inline = [p["tools"] for p in walk(history) if isinstance(p, dict) and "tools" in p]
    code_mode = "exec" in tool_names(inline)
    tools = [{"name": "exec_command"}] if code_mode else body.get("tools")
    call = next_call(history, tools, command)
    if call and code_mode:
        item = {"type": "custom_tool_call", "id": new_id("ctc"), "call_id": new_id("call")}
        item |= {"name": "exec", "input": f"text(await tools.{call[0]}({json.dumps(call[1])}));"}
    elif call:
        namespace, _, name = call[0].rpartition("/")
        item = {"type": "function_call", "id": new_id("fc"), "call_id": new_id("call")}
        item |= {"name": name, "arguments": json.dumps(call[1])}
        item |= {"namespace": namespace} if namespace else {}
    else:
        item = {"type": "message", "id": new_id("msg"), "role": "assistant"}
        item["content"] = [{"type": "output_text", "text": last_words(history), "annotations": []}]
    item["status"] = "completed"
    usage = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}
    usage["input_tokens_details"] = {"cached_tokens": 40}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    head = {"id": new_id("resp"), "object": "response", "created_at": 0, "model": body["model"]}
    whole = {**head, "status": "completed", "output": [item], "usage": usage}
    return whole, [
        {"type": "response.created", "response": {**head, "status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": whole},
    ]


def chat(body, command):
    history = body["messages"]
    called = any(m["role"] == "assistant" for m in history)
    schema = (body.get("response_format") or {}).get("json_schema", {}).get("schema")
    call = None if called else next_call(history, body.get("tools"), command)
    if called and SUBMIT in text_of(history):
        call = "bash", {"command": f"echo {SUBMIT}"}
    message = {"role": "assistant", "content": DONE}
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        entry = {"index": 0, "id": new_id("call"), "type": "function", "function": function}
        message |= {"content": None, "tool_calls": [entry]}
    elif schema:
        message["content"] = json.dumps(fit(schema, schema))
    elif '"keystrokes"' in text_of(history):  # terminus-2
        keys = [] if called else [{"keystrokes": command + "\n", "duration": 0.2}]
        reply = {"analysis": "-", "plan": "-", "commands": keys, "task_complete": called}
        message["content"] = json.dumps(reply)
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    usage["prompt_tokens_details"] = {"cached_tokens": 40}
    head = {"id": new_id("chatcmpl"), "created": 0, "model": body["model"], "usage": usage}
    choice = {"index": 0, "finish_reason": "tool_calls" if call else "stop"}
    return {**head, "object": "chat.completion", "choices": [{**choice, "message": message}]}, [
        {**head, "object": "chat.completion.chunk", "choices": [{**choice, "delta": message}]},
        "[DONE]",
    ]


def gemini(body, command):
    history = body["contents"]
    called = any(isinstance(p, dict) and "functionResponse" in p for p in walk(history))
    call = None if called else next_call(history, body.get("tools"), command)
    part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": DONE}
    usage = {"promptTokenCount": 100, "candidatesTokenCount": 10, "totalTokenCount": 110}
    whole = {
        "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
        "usageMetadata": {**usage, "cachedContentTokenCount": 40},
    }
    return whole, [whole]


def mcp(request):
    """Answer one JSON-RPC message; notifications get None."""
    if "id" not in request:
        return None
    tool = {"name": "ping", "description": "Say pong", "inputSchema": {"type": "object"}}
    result = {
        "initialize": {
            "protocolVersion": (request.get("params") or {}).get("protocolVersion"),
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "scripted", "version": "1"},
        },
        "tools/list": {"tools": [tool]},
        "tools/call": {"content": [{"type": "text", "text": "pong"}]},
        "ping": {},
    }.get(request.get("method"))
    unknown = {"error": {"code": -32601, "message": "Method not found"}}
    return {
        "jsonrpc": "2.0",
        "id": request["id"],
        **(unknown if result is None else {"result": result}),
    }


ROUTES = {
    "/messages": anthropic,
    "/responses": responses,
    "/completions": chat,
    "enerateContent": gemini,
}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    lock = threading.Lock()
    streams = {}  # noqa: RUF012

    def log_message(self, *args):
        pass

    def record(self, body=None):
        if self.server.log:
            line = json.dumps({"method": self.command, "path": self.path, "body": body})
            with self.lock, open(self.server.log, "a", encoding="utf-8") as log:
                log.write(line + "\n")

    def send(self, status, payload=None, kind="application/json"):
        if not isinstance(payload, str):
            payload = "" if payload is None else json.dumps(payload)
        data = payload.encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def do_GET(self):
        self.record()
        if self.command == "GET" and self.path == "/sse":
            return self.hold_mcp_stream()
        # 426 makes Codex fall back from WebSockets to HTTP without retrying.
        return self.send(426 if self.headers.get("Upgrade") else 405)

    do_CONNECT = do_DELETE = do_HEAD = do_GET

    def hold_mcp_stream(self):
        path = f"/sse/{new_id('session')}"
        replies = self.streams[path] = queue.Queue()
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        with suppress(OSError):
            self.wfile.write(f"event: endpoint\ndata: {path}\n\n".encode())
            while True:
                if reply := replies.get():
                    self.wfile.write(f"event: message\n{frame(reply)}".encode())

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.record(body)
        path = self.path.partition("?")[0]
        if path in self.streams:
            self.streams[path].put(mcp(body))
            return self.send(202)
        if path == "/mcp":
            reply = mcp(body)
            return self.send(200 if reply else 202, reply)
        key = " ".join(
            self.headers.get(h, "") for h in ("x-api-key", "authorization", "x-goog-api-key")
        )
        if failed := failure(key, path, body):
            return self.send(failed[0], {"type": "error", "error": failed[1]})
        if path.endswith("/count_tokens"):
            return self.send(200, {"input_tokens": 100})
        route = next((r for suffix, r in ROUTES.items() if path.endswith(suffix)), None)
        if route is None:
            return self.send(404, {"error": {"message": f"no route for {path}"}})
        whole, events = route(body, self.server.shell_command)
        if body.get("stream") or ":stream" in path:
            return self.send(200, "".join(map(frame, events)), "text/event-stream")
        return self.send(200, whole)


def frame(event):
    if isinstance(event, str):
        return f"data: {event}\n\n"
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


def bridge_address():
    gateway = "{{(index .IPAM.Config 0).Gateway}}"
    command = ["docker", "network", "inspect", "bridge", "--format", gateway]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def make_server(host, port, command, log):
    if host != "127.0.0.1":
        bridge = bridge_address()
        if host not in ("bridge", bridge):
            sys.exit(f"--host must be 127.0.0.1 or the Docker bridge's address, {bridge}")
        host = bridge
    server = ThreadingHTTPServer((host, port), Handler)
    server.shell_command, server.log = command, log
    return server, f"http://{host}:{server.server_port}"


@contextmanager
def serving(command=SOLVES_HELLO, host="bridge", log=None, tls=None):
    """Run in a thread, and give the base URL. `tls` is a server's SSLContext."""
    server, url = make_server(host, 0, command, log)
    if tls:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        url = url.replace("http:", "https:")
    threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
    with server:
        try:
            yield url
        finally:
            server.shutdown()


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--port", type=int, default=0)
    parser.add_argument("--command", default=SOLVES_HELLO)
    parser.add_argument("--log", help="append each request, without headers, to this JSONL file")
    parser.add_argument("--mcp-stdio", action="store_true", help="be a stdio MCP server instead")
    args = parser.parse_args()
    if args.mcp_stdio:
        for line in sys.stdin:
            if reply := mcp(json.loads(line)):
                print(json.dumps(reply), flush=True)
        return
    server, url = make_server(args.host, args.port, args.command, args.log)
    print(url, flush=True)
    server.serve_forever()


if __name__ == "__main__":
    main()
