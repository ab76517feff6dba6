"""The fast library passes nothing at load that jsonschema would refuse."""

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcphost.hosting.catalog.manifest_schema import ITEM_SHAPES
from mcphost.hosting.catalog.shapes import Shape, require_valid_schema
from mcphost.protocol.channel import LIMIT_KEY, SCOPES_KEY, TIMEOUT_KEY

TOOL = Shape(ITEM_SHAPES["tools"])
SCALARS = st.sampled_from([None, True, 0, -1, 1.0, 1.5, 10**30, "", "a", "a\n", "a b", "é", "object", "string"])
KEYWORDS = ["type", "properties", "items", "required", "enum", "anyOf", "minLength", "multipleOf", "$defs", "a"]


def values(keys):
    return st.recursive(
        SCALARS, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(keys), inner), max_leaves=4
    )


def passes(check, value):
    try:
        check(value)
    except (ValueError, jsonschema.SchemaError):
        return False
    return True


@given(st.dictionaries(st.sampled_from(KEYWORDS), values(KEYWORDS), max_size=2))
def test_a_schema_passes_exactly_if_jsonschema_passes_it(schema):
    expected = passes(lambda each: jsonschema.Draft202012Validator.check_schema(each, format_checker=None), schema)
    assert passes(require_valid_schema, schema) == expected


@given(name=SCALARS, meta=st.dictionaries(st.sampled_from([SCOPES_KEY, TIMEOUT_KEY, LIMIT_KEY]), values(["a"])))
def test_a_tool_passes_exactly_if_jsonschema_passes_it(name, meta):
    tool = {"name": name, "inputSchema": {"type": "object"}, "_meta": meta}
    assert passes(TOOL.require, tool) == jsonschema.Draft202012Validator(ITEM_SHAPES["tools"]).is_valid(tool)


@pytest.mark.parametrize("scope", ["read\n", "read\nwrite", "\nread", "two words", ""])
def test_a_scope_is_one_token(scope):
    with pytest.raises(ValueError, match="does not match"):
        TOOL.require({"name": "one", "inputSchema": {"type": "object"}, "_meta": {SCOPES_KEY: [scope]}})
