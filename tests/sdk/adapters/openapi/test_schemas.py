"""What the listed input schemas accept."""

import json

import pytest
from jsonschema import Draft202012Validator

from tests.support.rest_api import description, json_body, read, read_document, tools_of


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


TEXT = {"type": "string"}
SCHEMAS = {
    "Text": TEXT,
    "Node": {"type": "object", "properties": {"name": TEXT, "children": {"type": "array", "items": ref("Node")}}},
    "Stored": {"type": "object", "properties": {"id": TEXT | {"readOnly": True}, "pin": TEXT | {"writeOnly": True}}},
    "Pet": {"type": "object", "required": ["kind"], "oneOf": [ref("Cat"), ref("Dog")]},
    "Cat": {"allOf": [ref("Pet"), {"properties": {"lives": {"type": "integer"}}}]},
    "Dog": {"allOf": [ref("Pet"), {"properties": {"lives": {"type": "integer"}, "barks": {"type": "boolean"}}}]},
    "Named": {"$id": "https://schemas.test/named", "$ref": "#/$defs/own", "$defs": {"own": {"type": "integer"}}},
    "Anchored": {"$anchor": "flag", "type": "boolean"},
}
DEEP = {"children": [{"children": [{"children": [{"name": "leaf"}]}]}]}


def input_schema(folder, operation, version="3.0.3", schemas=SCHEMAS, **settings):
    document = description({"/a": {"post": operation}}, version, components={"schemas": schemas})
    api = read_document(folder, document, **settings)
    assert api.warnings == []
    Draft202012Validator.check_schema(schema := tools_of(api)["post_a"]["inputSchema"])
    return schema


@pytest.mark.parametrize(
    ("version", "schema", "good", "bad"),
    [
        ("3.0.3", TEXT | {"nullable": True, "enum": ["a"]}, [None, "a"], ["b"]),
        ("3.0.3", {"nullable": True, "allOf": [ref("Node")]}, [None, DEEP], [1]),
        ("3.0.3", {"nullable": True, "oneOf": [TEXT, {"type": "integer"}]}, [None, 1], [True]),
        ("3.0.3", {"type": "number", "minimum": 1, "exclusiveMinimum": True}, [1.5], [1]),
        ("3.1.0", {"type": ["number", "null"], "exclusiveMinimum": 1}, [None, 1.5], [1]),
        ("3.0.3", ref("Text") | {"maxLength": 1}, ["long"], [1]),
        ("3.1.0", ref("Text") | {"maxLength": 1}, ["a"], ["long", 1]),
        ("3.0.3", ref("Node"), [DEEP], [{"children": [{"children": [{"children": [{"name": 1}]}]}]}]),
        ("3.0.3", {"allOf": [ref("Stored"), {"required": ["id", "pin"]}]}, [{"pin": "1"}], [{}]),
        ("3.0.3", {"allOf": [{"maximum": 9, "type": "number"}, {"maximum": 5, "type": "integer"}]}, [5], [6, 1.5]),
        ("3.0.3", ref("Cat"), [{"kind": "cat", "lives": 9}], [{"lives": 9}, {"kind": "cat", "lives": "9"}]),
        ("3.0.3", ref("Pet"), [{"kind": "dog"}], [{}]),
        ("3.0.3", {"not": TEXT}, [1], ["a"]),
        ("3.0.3", {"not": {"oneOf": [{"minimum": 1}, {"minimum": 2}]}}, [3], []),
        ("3.1.0", {"$ref": "https://schemas.test/named"}, [1], ["a"]),
        ("3.1.0", ref("Named"), [1], ["a"]),
        ("3.1.0", {"$ref": "#flag"}, [True], [1]),
        ("3.1.0", {"prefixItems": [TEXT], "items": False}, [["a"]], [["a", "b"], [1]]),
        ("3.1.0", {"properties": {"nullable": TEXT, "$ref": {"const": None}}}, [{"$ref": None}], [{"nullable": 1}]),
    ],
)
def test_a_schema_keeps_its_meaning(tmp_path, version, schema, good, bad):
    validator = Draft202012Validator(input_schema(tmp_path, json_body({"properties": {"x": schema}}), version))
    assert [value for value in good + bad if validator.is_valid({"x": value})] == good


def test_the_properties_of_an_optional_body_are_required_only_together(tmp_path):
    body = {"properties": {"a": TEXT, "b": TEXT, "c": TEXT}, "required": ["a", "b"]}
    validator = Draft202012Validator(input_schema(tmp_path, json_body(body, required=False)))
    offered = ["", "a", "b", "c", "ab", "bc", "abc", "abz"]
    assert [names for names in offered if validator.is_valid(dict.fromkeys(names, ""))] == ["", "ab", "abc"]


@pytest.mark.parametrize("most_bytes", [2**24, 3000])
def test_a_schema_that_doubles_at_each_level_is_cut_to_its_top(tmp_path, most_bytes):
    schemas = {f"S{n}": {"type": "object", "properties": dict.fromkeys("ab", ref(f"S{n + 1}"))} for n in range(60)}
    schema = input_schema(tmp_path, json_body(ref("S0")), schemas=schemas | {"S60": TEXT}, max_reply_bytes=most_bytes)
    assert len(json.dumps(schema, separators=",:")) < min(most_bytes, 28_000)
    value = "end"
    for _ in range(60):
        value = {"a": value}
    assert [Draft202012Validator(schema).is_valid(each) for each in (value, {"a": {"b": 1}})] == [True, False]


def test_a_schema_that_is_cut_keeps_what_is_required(tmp_path):
    optional = {f"option_{n}": TEXT for n in range(2000)}
    inner = {"properties": optional | {"code": TEXT, "id": TEXT | {"readOnly": True}}, "required": ["code", "id"]}
    schema = input_schema(tmp_path, json_body({"properties": {"bank": inner | {"additionalProperties": False}}}))
    assert schema["properties"]["bank"] == {"properties": {"code": TEXT}, "required": ["code"]}


@pytest.mark.parametrize(
    ("schema", "values"),
    [
        ("{enum: [NO, 010, 1.10, 1, True, '2', null], type: string}", ["NO", "010", "1.10", "1", "True", "2", None]),
        ("{type: integer, enum: [010, '2', x]}", [10, 2, "x"]),
        ("{type: boolean, enum: ['true']}", [True]),
        ("{enum: [1, '2']}", [1, "2"]),
    ],
)
def test_the_members_of_an_enum_are_read_as_its_type_says(tmp_path, schema, values):
    (file := tmp_path / "api.yaml").write_text(
        "openapi: 3.0.3\npaths: {/a: {get: {parameters: [{name: v, in: query, schema: " + schema + "}]}}}"
    )
    assert tools_of(read(file))["get_a"]["inputSchema"]["properties"]["v"]["enum"] == values


def test_numbers_in_the_json_schema_of_a_string_are_text(tmp_path):
    declared = {"name": "v", "in": "query", "schema": TEXT | {"enum": [1, 2], "default": 1}}
    listed = input_schema(tmp_path, {"parameters": [declared]})["properties"]["v"]
    assert (listed["enum"], listed["default"]) == (["1", "2"], "1")


def test_a_parameter_that_no_client_could_send_is_left_out(tmp_path):
    declared = [{"name": name, "in": "header", "required": not name} for name in ("", "a b", "X-Trace")]
    assert list(input_schema(tmp_path, {"parameters": declared})["properties"]) == ["X-Trace"]
