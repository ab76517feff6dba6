"""`gc.get_referents` promises nothing about lists and dicts, so these tests compare it with a plain walk."""

import gc

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcphost.protocol.json_size import MAX_DEPTH, has_more_members_than, is_too_deep

SCALARS = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text("aé")
VALUES = st.recursive(SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text("aé"), inner), max_leaves=20)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


def decoded(value):
    return msgspec.json.decode(msgspec.json.encode(value))


def members(value):
    return list(value.values()) if isinstance(value, dict) else value if isinstance(value, list) else []


def depth(value):
    return max((1 + depth(member) for member in members(value)), default=0)


def count(value):
    return sum(1 + count(member) for member in members(value))


@seeded
@given(VALUES, st.randoms(use_true_random=False))
def test_a_value_is_too_deep_from_exactly_the_limit(value, random):
    for _ in range(MAX_DEPTH - 1 - depth(value)):
        value = random.choice([[value], {"key": value}, [1, value, {}]])
    assert depth(value) == MAX_DEPTH - 1
    assert not is_too_deep(decoded(value))
    assert is_too_deep(decoded([value]))


@seeded
@given(VALUES)
def test_members_are_counted_exactly_and_keys_are_not(value):
    assert not has_more_members_than(count(value), decoded(value))
    assert has_more_members_than(count(value) - 1, decoded(value))


@pytest.mark.parametrize("text", [b'{"a":1,"b":"c"}', b'[1,"c"]'])
def test_members_are_still_seen_after_a_collection(text):
    value = msgspec.json.decode(text)
    gc.collect()  # The collector may stop tracking a container that holds only scalars.
    assert has_more_members_than(1, value) and not has_more_members_than(2, value)
