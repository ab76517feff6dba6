"""Arguments and schemas, as real clients send and read them."""

import json

import pytest

from tests.support.specimen import outcome, said, shared_server, tool_call

server = shared_server({"server": {"ignore_arguments": ["sessionId", "text"]}})
DEFAULTS = {"text": "", "count": 0, "loud": False, "place": None}


def echoed(server, params):
    return server.client().result("tools/call", {"name": "echo", **params})["structuredContent"]


@pytest.mark.parametrize("params", [{}, {"arguments": None}, {"arguments": {}, "_meta": None}])
def test_absent_or_null_arguments_are_empty(server, params):
    assert echoed(server, params) == DEFAULTS


@pytest.mark.parametrize(
    ("sent", "read"),
    [
        ({"count": "5", "loud": "true"}, {"count": 5, "loud": True}),
        ({"place": '{"city": "Oslo"}'}, {"place": {"city": "Oslo", "floor": 0}}),
        ({"place": {"city": "7", "floor": "7"}}, {"place": {"city": "7", "floor": 7}}),
        ({"count": None, "text": None}, {}),
        ({"text": '{"a": 1}', "count": "1"}, {"text": '{"a": 1}', "count": 1}),
        ({"text": "5", "count": 2**70}, {"text": "5", "count": 2**70}),
    ],
)
def test_a_value_with_one_other_reading_is_converted_and_a_valid_one_never(server, sent, read):
    assert echoed(server, {"arguments": sent}) == DEFAULTS | read


@pytest.mark.parametrize("sent", [{"count": "5.5"}, {"count": '"5"'}, {"loud": "yes"}, {"text": 5}, {"place": "[]"}])
def test_a_value_with_no_sure_reading_is_refused_by_name(server, sent):
    response = server.client().call("echo", **sent)
    assert outcome(response) == (400, -32602)
    assert f"{next(iter(sent))}: " in said(response.json())


def test_an_undeclared_key_is_refused_by_name_unless_it_is_ignored(server):
    assert "dry_rnu" in said(server.client().call("echo", dry_rnu=True).json())
    assert echoed(server, {"arguments": {"sessionId": "s", "text": "kept"}}) == DEFAULTS | {"text": "kept"}


def test_references_are_inlined_unless_recursive(server):
    schemas = {tool["name"]: tool["inputSchema"] for tool in server.client().result("tools/list")["tools"]}
    assert "$ref" not in json.dumps(schemas["echo"]) and "city" in json.dumps(schemas["echo"])
    assert "$ref" in json.dumps(schemas["height"])
    assert server.client().text("height", tree={"children": [{"children": [{}]}]}) == "3"


def test_a_declared_schema_is_listed_untouched(serve):
    schema = {"type": "object", "properties": {"a": {"$ref": "#/$defs/a"}}, "$defs": {"a": {"type": "string"}}}
    server = serve({"declared": f"plugin.tool(lambda arguments: '', name='t', input_schema={schema})"})
    assert server.client("session").result("tools/list")["tools"][0]["inputSchema"] == schema


def test_a_failing_tool_with_an_output_schema_has_no_structured_content(server):
    result = server.client("session").result(*tool_call("squares", up_to=-1))
    assert result == {"content": [{"type": "text", "text": "up_to is negative"}], "isError": True}
