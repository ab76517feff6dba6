import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mcphost.protocol.subschemas import map_subschemas, subschemas

MAPS = ["properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"]
DATA = ["const", "default", "enum", "examples"]
NAMES = st.sampled_from([*MAPS, *DATA, "items", "name"])
LOOKALIKE = {"title": "data", "properties": {"a": {"title": "data"}}}


def around(inner):
    optional = {keyword: st.dictionaries(NAMES, inner, max_size=2) for keyword in MAPS}
    optional |= {keyword: st.sampled_from([LOOKALIKE, [LOOKALIKE]]) for keyword in DATA}
    optional |= {"items": inner, "anyOf": st.lists(inner | st.booleans(), max_size=2)}
    return st.fixed_dictionaries({"title": st.just("schema")}, optional=optional)


@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(st.recursive(st.just({"title": "schema"}), around, max_leaves=8))
def test_a_walk_changes_every_schema_and_nothing_else(schema):
    def retitle(node, steps=()):
        return map_subschemas(node, retitle) | {"title": "seen"}

    before = copy.deepcopy(schema)
    assert repr(retitle(schema)) == repr(before).replace("'schema'", "'seen'")
    assert schema == before


def test_each_schema_directly_inside_comes_with_its_steps():
    schema = {"properties": {"default": {"not": {}}, "b": True}, "anyOf": [False, {"type": "null"}], "items": {}}
    assert subschemas(schema) == [
        ({"not": {}}, ("properties", "default")),
        ({"type": "null"}, ("anyOf", 1)),
        ({}, ("items",)),
    ]


@pytest.mark.parametrize("schema", [{"dependencies": {"a": ["b"]}}, {"required": ["a"]}, {"properties": 1}])
def test_names_and_malformed_keywords_are_copied_as_they_are(schema):
    assert subschemas(schema) == []
    assert map_subschemas(schema, lambda inner, steps: None) == schema
