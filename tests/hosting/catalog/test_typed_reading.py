"""The quick check of long values accepts nothing that the validator refuses, and changes no value."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcphost.hosting.catalog.validation import Checker
from mcphost.hosting.errors import PluginFailure
from mcphost.protocol.errors import Refusal
from mcphost.serving.arguments import ArgumentRules, check_arguments
from mcphost.serving.results import ResultRules, read_in_worker

SCALARS = {
    "string": st.sampled_from(["", "a", "é\n"]),
    "integer": st.sampled_from([0, -1, 2**70]),
    "number": st.sampled_from([1, 1.0, 0.5, 1e300]),
    "boolean": st.booleans(),
    "null": st.none(),
}
NAMES = st.sampled_from(["a", "b", "m0", "two words"])
MANY_NAMES = [f"p{number}" for number in range(200)]
ODD = [{"minimum": 1}, {"maxLength": 0}, {"enum": ["a"]}, {"maxItems": 0}, {"not": {}}, {"required": ["z"]}]
ROW = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
ROWS = {
    "type": "object",
    "properties": {"rows": {"type": "array", "items": {"$ref": "#/$defs/Row"}}},
    "$defs": {"Row": ROW},
}


@st.composite
def schemas_with_values(draw, depth=3):
    """Most of the values fit."""
    kind = draw(st.sampled_from([*SCALARS, *(["array", "object", "anyOf"] * 2 if depth else [])]))
    if kind == "array":
        items, value = draw(schemas_with_values(depth - 1))
        schema, value = {"type": kind, "items": items}, [value]
    elif kind == "object":
        members = draw(st.dictionaries(NAMES, schemas_with_values(depth - 1), max_size=3))
        required = [name for name in members if draw(st.booleans())]
        schema = {"type": kind, "properties": {name: each[0] for name, each in members.items()}, "required": required}
        value = {name: each[1] for name, each in members.items() if draw(st.integers(0, 5))}
        value |= {} if draw(st.integers(0, 5)) else {"extra": 1}
    elif kind == "anyOf":
        (first, value), (second, _) = draw(schemas_with_values(depth - 1)), draw(schemas_with_values(0))
        schema = {"anyOf": [first, second]}
    else:
        schema, value = {"type": kind}, draw(SCALARS[kind])
    if not draw(st.integers(0, 9)):
        value = draw(st.one_of(*SCALARS.values()))
    return schema | ({} if draw(st.integers(0, 9)) else draw(st.sampled_from(ODD))), value


def test_what_it_accepts_is_valid_and_unchanged():
    accepted = []

    @settings(max_examples=500, deadline=None, derandomize=True, database=None)
    @given(schemas_with_values())
    def check(case):
        checker, text = Checker(case[0]), json.dumps(case[1], sort_keys=True)
        if (read := checker.read_if_plain(msgspec.Raw(text))) is not msgspec.UNSET:
            assert checker.is_valid(case[1])
            assert json.dumps(json.loads(msgspec.json.encode(read)), sort_keys=True) == text
            accepted.append(case)

    check()
    assert len(accepted) > 25


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#/$defs/Node", "$defs": {"Node": {"type": "array", "items": {"$ref": "#/$defs/Node"}}}},
        {"$ref": "Row", "$defs": {"Row": ROW}},
        {"type": "object", "properties": {'a"b': {"type": "string"}}},
        {"type": "object", "properties": dict.fromkeys(MANY_NAMES, ROW), "required": MANY_NAMES},
        {"type": "object", "properties": {name: {"type": "string"} for name in MANY_NAMES}},
        {"anyOf": [ROW, ROW]},
    ],
)
def test_other_schemas_are_left_to_the_validator(schema):
    assert Checker(schema).typed_decoder is None


def long_rows(last):
    return b'{"rows":[' + b'{"id":1},' * 500 + last + b"]}"


def as_arguments(text):
    return bytes(check_arguments(msgspec.Raw(text), ArgumentRules(Checker(ROWS), (), [], None)))


def as_result(text):
    rules = ResultRules("tools/call", "2026-07-28", Checker(ROWS), False, None)
    result, _ = read_in_worker(msgspec.Raw(b'{"content":[],"structuredContent":%b}' % text), rules)
    return msgspec.json.encode(json.loads(bytes(result))["structuredContent"])


@pytest.mark.parametrize("passed", [as_arguments, as_result])
def test_only_what_was_checked_is_passed_on(passed):
    assert Checker(ROWS).typed_decoder
    assert passed(long_rows(b'{"id":3,"id":2}')) == passed(long_rows(b'{"id":"x","id":2}')) == long_rows(b'{"id":2}')
    assert passed(long_rows(b'{"id":2.0,"more":[]}')) == long_rows(b'{"id":2.0,"more":[]}')
    for wrong in (b"{}", b'{"id":true}', b'{"id":2,"id":0.5}'):
        with pytest.raises((Refusal, PluginFailure), match=r"rows\.500"):
            passed(long_rows(wrong))
