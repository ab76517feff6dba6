import copy
import json
import tracemalloc

import jsonschema
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcphost.hosting.catalog.validation import Checker, SchemaMismatch

INTEGER, NULL, TEXT = {"type": "integer"}, {"type": "null"}, {"type": "string"}
INTEGERS = {"type": "array", "items": INTEGER}
DRAFT_4 = "http://json-schema.org/draft-04/schema#"


def checker(schema, **root):
    return Checker({"type": "object", "properties": {"x": schema}, **root})


def tagged(tag, **members):
    return {"type": "object", "properties": {"kind": {"const": tag}, **members}, "required": ["kind"]}


@pytest.mark.parametrize(
    ("schema", "sent", "read"),
    [
        (INTEGER, str(10**30 + 1), 10**30 + 1),
        ({"type": "number"}, "1.5", 1.5),
        ({"type": "boolean"}, "false", False),
        ({"type": "object"}, '{"a": "1"}', {"a": "1"}),
        ({"enum": [1, 2]}, "2", 2),
        ({"type": "integer", "enum": [1, 2]}, "2", 2),
        ({"anyOf": [INTEGERS, NULL]}, "[1]", [1]),
        ({"anyOf": [INTEGERS, NULL]}, ["1", 2, "3"], [1, 2, 3]),
        ({"oneOf": [tagged("a", n=INTEGER), tagged("b", n=TEXT)]}, {"kind": "a", "n": "1"}, {"kind": "a", "n": 1}),
        ({"additionalProperties": INTEGER}, {"0": "1"}, {"0": 1}),
        ({"properties": {"a": INTEGER, "b": {"enum": ["c"]}}}, {"a": None, "b": None}, {}),
    ],
)
def test_what_clients_garble_is_read_the_one_other_way(schema, sent, read):
    assert checker(schema).accept({"x": sent}) == {"x": read}


