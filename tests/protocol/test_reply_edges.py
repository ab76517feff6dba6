"""Which request a line answers is read from its two ends alone."""

import json

from hypothesis import given
from hypothesis import strategies as st

from mcphost.protocol.channel import EDGE_BYTES
from mcphost.protocol.reply_edges import reply_id

ORDERS = [("jsonrpc", "id", "result"), ("id", "result"), ("result", "jsonrpc", "id"), ("result", "id", "jsonrpc")]


@given(st.integers(0, 10**17), st.sampled_from(ORDERS), st.sampled_from([(",", ":"), (", ", ": ")]), st.text())
def test_an_id_at_either_end_is_found_and_one_inside_the_result_is_not(identifier, order, separators, text):
    members = {"jsonrpc": "2.0", "id": identifier, "result": {"text": text, "id": identifier + 1}}
    line = json.dumps({name: members[name] for name in order}, separators=separators).encode()
    assert reply_id(line[:EDGE_BYTES], line[-EDGE_BYTES:]) == identifier


def test_a_request_from_the_plugin_answers_nothing():
    line = b'{"jsonrpc":"2.0","id":1,"method":"ping"}'
    assert reply_id(line, line) is None
