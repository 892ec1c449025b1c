"""Ask the MCP server for the three costliest models and print its answer."""

import json
from urllib.request import Request, urlopen

PROTOCOL_VERSION = "2025-06-18"
HEADERS = {
    "Accept": "application/json, text/event-stream",
    "Content-Type": "application/json",
    "MCP-Protocol-Version": PROTOCOL_VERSION,
}
SQL = """
SELECT model, round(sum(
    (input_tokens - cached_tokens) * input + cached_tokens * cached + output_tokens * output
) / 1e6, 2) AS cost_usd
FROM spans JOIN prices USING (model)
WHERE kind = 'LLM'
GROUP BY model ORDER BY cost_usd DESC LIMIT 3
"""


def send(**message):
    body = json.dumps({"jsonrpc": "2.0", **message}).encode()
    with urlopen(Request("http://traces:8000/mcp", body, HEADERS)) as response:
        return response.read()


client = {"name": "oracle", "version": "1.0.0"}
greeting = {"protocolVersion": PROTOCOL_VERSION, "capabilities": {}, "clientInfo": client}
send(id=1, method="initialize", params=greeting)
send(method="notifications/initialized")
reply = send(id=2, method="tools/call", params={"name": "query", "arguments": {"sql": SQL}})
print(json.loads(reply)["result"]["content"][0]["text"])
