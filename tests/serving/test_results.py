import json

import msgspec
import pytest

from mcphost.hosting.catalog.validation import Checker
from mcphost.hosting.errors import PluginFailure
from mcphost.redaction import Redactor
from mcphost.serving.error_results import without_secrets
from mcphost.serving.results import ResultRules, read_in_worker, read_on_loop
from tests.support.server import Server

NUMBERS = {"type": "array", "items": {"type": "integer"}}
MAKES_ROWS = """
from pydantic import BaseModel, Field
from mcphost import Plugin

plugin = Plugin()

class Row(BaseModel):
    name: str

class BoundedRow(BaseModel):
    name: str = Field(max_length=99)

def rows(count):
    return [{"name": f'r\u00e9 "{number}"\\r'} for number in range(count)]

@plugin.tool
def plain(count: int) -> list[Row]:
    return rows(count)

@plugin.tool
def bounded(count: int) -> list[BoundedRow]:
    return rows(count)

@plugin.tool
def untyped(count: int):
    return rows(count)
"""


@pytest.mark.parametrize(
    ("schema", "members", "passed"),
    [
        (None, {"structuredContent": {"code": 1}, "isError": True}, {"code": 1}),
        ({"required": ["a"]}, {"structuredContent": {"code": 1}, "isError": True}, msgspec.UNSET),
        ({"type": ["integer", "null"]}, {"structuredContent": None}, None),
    ],
)
def test_structured_content_is_kept_wherever_a_client_would_take_it(schema, members, passed):
    reply = msgspec.Raw(msgspec.json.encode({"content": [], **members}))
    rules = ResultRules("tools/call", "2026-07-28", schema and Checker(schema), False, None)
    assert read_on_loop(reply, rules).structured_content == passed


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("results"), {"rows": MAKES_ROWS}) as running:
        yield running


@pytest.mark.parametrize("tool", ["plain", "bounded", "untyped"])
@pytest.mark.parametrize("count", [1, 1000, 20_000, 50_000])
def test_data_of_any_size_comes_with_its_text_copy(server, tool, count):
    rows = [{"name": f'r\u00e9 "{number}"\r'} for number in range(count)]
    request = {"name": tool, "arguments": {"count": count}}
    for client, data in (
        (server.client("stateless"), rows),
        (server.client("session"), {"result": rows}),
        (server.client("session", revision="2025-03-26"), None),
    ):
        result = client.result("tools/call", request)
        [copy] = result["content"]
        assert (json.loads(copy["text"]), result.get("structuredContent")) == (rows, data)


def read_apart(reply, schema, max_bytes_with_copy=None):
    rules = ResultRules("tools/call", "2026-07-28", schema and Checker(schema), False, None, None, max_bytes_with_copy)
    return bytes(read_in_worker(msgspec.Raw(reply), rules)[0])


def test_another_servers_data_gets_no_text_copy():
    assert json.loads(read_apart(b'{"structuredContent":[1]}', NUMBERS))["content"] == []


@pytest.mark.parametrize(
    ("count", "max_bytes", "cause"), [(2000, 6000, "max_result_bytes"), (600_000, 2**24, "missing")]
)
def test_a_text_copy_is_within_the_limits(count, max_bytes, cause):
    with pytest.raises(PluginFailure, match=cause):
        read_apart(msgspec.json.encode({"structuredContent": [1] * count}), NUMBERS, max_bytes)


@pytest.mark.parametrize("character", ["x", '"', "\\", "\n", "\u00e9"])
def test_the_limit_counts_a_text_copy_with_its_escapes(character):
    data = msgspec.json.encode([character * 3000])
    reply = b'{"structuredContent":%b}' % data
    size = len(reply) + len(msgspec.json.encode(data.decode()))
    assert json.loads(read_apart(reply, None, size))["content"][0]["text"] == data.decode()
    with pytest.raises(PluginFailure, match="max_result_bytes"):
        read_apart(reply, None, size - 3)


def read_with_copy(reply):
    return read_on_loop(msgspec.Raw(reply), ResultRules("tools/call", "2026-07-28", None, False, None, None, 2**24))


def test_data_is_not_encoded_again_after_its_text_copy():
    assert read_with_copy(b'{"structuredContent":[1.5]}').structured_content == msgspec.Raw(b"[1.5]")


def test_an_error_keeps_no_secret_in_its_data_or_its_text_copy():
    result = read_with_copy(b'{"isError":true,"structuredContent":{"key":"s3cret-value-123"}}')
    (redactor := Redactor(lambda length: length)).add("s3cret-value-123")
    sent = msgspec.json.encode(without_secrets(result, redactor.hide))
    assert sent.count(b"key") == 2 and b"s3cret" not in sent


@pytest.mark.parametrize("members", [b'"id":"unchecked","id":1', b'"\\u0069d":"unchecked","id":1'])
def test_a_repeated_key_passes_on_no_value_that_fails_the_schema(members):
    schema = {"type": "array", "items": {"type": "object", "properties": {"id": {"type": "integer"}}}}
    passed = read_apart(b'{"content":[],"structuredContent":[%b{%b}]}' % (b'{"id":1},' * 1000, members), schema)
    assert b"unchecked" not in passed and json.loads(passed)["structuredContent"] == [{"id": 1}] * 1001


@pytest.mark.parametrize("schema", [NUMBERS, None])
def test_data_that_is_passed_on_as_text_cannot_end_a_line(schema):
    passed = read_apart(b'{"content":[],"structuredContent":[%b1]}' % (b"1,\r" * 60_000), schema)
    assert b"\r" not in passed and json.loads(passed)["structuredContent"] == [1] * 60_001
