"""A session-era stdio server that does next to no work, so that what serves it over HTTP is all that is measured."""

import json
import sys

TOOL = {"name": "add", "inputSchema": {"type": "object", "properties": {name: {"type": "integer"} for name in "ab"}}}


def answer(method, params):
    if method == "tools/call":
        return {"result": {"content": [{"type": "text", "text": str(sum(params["arguments"].values()))}]}}
    if method == "initialize":
        about = {"serverInfo": {"name": "idle", "version": "1"}, "capabilities": {"tools": {}}}
        return {"result": {"protocolVersion": "2025-11-25", **about}}
    if method in ("tools/list", "ping"):
        return {"result": {"tools": [TOOL]} if method == "tools/list" else {}}
    return {"error": {"code": -32601, "message": "Method not found"}}


for request in map(json.loads, sys.stdin):
    if "id" in request:
        reply = {"jsonrpc": "2.0", "id": request["id"], **answer(request["method"], request.get("params"))}
        sys.stdout.write(json.dumps(reply, separators=(",", ":")) + "\n")
        sys.stdout.flush()
