"""A stdio MCP server that writes to its channel whatever a call tells it to, and then a plain reply."""

import json
import sys

SCHEMA = {"type": "object"}
RESULTS = {
    "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}, "prompts": {}}},
    "tools/list": {"tools": [{"name": "say", "inputSchema": SCHEMA}]},
    "prompts/list": {"prompts": [{"name": "say", "arguments": [{"name": "hex"}]}]},
    "tools/call": {"content": []},
    "prompts/get": {"messages": []},
}

for line in sys.stdin:
    request = json.loads(line)
    if "method" in request and "id" in request:
        told = bytes.fromhex(request["params"].get("arguments", {}).get("hex", ""))
        reply = {"jsonrpc": "2.0", "id": request["id"], "result": RESULTS.get(request["method"], {})}
        sys.stdout.buffer.write(
            told.replace(b'"ID"', b"%d" % request["id"]) + b"\n" + json.dumps(reply).encode() + b"\n"
        )
        sys.stdout.buffer.flush()
