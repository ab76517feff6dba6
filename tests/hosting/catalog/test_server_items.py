"""What an existing server lists is read as meant, or held back alone."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcphost.config import PluginConfig
from mcphost.hosting.catalog.catalog import Catalog
from mcphost.hosting.catalog.manifest import MAX_INSTRUCTIONS, check_manifest
from mcphost.hosting.catalog.pins import Pin, PinGuard, snapshot_of
from mcphost.hosting.discovery import PluginSpec
from tests.hosting.catalog.test_manifest import EMPTY, JUNK, WORDS, check, tool

DRAFTS = [
    *(f"http://json-schema.org/draft-0{number}/schema#" for number in (4, 6, 7)),
    *(f"https://json-schema.org/draft/{date}/schema" for date in ("2019-09", "2020-12")),
]


def served(instructions=None, exclude=(), **lists):
    pages = {member: [lists.get(member, [])] for member in EMPTY}
    data = json.dumps(pages | {"instructions": instructions, "warnings": []}).encode()
    return check_manifest(data, PluginSpec("shop", PluginConfig(command=["shop"], exclude=list(exclude))))


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"pattern": r"^[\w-.]+$"}, "a-b.c", "a,b"),
        ({"pattern": r"^[.-\d]+$"}, "1-.", "/"),
        ({"pattern": r"^{x}$"}, "{x}", "x"),
        ({"pattern": r"^\<a{2}\>$"}, "<aa>", "aa"),
        ({"pattern": r"^[a&&b[]$"}, "&", "c"),
        ({"pattern": r"^\p{L}[a\-z]$"}, "é-", "éb"),
        ({"patternProperties": {"^{": {"type": "string"}}}, {"{a": "b"}, {"{a": 1}),
        ({"items": [{"type": "string"}], "additionalItems": False}, ["a"], ["a", "b"]),
        ({"minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"maximum": 0, "exclusiveMaximum": False}, 0, 1),
        ({"properties": {"b": {"required": True}}}, {"b": 1}, {}),
        ({"const": None, "description": None}, None, 1),
    ],
)
def test_a_loose_schema_is_checked_as_meant(schema, good, bad):
    manifest = served(tools=[{"name": "t", "inputSchema": {"properties": {"a": schema}}}])
    assert manifest.warnings == []
    assert [manifest.items[0].arguments.is_valid({"a": value}) for value in (good, bad)] == [True, False]


@pytest.mark.parametrize("draft", DRAFTS)
def test_format_only_annotates(draft):
    schema = {"$schema": draft, "type": "object", "properties": {"a": {"type": "string", "format": "uri"}}}
    (item,) = served(tools=[tool(schema=schema, outputSchema=schema)]).items
    value = {"a": "https://example.com/Köln?filter[a]=1"}
    assert item.arguments.is_valid(value) and item.output.is_valid(value) and not item.output.is_valid({"a": 1})


def test_each_bad_item_is_held_back_with_its_cause():
    bad = [1, tool(), tool("u", {"type": "string"}), tool("v", execution={"taskSupport": "required"})]
    manifest = served(tools=[tool(annotations={"title": None}), *bad, tool("w")])
    assert [item.key for item in manifest.items] == ["t", "w"]
    assert manifest.warnings == [
        "tool number 2 is held back: Expected `object`, got `int`",
        "tool t is held back: it is declared twice",
        "tool u is held back: inputSchema.type: 'object' was expected",
        "tool v is held back: it runs only as a task",
    ]


@given(st.sampled_from(list(EMPTY)), st.dictionaries(WORDS, JUNK, max_size=2), st.dictionaries(WORDS, JUNK, max_size=2))
def test_no_declaration_costs_another(member, members, schema):
    fine = tool("fine", uri="fine://a", uriTemplate="fine://{a}")
    declared = tool(schema=schema, outputSchema=schema, uri="a://b", uriTemplate="a://{b}") | members
    assert served(**{member: [declared, fine]}).items[-1].key.startswith("fine")


def test_a_time_that_would_spoil_the_list_is_left_out():
    times = ["2025-01-12T15:00:58Z", "2025-01-12 15:00"]
    items = served(
        resources=[{"name": "r", "uri": f"a://{n}", "annotations": {"lastModified": times[n]}} for n in (0, 1)]
    )
    assert [b"lastModified" in item.entries["2025-11-25"] for item in items.items] == [True, False]


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"enum": [{"$ref": "#/a"}]}, {"$ref": "#/a"}, {"$ref": "#/properties/result/a"}),
        ({"const": [{"$ref": "#"}]}, [{"$ref": "#"}], [{"$ref": "#/properties/result"}]),
        ({"items": {"$id": "urn:a", "$ref": "#/$defs/n", "$defs": {"n": {"type": "integer"}}}}, [1], ["a"]),
        ({"items": {"$dynamicRef": "#/$defs/n"}, "$defs": {"n": {"type": "integer"}}}, [1], ["a"]),
        ({"$dynamicAnchor": "n", "type": "array", "items": {"$dynamicRef": "#n"}}, [[]], [1]),
        ({"$schema": DRAFTS[3], "type": "array", "items": {"$recursiveRef": "#"}}, [[]], [1]),
        ({"$schema": DRAFTS[2], "$id": "#a", "type": "array", "items": {"$ref": "#"}}, [[]], [1]),
    ],
)
def test_a_wrapped_output_schema_means_the_same(schema, good, bad):
    (item,) = served(tools=[tool(outputSchema=schema)]).items
    (wrapped,) = check({"tools": [json.loads(item.entries["2025-11-25"])]}).items
    assert [item.output.is_valid(value) for value in (good, bad)] == [True, False]
    assert [wrapped.output.is_valid({"result": value}) for value in (good, bad)] == [True, False]


def catalog_of(manifest, pinned):
    changes = PinGuard({"shop": Pin(snapshot_of(pinned))}).changes("shop", manifest)
    return Catalog(manifest.items, unpinned={"shop": changes}, manifests={"shop": manifest})


@pytest.mark.parametrize(("pinned", "is_given"), [("Be kind.", True), ("Be nosy.", False), (None, False)])
def test_instructions_that_differ_from_the_pin_are_held_back_alone(pinned, is_given):
    catalog = catalog_of(served("Be kind.", tools=[tool()]), served(pinned, tools=[tool()]))
    assert list(catalog.tools) == ["t"]
    assert ("shop" in catalog.instructions) == is_given == (not catalog.held_back["shop"])


def test_a_link_is_no_way_round_a_pin():
    catalog = catalog_of(served(tools=[tool()], resources=[{"name": "r", "uri": "a://new"}]), served(tools=[tool()]))
    assert catalog.find_resource("a://new", catalog.tools["t"]) is None
    assert catalog.find_resource("a://unlisted", catalog.tools["t"])


@pytest.mark.parametrize(
    ("template", "excluded", "barred", "allowed"),
    [
        ("file:///{+path}", "file:///private/{name}", ["private/a", "%70rivate/a", "private/a/b"], "public/a"),
        ("file:///{+path}", "file:///secret", ["sec\nret", "sec\tret", "secret ", "secret/a/..?b"], "secrets"),
        ("file:///{name}", "file:///secret", ["a/.\t./secret", "secret/a/.. ", "a/.\n./other"], "a/b"),
        ("file:///public/{name}", "file:///{+path}", ["other"], "public/a"),
    ],
)
def test_a_template_that_is_served_is_no_way_round_exclude(template, excluded, barred, allowed):
    catalog = Catalog(served(exclude=[excluded], resourceTemplates=[{"name": "t", "uriTemplate": template}]).items)
    assert [path for path in [*barred, allowed] if catalog.find_resource(f"file:///{path}")] == [allowed]


def test_a_servers_long_instructions_are_cut():
    manifest = served("a" * (MAX_INSTRUCTIONS + 1))
    assert len(manifest.instructions.text) == MAX_INSTRUCTIONS and "are cut" in manifest.warnings[0]


def test_a_native_template_takes_encoded_text_but_no_way_out():
    catalog = Catalog(check({"resourceTemplates": [{"name": "t", "uriTemplate": "doc://m/thé/{name}"}]}).items)
    assert catalog.find_resource("doc://m/th%C3%A9/a")[1] == {"name": "a"}
    assert not any(catalog.find_resource(f"doc://m/thé/{name}") for name in ("a/b", "..%2Fa", "%2Fetc"))


def test_a_long_uri_is_tried_against_few_of_the_templates_that_start_as_it_does():
    templates = [f"a://{{b}}/{number}" for number in range(100)] + [f"other://{{b}}/{number}" for number in range(100)]
    catalog = Catalog(served(resourceTemplates=[{"name": "t", "uriTemplate": each} for each in templates]).items)
    found = [bool(catalog.find_resource(f"a://{'b' * size}/{number}")) for size in (2000, 8000) for number in (0, 99)]
    assert found == [True, True, True, False]
