"""A stdio server of the session era that needs no library. It says how it was started, and fails on request."""

import json
import os
import sys
from pathlib import Path


def contents(file):
    try:
        return file.read_text()
    except PermissionError:
        return "denied"


def answer(method, params):
    if method == "initialize":
        capabilities = {"tools": {}, "prompts": {}, "completions": {}}
        return {"result": {"protocolVersion": "2025-06-18", "capabilities": capabilities}}
    if method == "tools/list":
        return {"result": {"tools": [{"name": name} for name in ("where", "fail_open", "fail_closed")]}}
    if method == "prompts/list":
        return {"result": {"prompts": [{"name": "greet", "arguments": [{"name": "who"}]}]}}
    if method == "completion/complete":
        return {"result": {"completion": {"values": [params["ref"]["name"]]}}}
    if method != "tools/call":
        return {"error": {"code": -32601, "message": "Method not found"}}
    if params["name"] == "where":
        started = {"cwd": str(Path.cwd()), "argv": sys.argv, "env": dict(os.environ)}
        started["files"] = {name: contents(Path(name)) for name in params["arguments"].get("read", [])}
        return {"result": {"content": [{"type": "text", "text": json.dumps(started)}]}}
    if params["arguments"]["how"] == "error":
        return {"error": {"code": -32000, "message": f"the cause {sys.argv[1:]}"}}
    return {"result": {"isError": True, "content": [{"type": "text", "text": "the cause"}]}}


def main():
    for line in sys.stdin:
        if "id" in (message := json.loads(line)):
            reply = answer(message["method"], message.get("params", {}))
            print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **reply}), flush=True)


if __name__ == "__main__":
    main()
