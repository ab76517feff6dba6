"""A reply too long to scan on the event loop is read by its two ends."""

import itertools
import json

import pytest

from mcphost.hosting.links.replies import huge_result

MEMBERS = {"jsonrpc": "2.0", "id": 7, "result": {"text": "x" * 5_000_000, "last": {"a": {}, "id": 9}}}


@pytest.mark.parametrize("order", list(itertools.permutations(MEMBERS)), ids=" ".join)
def test_a_huge_result_is_found_whole_or_left_to_the_decoder(order):
    message = huge_result(json.dumps({name: MEMBERS[name] for name in order}, separators=(",", ":")).encode())
    if order[0] == "result" or order == ("jsonrpc", "id", "result"):
        assert (message.id, json.loads(bytes(message.result))) == (7, MEMBERS["result"])
    else:
        assert message is None