@pytest.mark.parametrize(
    ("schema", "sent"),
    [
        (INTEGER, "007"),
        (INTEGER, "true"),
        (INTEGER, '"1"'),
        ({"type": "number"}, "NaN"),
        ({"type": "number"}, "1e999"),
        ({"type": "boolean"}, "yes"),
        (TEXT, 1),
        ({"enum": [1]}, "true"),
        (INTEGERS, '["1"]'),
        (INTEGERS, [None]),
        (INTEGERS, 1),
        ({"type": "array"}, "[" * 5000 + "]" * 5000),
        ({"additionalProperties": INTEGER}, {"x": None}),
        ({"properties": {"a": INTEGER}, "required": ["a"]}, {"a": None}),
        ({"anyOf": [INTEGER, {"type": "string", "maxLength": 2}]}, "12345"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_nothing_is_guessed_dropped_or_converted_twice(schema, sent):
    with pytest.raises(SchemaMismatch, match=r"^x"):
        checker(schema).accept({"x": sent})


def test_each_field_is_named_and_no_value_is_quoted():
    fields = {"a": {"anyOf": [INTEGERS, NULL]}, "b": {"enum": ["c"]}, "d": {"pattern": "^e"}, "f": INTEGER}
    schema = {"properties": fields, "required": ["g"], "additionalProperties": False}
    with pytest.raises(SchemaMismatch) as mismatch:
        Checker(schema).accept({"a": [1, "s3cret"], "b": "s3cret", "d": "s3cret", "f": "1", "h": "s3cret"})
    text = str(mismatch.value)
    assert all(name in text for name in ("a.1: ", "b: ", "d: ", '"g"', "'h'"))
    assert "s3cret" not in text and "f: " not in text


@pytest.mark.parametrize(
    ("schema", "root", "problem"),
    [
        ({"anyOf": [INTEGERS, NULL]}, {"$schema": DRAFT_4}, "x: the value fits none of its alternatives"),
        ({"oneOf": [{"type": "array"}, {"minItems": 1}]}, {}, "x: the value must fit exactly one"),
        ({"$ref": "#/$defs/a~1b/anyOf/0"}, {"$defs": {"a/b": {"anyOf": [INTEGERS, NULL]}}}, "x.0: "),
        ({"$id": "urn:inner", "anyOf": [INTEGERS, NULL]}, {}, "x.0: "),
    ],
)
def test_unions_are_explained_in_any_dialect_and_place(schema, root, problem):
    with pytest.raises(SchemaMismatch, match=problem):
        checker(schema, **root).accept({"x": ["a"]})


@pytest.mark.parametrize(
    "schema",
    [INTEGERS, {"anyOf": [INTEGERS, NULL]}, {"oneOf": [INTEGERS, {"type": "array", "items": NULL}]}],
)
def test_a_million_wrong_items_do_not_become_a_million_errors(schema):
    check, value = checker(schema), {"x": ["a"] * 1_000_000}
    tracemalloc.start()
    try:
        with pytest.raises(SchemaMismatch, match=r"^x[^;]*$"):
            check.accept(value)
        assert check.keywords_failed(value).startswith("x")
        assert tracemalloc.get_traced_memory()[1] < 32 * 2**20
    finally:
        tracemalloc.stop()


def test_a_large_value_is_repaired_too():
    check = Checker({"properties": {"rows": INTEGERS, "a": INTEGER, "b": INTEGER}})
    assert check.accept({"rows": [1] * 5000, "a": "1", "b": None}) == {"rows": [1] * 5000, "a": 1}


def test_a_pattern_that_backtracks_gives_up():
    with pytest.raises(SchemaMismatch, match="backtracking"):
        checker({"pattern": r"^(a+)+\1$"}).accept({"x": "a" * 5000 + "b"})


KEYS = st.sampled_from(["a", "b", "0"])
SCHEMAS = st.recursive(
    st.sampled_from([INTEGER, NULL, TEXT, {"type": "number"}, {"type": "boolean"}, {"enum": [1, "1"]}, {}]),
    lambda inner: st.one_of(
        st.builds(lambda items: {"type": "array", "items": items}, inner),
        st.builds(lambda each: {"type": "object", "properties": each}, st.dictionaries(KEYS, inner)),
        st.builds(lambda each: {"type": "object", "additionalProperties": each}, inner),
        st.dictionaries(st.sampled_from(["anyOf", "oneOf"]), st.lists(inner, min_size=1, max_size=3), min_size=1),
    ),
    max_leaves=5,
)
VALUES = st.recursive(
    st.sampled_from([None, True, 1, 1.5, 10**30, "a", "1", "1.5", "true", "null"]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner) | inner.map(json.dumps),
    max_leaves=4,
)


def is_a_reading(read, sent):
    if isinstance(sent, dict) and isinstance(read, dict):
        kept = all(is_a_reading(read[key], sent[key]) for key in read)
        return kept and all(sent[key] is None for key in sent.keys() - read.keys())
    if isinstance(sent, list) and isinstance(read, list):
        return all(is_a_reading(*pair) for pair in zip(read, sent, strict=True))
    return repr(read) == repr(sent) or (not isinstance(read, str) and repr(json.loads(sent)) == repr(read))


@settings(max_examples=600)
@given(SCHEMAS, VALUES)
def test_valid_input_is_never_altered_and_a_repair_is_a_valid_reading(schema, value):
    check, sent = checker(schema), {"x": value}
    before, judge = copy.deepcopy(sent), jsonschema.Draft202012Validator(check.schema)
    try:
        read = check.accept(sent)
    except SchemaMismatch as mismatch:
        assert not judge.is_valid(sent) and str(mismatch).startswith("x")
    else:
        assert judge.is_valid(read) and is_a_reading(read, sent)
        assert (read is sent) == judge.is_valid(sent)
    assert sent == before


@given(st.one_of(st.integers(), st.booleans(), st.lists(VALUES), st.dictionaries(KEYS, VALUES)))
def test_any_value_sent_as_json_text_is_recovered(value):
    check = checker({"anyOf": [{"type": name} for name in ("integer", "boolean", "array", "object")]})
    assert repr(check.accept({"x": json.dumps(value)})) == repr({"x": value})
