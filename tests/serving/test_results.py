import msgspec
import pytest

from mcphost.hosting.catalog.validation import Checker
from mcphost.serving.results import ResultRules, read_on_loop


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
