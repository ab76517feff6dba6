"""A stdio MCP server with no SDK. Its arguments name its era ("stateless", else session) and its quirks."""

import json
import os
import sys
import time
from pathlib import Path

QUIRKS = set(sys.argv[1:])
PRIVATE = {"mcphost/scopes": ["other"], "mcphost/timeout": 0.001, "acme/kept": 1}
CAPABILITIES = {"tools": {"listChanged": True}, "resources": {"subscribe": True}, "prompts": {}, "logging": {}}
NAMES = ["heard", "fail", "refuse", "raw", "tell", "ask", "hang", "exit"]
INSTRUCTIONS = "Call heard first."
# What a direct client takes in its stride, listed with the quirk "loose".
LOOSE_TOOLS = [
    {"name": "no_schema"},
    {"name": "any_value", "inputSchema": {"type": "object", "properties": {"value": True, "never": False}}},
    {
        "name": "patterned",
        "inputSchema": {"type": "object", "properties": {"a": {"pattern": r"^[\w-.]+$"}}},
        "outputSchema": {"type": "object", "properties": {"a": {"type": "string", "pattern": r"^[\w-.]+{x}$"}}},
    },
    {"name": "broken", "inputSchema": {"type": "object", "properties": {"a": {"pattern": "("}}}},
    {"name": "app", "inputSchema": {}, "_meta": {"ui": {"resourceUri": "ui://odd/page"}}},
    {"name": "barred_app", "inputSchema": {}, "_meta": {"ui": {"resourceUri": "ui://odd/barred"}}},
]
LOOSE_TEMPLATES = ["git://branch/{name}", "doc://m/thé/{name}", "file:///{path}", "file:///private/{name}"]
LOOSE_RESOURCES = ["odd://gone", "odd://m/thé menu", "odd://table:users"]
heard = []


class Error(Exception):
    pass


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), end="\r\n" if "crlf" in QUIRKS else "\n", flush=True)


def discover():
    if "exits_on_discover" in QUIRKS:
        sys.exit(1)
    if "hangs_on_discover" in QUIRKS:
        time.sleep(600)
    if "stateless" in QUIRKS:
        return {"supportedVersions": ["2026-07-28"], "capabilities": CAPABILITIES, "instructions": INSTRUCTIONS}
    if "ignores_discover" not in QUIRKS:
        raise Error(-32601, "Method not found")
    return None


def list_tools(position):
    if "endless" in QUIRKS:
        return {"tools": [], "nextCursor": str(position + 1)}
    if "bad_list" in QUIRKS:
        return {"tools": "none"}
    if "null_list" in QUIRKS:
        return "none"
    tool = {"name": NAMES[position], "inputSchema": {"type": "object"}, "_meta": PRIVATE}
    tools = [tool, *LOOSE_TOOLS] if "loose" in QUIRKS and position == 0 else [tool]
    return {"tools": tools, "nextCursor": str(position + 1) if position + 1 < len(NAMES) else None}


def list_prompts(cursor):
    first = [{"name": "odd", "arguments": [{"name": "a", "_meta": PRIVATE}]}]
    if "empty_cursor" in QUIRKS:
        return {"prompts": first, "nextCursor": ""} if cursor is None else {"prompts": [{"name": "second"}]}
    return {"prompts": first, "nextCursor": "again" if "repeats" in QUIRKS else "" if "ends_empty" in QUIRKS else None}


def call(identifier, params):
    arguments, text = params["arguments"], "done"
    match params["name"]:
        case "heard":
            text = json.dumps(heard)
        case "fail":
            return {"content": [{"type": "text", "text": "s3cret"}], "isError": True}
        case "refuse":
            raise Error(arguments["code"], "s3cret", {"mcphost/fault": "declined", **arguments})
        case "raw":
            line = arguments["line"].replace("ID", str(identifier)).replace("MUCH", "x" * 500_000)
            sys.stdout.buffer.write(line.encode(arguments.get("encoding", "utf-8")) + b"\n")
            return sys.stdout.flush()
        case "tell":
            for message in arguments["messages"]:
                send(**json.loads(json.dumps(message).replace('"ID"', str(identifier))))
        case "ask" if "inputResponses" not in params:
            question = {"method": "roots/list", "params": {"_meta": PRIVATE}}
            return {"resultType": "input_required", "inputRequests": {"q": question}, "requestState": "mine"}
        case "hang":
            return None
        case "exit":
            os._exit(1)
    return {"content": [{"type": "text", "text": text, "_meta": PRIVATE}], "_meta": PRIVATE}


def answer(identifier, method, params):
    match method:
        case "server/discover":
            return discover()
        case "initialize" if "stateless" not in QUIRKS:
            return {
                "protocolVersion": "1999-01-01" if "ancient" in QUIRKS else "2024-11-05",
                "capabilities": CAPABILITIES,
                "instructions": INSTRUCTIONS,
            }
        case "tools/list":
            return list_tools(int(params.get("cursor", 0)))
        case "resources/list" if "no_resources" in QUIRKS:
            raise Error(-32603, "the database is down")
        case "resources/list" if "loose" in QUIRKS:
            return {"resources": [{"name": "r", "uri": uri} for uri in LOOSE_RESOURCES]}
        case "resources/templates/list" if "loose" in QUIRKS:
            return {"resourceTemplates": [{"name": "t", "uriTemplate": each} for each in LOOSE_TEMPLATES]}
        case "resources/read" if "loose" in QUIRKS:
            return {"contents": [{"uri": params["uri"], "text": params["uri"]}]}
        case "resources/list":
            return {"resources": [{"name": "gone", "uri": "odd://gone"}]}
        case "resources/templates/list" if "templates" in QUIRKS:
            return {"resourceTemplates": [{"name": "any", "uriTemplate": "odd://{name}"}]}
        case "resources/read":
            raise Error(-32602 if "stateless" in QUIRKS else -32002, "s3cret")
        case "prompts/list":
            return list_prompts(params.get("cursor"))
        case "tools/call":
            return call(identifier, params)
        case "subscriptions/listen":
            return None
    raise Error(-32601, "Method not found")


# A slow one answers only once the host has tired of its probe, and has sent initialize as well.
lines = [sys.stdin.readline(), sys.stdin.readline()] if "slow" in QUIRKS else []
if "prints" in QUIRKS:
    print("Starting up...\n\n42\n[1]\n{}", flush=True)
while line := lines.pop(0) if lines else sys.stdin.readline():
    heard.append(request := json.loads(line))
    if "id" in request and "method" in request:
        try:
            if (result := answer(request["id"], request["method"], request.get("params", {}))) is not None:
                send(id=request["id"], result=result)
        except Error as error:
            send(id=request["id"], error=dict(zip(["code", "message", "data"], error.args, strict=False)))
Path.home().joinpath("clean-exit").touch()
