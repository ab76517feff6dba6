"""Reading a client's message."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from mcphost.protocol.messages import parse_message
from mcphost.protocol.revisions import VERSION_KEY

ODD = st.sampled_from([None, True, 1.0, 2**70, "", "x", [], {}])
METAS = st.fixed_dictionaries({}, optional={"_meta": ODD | st.just({VERSION_KEY: "v"}), "name": ODD})
RIGHT = st.fixed_dictionaries(
    {"jsonrpc": st.just("2.0"), "id": st.integers() | st.text(), "method": st.just("ping")}, optional={"params": METAS}
)
CHANGES = st.dictionaries(st.sampled_from(["jsonrpc", "id", "method", "params", "result", "other"]), ODD, max_size=1)


@settings(derandomize=True, deadline=None, database=None, max_examples=400)
@given(RIGHT, CHANGES, st.sampled_from(["", "", "jsonrpc", "id", "method"]), st.booleans())
def test_a_message_reads_alike_with_and_without_a_byte_order_mark(right, changes, left_out, checks_envelope):
    """The mark takes it off the quick way for well-formed requests."""
    body = json.dumps({name: value for name, value in (right | changes).items() if name != left_out}).encode()
    quick, careful = (parse_message(each, checks_envelope) for each in (body, b"\xef\xbb\xbf" + body))
    for name in ("id", "method", "params", "response", "has_version_meta"):
        assert repr(getattr(quick, name)) == repr(getattr(careful, name))
    assert str(quick.defect) == str(careful.defect)
    assert quick.size == len(body)
