"""Every cell of the error table in docs/protocol.md."""

import json
import re

import pytest

from tests.support.server import DIALECTS, STATELESS, reply_of
from tests.support.specimen import (
    MCP_DIALECTS,
    SECRET,
    SPECIMEN,
    new_key,
    new_token,
    outcome,
    said,
    send_raw,
    shared_server,
    tool_call,
    wait_until,
)

server = shared_server()
crowded = shared_server({"plugins": {"specimen": {"max_pending": 1}}})
every_dialect = pytest.mark.parametrize("dialect", DIALECTS)
IS_ERROR = 200, "isError"
CAPABILITIES = "io.modelcontextprotocol/clientCapabilities"
VERSION = "io.modelcontextprotocol/protocolVersion"


def post_body(client, body, verb="POST", **headers):
    """`body` as it is, with the headers of the client's dialect."""
    own = client.prepare("tools/list")["headers"] | {"Content-Type": "application/json"} | headers
    content = body if isinstance(body, bytes) else json.dumps(body)
    return client.http.request(verb, client.url, content=content, headers=own)


@every_dialect
@pytest.mark.parametrize("authorization", [None, "Bearer", "Basic dTpw", "Bearer unknown"])
def test_a_missing_malformed_or_unknown_token_gets_the_fixed_401(server, dialect, authorization):
    response = server.client(dialect).post("tools/list", headers={"Authorization": authorization})
    error = {"code": -32000, "message": "Unauthorized", "data": "Valid token required"}
    assert (response.status_code, response.json()) == (401, {"jsonrpc": "2.0", "id": None, "error": error})
    assert response.headers["www-authenticate"].startswith("Bearer")


def test_a_malformed_request_without_a_token_gets_401(server):
    assert post_body(server.client(token=None), b"{").status_code == 401


@every_dialect
def test_a_rate_limit_is_429(server, dialect):
    client = server.client(dialect, new_token(server, "--requests-per-minute", "1"))
    client.post("prompts/get", {"name": "unknown"})
    response = client.post("prompts/get", {"name": "unknown"})
    assert outcome(response) == (429, -32000)
    assert 1 <= int(response.headers["retry-after"]) <= 60


@every_dialect
def test_the_tool_limit_is_429_for_a_script_and_a_result_for_a_client(server, dialect):
    client = server.client(dialect, new_token(server, "--tools-per-minute", "1"))
    assert client.text("add", a=1, b=2) == "3"
    response = client.call("add", a=1, b=2)
    assert outcome(response) == ((429, -32000) if dialect == "plain" else (200, "isError"))
    assert 1 <= int(re.search(r"retry in (\d+) s", response.text)[1]) <= 60
    assert ("retry-after" in response.headers) == (dialect == "plain")


@every_dialect
@pytest.mark.parametrize("body", [b"", b"{", b'{"id": NaN}', b'"\xff"', b'"\\ud800"', b"[" * 200 + b"]" * 200])
def test_invalid_json_is_a_parse_error(server, dialect, body):
    assert outcome(post_body(server.client(dialect), body)) == (400, -32700)


LIST = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}


@every_dialect
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ([LIST], "batches"),
        ("text", "JSON object"),
        (LIST | {"jsonrpc": "1.0"}, "jsonrpc"),
        ({"id": 1, "method": "tools/list"}, "jsonrpc"),
        (LIST | {"extra": 1}, "extra"),
        (LIST | {"method": 5}, "method"),
        (LIST | {"id": None}, "id must be"),
        (LIST | {"id": True}, "id must be"),
        (LIST | {"params": []}, "params must be an object"),
        ({"jsonrpc": "2.0", "method": "tools/list"}, "needs an id"),
    ],
)
def test_a_bad_envelope_is_an_invalid_request_that_names_its_cause(server, dialect, body, cause):
    response = post_body(server.client(dialect), body)
    assert outcome(response) == (400, -32600)
    assert cause in said(response.json())


@every_dialect
@pytest.mark.parametrize(("verb", "content_type"), [("POST", "text/plain"), ("PUT", None), ("PATCH", None)])
def test_a_wrong_content_type_or_verb_is_an_invalid_request(server, dialect, verb, content_type):
    headers = {"Content-Type": content_type} if content_type else {}
    assert outcome(post_body(server.client(dialect), LIST, verb, **headers)) == (400, -32600)


@every_dialect
@pytest.mark.parametrize(
    "member",
    [
        {"method": "notifications/initialized"},
        {"method": "notifications/never/heard/of", "params": {"x": 1}},
        {"method": "notifications/cancelled", "params": {"requestId": {"not": "an id"}}},
        {"id": "unasked", "result": {}},
        {"id": 7, "error": {"code": 1, "message": "no"}},
    ],
)
def test_a_notification_or_response_gets_202_and_no_body(server, dialect, member):
    response = post_body(server.client(dialect), {"jsonrpc": "2.0", **member})
    assert (response.status_code, response.content) == (202, b"")


