import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcphost.hosting.links.line_rescue import rescue


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "\\", "ud83d", "a", '"'])).map("".join))
def test_lone_surrogates_are_replaced_as_utf16_would_have_it(text):
    printed, line = rescue(b"working..." + json.dumps({"id": 1, "result": {"text": text}}).encode())
    assert printed == "working..."
    assert json.loads(line)["result"]["text"] == text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


@pytest.mark.parametrize(
    "line",
    [
        b'Got {"jsonrpc":"2.0","id":5,"method":"tools/call","params":{}}',
        b'Got {"jsonrpc":"2.0","id":5,"result":{}}',
        b'Got {"jsonrpc":"2.0","id":5,"error":{"code":-32601,"message":"Method not found"}}',
        b'Sending {"jsonrpc":"2.0","id":5,"result":{"content":...',
        b"Starting",
    ],
)
def test_a_print_of_what_the_server_received_is_only_a_print(line):
    assert rescue(line) is None
