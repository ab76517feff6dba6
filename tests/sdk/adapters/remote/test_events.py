import json

from hypothesis import given
from hypothesis import strategies as st

from mcphost.protocol.channel import EDGE_BYTES
from mcphost.protocol.reply_edges import reply_id
from mcphost.sdk.adapters.remote.events import EventParser
from mcphost.sdk.adapters.remote.server_messages import parse_messages

LINES = st.lists(st.text(st.characters(exclude_characters="\r\n", exclude_categories=["Cs"]), min_size=1), min_size=1)


def feed(parser, data, size):
    return [event for start in range(0, len(data), size) for event in parser.feed(data[start : start + size])]


@given(st.lists(LINES, max_size=3), st.sampled_from(["\n", "\r\n", "\r"]), st.booleans(), st.integers(1, 30))
def test_events_read_alike_whatever_their_line_ends_and_pieces(events, ending, has_mark, size):
    lines = [line for each in events for line in (*(f"data: {text}" for text in each), ": comment", "")]
    data = ("\ufeff" * has_mark + "".join(line + ending for line in lines)).encode()
    assert [event.data.decode() for event in feed(EventParser(2**20), data, size)] == list(map("\n".join, events))


@given(st.integers(1, 5000), st.booleans())
def test_an_overlong_event_keeps_its_id_and_costs_no_other(size, is_id_first):
    reply = {"id": 7, "result": "x" * 5000} if is_id_first else {"result": "x" * 5000, "id": 7}
    cut, whole = feed(EventParser(1000), f"data: {json.dumps(reply)}\n\ndata: next\n\n".encode(), size)
    assert (cut.is_cut, whole.is_cut, whole.data) == (True, False, b"next")
    assert reply_id(cut.data, cut.data[-EDGE_BYTES:]) == 7


@given(st.lists(st.sampled_from([b"data", b"id", b"retry", b":", b" ", b"\n", b"\r", b"9", b"\xff", b"[", b"{}"])))
def test_any_bytes_are_read_without_an_exception_and_alike_in_any_pieces(parts):
    events = feed(EventParser(100), data := b"".join(parts), 1)
    assert events == EventParser(100).feed(data)
    assert not any(message.result for event in events for message in parse_messages(event.data))