@pytest.mark.parametrize("header", ["Mcp-Method", "Mcp-Name", "MCP-Protocol-Version"])
@pytest.mark.parametrize("value", [None, "2025-11-25"])
def test_a_stateless_header_must_repeat_the_body(server, header, value):
    response = server.client("stateless").post(*tool_call("add", a=1, b=2), headers={header: value})
    assert outcome(response) == (400, -32020)
    assert header in said(response.json())


@pytest.mark.parametrize(
    ("arguments", "headers", "expected"),
    [
        ({"region": "eu"}, {"Mcp-Param-Region": "eu"}, (200, "ok")),
        ({"region": "é"}, {"Mcp-Param-Region": "=?base64?w6k=?="}, (200, "ok")),
        ({"shard": {"number": 42}}, {"Mcp-Param-Shard": "42.0"}, (200, "ok")),
        ({"region": "eu"}, {"Mcp-Param-Region": "us"}, (400, -32020)),
        ({"region": "eu"}, {}, (400, -32020)),
        ({}, {"Mcp-Param-Region": "eu"}, (400, -32020)),
        ({"shard": '{"number": 42}'}, {}, (400, -32020)),
    ],
)
def test_a_param_header_must_repeat_its_argument(server, arguments, headers, expected):
    assert outcome(server.client("stateless").post(*tool_call("routed", **arguments), headers=headers)) == expected


@pytest.mark.parametrize("dialect", MCP_DIALECTS)
def test_an_unsupported_version_is_told_the_supported_ones(server, dialect):
    meta = {"_meta": {VERSION: "2099-01-01"}} if dialect == "stateless" else {}
    response = server.client(dialect).post("tools/list", meta, {"MCP-Protocol-Version": "2099-01-01"})
    assert outcome(response) == (400, -32022)
    assert response.json()["error"]["data"] == {
        "requested": "2099-01-01",
        "supported": [STATELESS, "2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"],
    }


MASKED = [(500, -32603), (200, -32603), (200, -32603)]
INVALID_PARAMS = [(400, -32602), (200, -32602), (400, -32602)]
DECLINED = [(400, -32602), (200, -32602), (200, -32602)]
UNKNOWN_ITEM = [(404, -32002), (200, -32602), (200, -32602)]
UNKNOWN_RESOURCE = [(404, -32001), (200, -32002), (200, -32602)]
ROWS = {
    "missing capability": (tool_call("greet", key="k"), "elicitation", [(400, -32600), IS_ERROR, (400, -32021)]),
    "missing capability, not a tool": (
        ("resources/read", {"uri": "note://signed"}),
        "elicitation",
        [(400, -32600), (200, -32600), (400, -32021)],
    ),
    "unknown method": (("tools/bogus", {}), "tools/bogus", [(400, -32601), (200, -32601), (404, -32601)]),
    "missing parameter": (("tools/call", {}), "name", INVALID_PARAMS),
    "mistyped parameter": (("tools/call", {"name": "add", "arguments": [1]}), "arguments", INVALID_PARAMS),
    "unknown cursor": (("tools/list", {"cursor": "nope"}), "cursor", INVALID_PARAMS),
    "forged state": (("tools/call", {"name": "echo", "requestState": "AAAA"}), "requestState", INVALID_PARAMS),
    "bad arguments": (tool_call("add", a="x", b=[]), "a: .*; b: ", [(400, -32602), IS_ERROR, IS_ERROR]),
    "bad prompt arguments": (("prompts/get", {"name": "invite"}), "town", DECLINED),
    "unknown resource": (("resources/read", {"uri": "note://nope"}), "note://nope", UNKNOWN_RESOURCE),
    "NotFound": (("resources/read", {"uri": "file://notes/missing"}), "file://notes/missing", UNKNOWN_RESOURCE),
    "unknown tool": (tool_call("nope"), "nope", UNKNOWN_ITEM),
    "unknown prompt": (("prompts/get", {"name": "nope"}), "nope", UNKNOWN_ITEM),
    "ToolError": (tool_call("refuse"), "^not today$", [IS_ERROR] * 3),
    "ToolError, not in a tool": (("prompts/get", {"name": "refuse"}), "^not today$", DECLINED),
    "a resource raises": (("resources/read", {"uri": "broken://leak"}), "incident", MASKED),
    "a prompt raises": (("prompts/get", {"name": "leak"}), "incident", MASKED),
}


