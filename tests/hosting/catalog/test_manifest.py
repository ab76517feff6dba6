import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcphost.config import PluginConfig
from mcphost.hosting.catalog.manifest import check_manifest
from mcphost.hosting.discovery import PluginSpec
from mcphost.hosting.errors import PluginFailure
from mcphost.workers.jobs import NeedsWorker

EMPTY = {"tools": [], "resources": [], "resourceTemplates": [], "prompts": []}


def check(manifest, **config):
    return check_manifest(json.dumps(EMPTY | manifest).encode(), PluginSpec("shop", PluginConfig(**config)))


def tool(name="t", schema=None, **members):
    return {"name": name, "inputSchema": {"type": "object", **(schema or {})}, **members}


def test_an_item_gets_its_plugins_scope_timeout_and_prefix():
    own = {"mcphost/scopes": ["a"], "mcphost/timeout": 2, "acme/x": 1}
    plain, special = check({"tools": [tool(), tool("u", _meta=own)]}, prefix="my_").items
    assert (plain.key, plain.own_key, plain.scopes, plain.timeout[:2]) == ("my_t", "t", ("shop",), (60, 3600))
    assert (special.scopes, special.timeout[:2], special.listing["_meta"]) == (("a",), (2, None), {"acme/x": 1})


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ({"tools": {}}, "manifest: tools: "),
        ({"tools": [{"name": "t"}]}, "tool t: 'inputSchema' is a required property"),
        ({"tools": [tool(), tool()]}, "tool t: it is declared twice"),
        ({"tools": [tool(schema={"required": "a"})]}, "tool t: inputSchema: required: "),
        ({"tools": [tool(schema={"properties": {"a": {"pattern": "("}}})]}, "tool t: inputSchema: .*regex"),
        ({"tools": [tool(schema={"$ref": "#/$defs/lost"})]}, "tool t: inputSchema: .*lost"),
        ({"tools": [tool(schema={"$schema": "urn:mine"})]}, "tool t: inputSchema: the dialect urn:mine"),
        ({"tools": [tool(outputSchema={"type": "text"})]}, "tool t: outputSchema: type: "),
        ({"tools": [tool(schema={"properties": {"a": {"type": "object", "x-mcp-header": "A"}}})]}, "tool t: .*header"),
        ({"tools": [tool(annotations={"readOnlyHint": "yes"})]}, "tool t: annotations.readOnlyHint: "),
        ({"tools": [tool(_meta={"mcphost/scopes": ["a b"]})]}, "tool t: .*scopes"),
        ({"tools": [tool(_meta={"mcphost/timeout": 0})]}, "tool t: .*timeout"),
        ({"resources": [{"name": "r", "uri": "a://b c"}]}, "resource a://b c: .*white space"),
        ({"resources": [{"name": "r", "uri": uri} for uri in ("r", "/r")]}, "resource /r: it is declared twice"),
        ({"resourceTemplates": [{"name": "r", "uriTemplate": "a://{b"}]}, "template a://{b: its braces"),
        ({"prompts": [{"name": "p", "arguments": [{"name": "a"}] * 2}]}, "prompt p: two arguments have one name"),
        ({"settings": {"type": 1}}, "settings schema: type: "),
        ({"instructions": "a" * 16_001}, "instructions: they may have 16000 characters at most"),
        ({"instructions": ["a"]}, "manifest: instructions: "),
    ],
)
def test_a_refusal_names_the_item_and_the_cause(manifest, cause):
    with pytest.raises(PluginFailure, match=f"^{cause}"):
        check(manifest)


def test_an_exclusive_plugin_gets_one_process():
    with pytest.raises(PluginFailure, match="processes must be 1"):
        check({"exclusive": True}, processes=2)


@pytest.mark.parametrize("keyword", ["$ref", "$dynamicRef", "$schema"])
def test_a_remote_schema_is_refused_and_never_fetched(keyword, tmp_path):
    (tmp_path / "schema.json").write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        for url in (f"http://127.0.0.1:{listener.getsockname()[1]}/s.json", (tmp_path / "schema.json").as_uri()):
            with pytest.raises(PluginFailure, match=r"^tool t: inputSchema: "):
                check({"tools": [tool(schema={keyword: url})]})
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize(
    ("declared", "warning"),
    [
        (tool("a.b"), "tool a.b: common clients refuse names"),
        (tool("a" * 65), "common clients refuse names"),
        (tool(schema={"oneOf": [{}]}), "oneOf at the root"),
        (tool(schema={"properties": {"a[]": {}}}), "the argument name a[]"),
        (tool(annotations={"read_only_hint": True}), "ignore the annotation read_only_hint"),
    ],
)
def test_what_breaks_common_clients_is_served_with_a_warning(declared, warning):
    manifest = check({"tools": [declared, tool("fine")]})
    assert len(manifest.items) == 2
    assert [warning in each for each in manifest.warnings] == [True]


def test_an_excluded_item_is_neither_checked_nor_served():
    declared = {"tools": [{"name": "broken"}, tool(), tool("u")], "resources": [{"name": "r", "uri": "/r"}]}
    manifest = check(declared, prefix="my_", exclude=["broken", "my_u", "r", "typo"])
    assert [item.key for item in manifest.items] == ["my_t"]
    assert manifest.warnings == ["exclude: nothing is called typo"]


WORDS = st.sampled_from(
    "name uri uriTemplate type object properties $ref $schema $id # items anyOf _meta arguments x-mcp-header {".split()  # noqa: SIM905
)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=6,
)


@given(st.sampled_from(list(EMPTY)), st.dictionaries(WORDS, JUNK, max_size=2), st.dictionaries(WORDS, JUNK, max_size=2))
def test_any_declaration_is_served_or_refused_by_name(member, members, schema):
    declared = tool(schema=schema, uri="a://b", uriTemplate="a://{b}") | members
    try:
        assert len(check({member: [declared]}).items) == 1
    except PluginFailure as failure:
        assert failure.cause.startswith(("tool ", "resource ", "template ", "prompt "))


def test_past_the_most_items_the_last_resources_are_left_out(monkeypatch):
    monkeypatch.setattr("mcphost.hosting.catalog.manifest.MAX_ITEMS", 3)
    resources = [{"name": "r", "uri": f"a://{number}"} for number in range(4)]
    manifest = check({"tools": [tool()], "resources": resources, "prompts": [{"name": "p"}]})
    assert [item.key for item in manifest.items] == ["t", "p", "a://0"]
    assert manifest.warnings == ["its last 3 resources are left out: a plugin has 3 items at most"]


@pytest.mark.parametrize("costly", [tool(schema={"pattern": "(?=a)"}), tool(description="x" * 100_000)])
def test_a_costly_manifest_is_not_checked_in_the_host(costly):
    spec = PluginSpec("shop", PluginConfig())
    assert check_manifest(json.dumps(EMPTY | {"tools": [tool()]}).encode(), spec, in_host=True).items
    with pytest.raises(NeedsWorker):
        check_manifest(json.dumps(EMPTY | {"tools": [costly]}).encode(), spec, in_host=True)
