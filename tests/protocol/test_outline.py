"""A long message reads like the same message short, though only part of it is decoded."""

import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcphost.protocol.errors import Fault
from mcphost.protocol.json_size import count_values
from mcphost.protocol.messages import SHORT_BYTES, decode_json, parse_message
from mcphost.protocol.outline import MAX_VALUES
from mcphost.protocol.revisions import VERSION_KEY

TEXT = st.text(',[{"\\a', max_size=6)
VALUES = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)
META = st.fixed_dictionaries({}, optional={VERSION_KEY: VALUES, "progressToken": VALUES})
PARAMS = st.fixed_dictionaries({}, optional={"name": VALUES, "arguments": VALUES, "_meta": META | st.none() | TEXT})
ENVELOPES = st.fixed_dictionaries(
    {"jsonrpc": st.sampled_from(["2.0", 2])},
    optional={
        "params": PARAMS | st.none() | st.lists(VALUES, max_size=1),
        "id": VALUES,
        "method": st.sampled_from(["tools/call", "ping", "notifications/x", 1]),
        "result": VALUES,
    },
)
DENSE = [{}] * 1_000_000


def reading(body):
    message = parse_message(body)
    arguments = {} if message.arguments is None else {"arguments": decode_json(message.arguments)}
    defect = message.defect and message.defect.message
    return message.id, message.method, message.params | arguments, message.response, message.has_version_meta, defect


def request(method, **params):
    return json.dumps({"params": params, "method": method, "id": 7, "jsonrpc": "2.0"}).encode()


@given(ENVELOPES | VALUES, st.sampled_from([{}, {"extra": 1}]))
def test_padding_changes_nothing(document, extra):
    body = json.dumps(document | extra if isinstance(document, dict) else document).encode()
    assert reading(body + b" " * SHORT_BYTES) == reading(body)


@given(VALUES, st.integers(1, 30))
def test_a_count_is_never_too_low_and_ignores_what_strings_hold(value, limit):
    def exact(value):
        members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
        return 1 + sum(map(exact, members))

    count = count_values(json.dumps(value).encode(), limit)
    assert count >= min(exact(value), limit + 1)
    assert count <= limit or 2 * exact(value) > limit  # past the limit it may stop, so only this much is promised


@pytest.mark.parametrize("place", [{"spare": DENSE}, {"_meta": {"spare": DENSE}}, {"arguments": {"x": DENSE}}])
def test_a_million_values_are_not_decoded_on_arrival(place):
    body = request("tools/call", name="t", **place)
    tracemalloc.start()
    try:
        message = parse_message(body)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (message.defect, message.params["name"]) == (None, "t")
    assert peak < 2 * len(body)
    assert message.memory_bytes < 1000 + len(body) * ("arguments" in place)


def test_too_many_values_outside_arguments_are_refused_but_long_text_is_not():
    refused = parse_message(request("initialize", capabilities={"x": [0] * MAX_VALUES}))
    assert (refused.id, refused.defect.fault) == (7, Fault.TOO_LARGE)
    assert parse_message(request("prompts/get", arguments={"csv": '"a",[b],{c}\\\n' * MAX_VALUES})).defect is None


def test_very_long_numbers_count_as_many_values_but_digits_in_text_do_not():
    assert parse_message(request("initialize", capabilities={"x": [10**4000] * 100})).defect.fault is Fault.TOO_LARGE
    assert parse_message(request("prompts/get", arguments={"digits": "1" * 1_000_000})).defect is None