@every_dialect
@pytest.mark.parametrize("row", ROWS)
def test_each_fault_takes_its_dialects_form(server, dialect, row):
    request, cause, cells = ROWS[row]
    response = server.client(dialect).post(*request, id="mine")
    assert outcome(response) == cells[DIALECTS.index(dialect)]
    assert reply_of(response)["id"] == "mine"
    assert re.search(cause, said(reply_of(response)))


@pytest.mark.parametrize(
    ("dialect", "method", "expected"),
    [
        ("plain", "ping", (200, "ok")),
        ("session", "ping", (200, "ok")),
        ("stateless", "server/discover", (200, "ok")),
        ("session", "server/discover", (200, -32601)),
        ("session", "subscriptions/listen", (200, -32601)),
        *(("stateless", gone, (404, -32601)) for gone in ("ping", "initialize", "resources/subscribe")),
    ],
)
def test_a_dialect_has_only_its_own_methods(server, dialect, method, expected):
    assert outcome(server.client(dialect).post(method)) == expected


@pytest.mark.parametrize("meta", [{}, {VERSION: STATELESS}, {VERSION: 5, CAPABILITIES: {}}])
def test_a_stateless_request_needs_its_version_and_capabilities(server, meta):
    assert outcome(post_body(server.client("stateless"), LIST | {"params": {"_meta": meta}})) == (400, -32602)


@every_dialect
def test_a_tools_own_limit_says_when_to_retry(server, dialect):
    client = server.client(dialect, new_token(server))
    assert client.text("rationed") == "done"
    response = client.call("rationed")
    assert outcome(response) == ((429, -32000) if dialect == "plain" else IS_ERROR)
    assert re.search(r"retry in \d+ s", said(response.json()))
    assert ("retry-after" in response.headers) == (dialect == "plain")


def test_an_overloaded_plugin_says_when_to_retry(crowded):
    with send_raw(crowded, crowded.client().prepare(*tool_call("hold", key=(key := new_key())))):
        wait_until(crowded, key, "started")
        responses = [crowded.client(dialect).call("add", a=1, b=2) for dialect in DIALECTS]
    assert list(map(outcome, responses)) == [(503, -32000), IS_ERROR, IS_ERROR]
    assert all(re.search(r"retry in \d+ s", said(response.json())) for response in responses)


def masked_incident(server, response, dialect, what="Internal error"):
    """The log's record for a reply that says nothing but its id."""
    assert outcome(response) == ((500, -32603) if dialect == "plain" else IS_ERROR)
    assert "structuredContent" not in response.text
    incident = re.fullmatch(rf"{what} \(incident (\w+)\)", said(response.json()))[1]
    return server.wait_for_log("incident", incident=incident)


@every_dialect
@pytest.mark.parametrize(
    ("request_", "cause"),
    [
        (tool_call("overrun"), "timed out"),
        (tool_call("break_schema"), "count: type"),
        (tool_call("break_json", kind="infinity"), "infinity"),
        (tool_call("break_json", kind="object"), "object"),
        (tool_call("break_json", kind="surrogate"), "surrogate"),
    ],
)
def test_a_failed_call_is_masked_and_its_cause_logged(server, dialect, request_, cause):
    response = server.client(dialect).post(*request_, id=41)
    what = "The call timed out" if cause == "timed out" else "Internal error"
    record = masked_incident(server, response, dialect, what)
    assert response.json()["id"] == 41
    assert cause in record["exception"]
    assert SECRET not in json.dumps(record)


def test_a_plugin_that_dies_fails_the_call_and_serves_the_next(serve):
    server = serve(SPECIMEN)
    for dialect in DIALECTS:
        client = server.client(dialect)
        assert masked_incident(server, client.call("die"), dialect)["item"] == "die"
        assert client.text("add", a=1, b=2) == "3"


@every_dialect
@pytest.mark.parametrize(
    "request_", [tool_call("leak"), ("resources/read", {"uri": "broken://leak"}), ("prompts/get", {"name": "leak"})]
)
def test_a_handlers_secret_is_in_the_log_and_in_no_byte_of_the_reply(server, dialect, request_):
    with send_raw(server, server.client(dialect).prepare(*request_, {"Connection": "close"})) as connection:
        wire = connection.makefile("rb").read().decode()
    assert not re.search(f"{SECRET}|RuntimeError|Traceback|specimen", wire)
    record = server.wait_for_log("incident", incident=re.search(r"\(incident (\w+)\)", wire)[1])
    assert SECRET in record["exception"]
    assert "in leak" in record["traceback"]
    assert record["plugin"] == "specimen" and "leak" in record["item"] and record["caller"]
