"""Whatever a client sends, a running server gives a valid reply, and never blames itself."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.server import DIALECTS, STATELESS, reply_of
from tests.support.specimen import CAN_ANSWER, shared_server, tool_call

server = shared_server()
every_dialect = pytest.mark.parametrize("dialect", DIALECTS)

VALID = [
    ("initialize", {"protocolVersion": "2025-06-18", "capabilities": {"elicitation": {"form": {}}, "roots": {}}}),
    ("tools/list", {"cursor": ""}),
    tool_call("echo", progress=1, place={"city": "Oslo"}),
    tool_call("routed", shard={"number": 1}),
    ("tools/call", {"name": "echo", "inputResponses": {"name": {"action": "accept"}}, "requestState": None}),
    ("resources/read", {"uri": "file://notes/a"}),
    ("resources/subscribe", {"uri": "users"}),
    ("resources/unsubscribe", {"uri": "users"}),
    ("prompts/get", {"name": "invite", "arguments": {"town": "Oslo"}}),
    (
        "completion/complete",
        {"ref": {"type": "ref/prompt", "name": "invite"}, "argument": {"name": "town", "value": ""}},
    ),
    ("logging/setLevel", {"level": "info"}),
    ("notifications/cancelled", {"requestId": 1}),
]
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=4,
)
header_text = st.text(st.characters(min_codepoint=0x20, max_codepoint=0xFF, exclude_characters="\x7f")).map(str.strip)
HEADERS = [
    "Accept",
    "Content-Type",
    "Mcp-Session-Id",
    "MCP-Protocol-Version",
    "Mcp-Method",
    "Mcp-Name",
    "Mcp-Param-Shard",
]
PLAUSIBLE = [
    "",
    ",",
    ";q=",
    "*/*;q=0",
    "text/event-stream",
    STATELESS,
    "2024-11-05",
    "=?base64?=",
    "=?base64?/w==?=",
    "1",
]


@pytest.fixture(scope="module")
def clients(server):
    return {dialect: server.client(dialect, capabilities=CAN_ANSWER) for dialect in DIALECTS}


def places(node):
    for key, value in node.items() if isinstance(node, dict) else ():
        yield node, key
        yield from places(value)


def send(client, body, headers):
    encoded = {
        name: value.encode("latin-1") for name, value in ({"Content-Type": "application/json"} | headers).items()
    }
    response = client.http.post(client.url, content=body, headers=encoded)
    if response.status_code == 202:
        assert response.content == b""
        return
    reply = reply_of(response)
    assert set(reply) in ({"jsonrpc", "id", "result"}, {"jsonrpc", "id", "error"}) and reply["jsonrpc"] == "2.0"
    assert response.status_code in (200, 400, 404, 406) and "Internal error" not in response.text
    if "error" in reply:
        assert type(reply["error"]["code"]) is int and reply["error"]["message"]
    if "result" in reply or reply["id"] is not None:
        assert reply["id"] == json.loads(body)["id"]


@every_dialect
@settings(max_examples=300)
@given(request=st.sampled_from(VALID), data=st.data())
def test_a_message_with_any_member_changed_or_missing(clients, dialect, request, data):
    prepared = json.loads(json.dumps(clients[dialect].prepare(*request, id=1)))
    options = list(places(prepared["json"]))
    holder, key = options[data.draw(st.integers(0, len(options) - 1))]
    if data.draw(st.booleans()):
        holder[key] = data.draw(anything)
    else:
        del holder[key]
    send(clients[dialect], json.dumps(prepared["json"]), prepared["headers"])


@given(at=st.integers(0, 120), removed=st.integers(0, 5), inserted=st.binary(max_size=5))
def test_a_body_with_any_bytes_in_it(clients, at, removed, inserted):
    prepared = clients["plain"].prepare(*tool_call("echo", text="words"), id=1)
    body = json.dumps(prepared["json"]).encode()
    send(clients["plain"], body[:at] + inserted + body[at + removed :], prepared["headers"])


@every_dialect
@given(
    request=st.sampled_from(VALID),
    headers=st.dictionaries(st.sampled_from(HEADERS), st.sampled_from(PLAUSIBLE) | header_text, min_size=1, max_size=2),
)
def test_any_value_in_the_mcp_headers_and_accept(clients, dialect, request, headers):
    prepared = clients[dialect].prepare(*request, id=1)
    send(clients[dialect], json.dumps(prepared["json"]), prepared["headers"] | headers)
