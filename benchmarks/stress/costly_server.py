"""A stdio MCP server whose schemas, results and lists are costly for the host, and cheap for itself."""

import json
import os
import sys

os.sched_setaffinity(0, {int(sys.argv[1])})
os.nice(19)


def holding(schema, **rest):
    return {"type": "object", "properties": {"value": schema}, **rest}


def encode(value):
    return json.dumps(value, separators=(",", ":")).encode()


ANYTHING = {"type": "object"}
PASSWORD = holding({"type": "string", "pattern": "(?=.*[0-9])(?=.*[A-Z]).{8,}"})
OBJECTS = holding({"type": "array", "items": {"type": "object"}})
NODE = {"$ref": "#/$defs/node"}
# Both halves of a branch descend, so each level doubles the errors that a wrong leaf causes.
BRANCH = {"type": "object", "allOf": [holding(NODE), holding(NODE, maxProperties=9)]}
UNIONS = holding(NODE, **{"$defs": {"node": {"anyOf": [{"type": "null"}, BRANCH]}}})
TOOLS = [
    {"name": "take_password", "inputSchema": PASSWORD},
    {"name": "give_password", "inputSchema": ANYTHING, "outputSchema": PASSWORD},
    {"name": "take_tree", "inputSchema": UNIONS},
    {"name": "take_objects", "inputSchema": OBJECTS},
    {"name": "give_objects", "inputSchema": ANYTHING, "outputSchema": OBJECTS},
    {"name": "give_text", "inputSchema": ANYTHING},
    {"name": "keep_changing", "inputSchema": ANYTHING},
]
RESULTS = {
    "server/discover": encode({"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}),
    "tools/list": encode({"tools": TOOLS}),
    "give_password": encode({"content": [], "structuredContent": {"value": "a" * 40_000}}),
    "give_objects": b'{"content":[],"structuredContent":{"value":[%b{}]}}' % (b"{}," * 5_000_000),
    "give_text": b'{"content":[{"type":"text","text":"%b"}]}' % (b"x" * 15_000_000),
}


def changing_tool(n):
    fields = {f"field{k}": {"type": "string", "pattern": rf"^\w{{1,20}}-{n}-{k}-VERSION$"} for k in range(10)}
    return {"name": f"tool{n}", "inputSchema": {"type": "object", "properties": fields}}


def write(*pieces):
    sys.stdout.buffer.writelines([*pieces, b"\n"])
    sys.stdout.buffer.flush()


large_list, versions = None, 0
for line in sys.stdin:
    request = json.loads(line)
    if "method" not in request or "id" not in request:
        continue
    wanted = request.get("params", {}).get("name", request["method"])
    result = RESULTS.get(wanted, b'{"content":[]}')
    if wanted == "keep_changing":
        large_list = large_list or encode({"tools": TOOLS + [changing_tool(n) for n in range(900)]})
        result = encode({"content": [{"type": "text", "text": f"{versions} lists read"}]})
    elif wanted == "tools/list" and large_list:
        versions += 1
        result = large_list.replace(b"VERSION", b"%d" % versions)
    write(b'{"jsonrpc":"2.0","id":%b,"result":' % encode(request["id"]), result, b"}")
    if large_list:
        write(b'{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}')
