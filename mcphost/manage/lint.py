"""What an author should improve, beyond the faults and warnings that every load reports."""

import re
from collections.abc import Iterator
from typing import Any

from mcphost.hosting.catalog.items import Item
from mcphost.protocol.item_kinds import ItemKind

_GIVE_A_TYPE = {"type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref"}


def advice_on(item: Item) -> Iterator[str]:
    # The SDK describes an undocumented item by its name.
    if _letters(item.listing.get("description", "")) in ("", _letters(item.own_key), _letters(item.listing["name"])):
        yield f"{item.label}: it has no description beyond its name; agents choose by descriptions, so add a docstring"
    if item.kind is ItemKind.TOOL:
        yield from (f"{item.label}: {note}" for note in dict.fromkeys(_on_input_schema(item.listing["inputSchema"])))


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text).lower()


def _on_input_schema(root: dict[str, Any]) -> Iterator[str]:
    for keyword in ("enum", "not"):
        if keyword in root:
            yield f"common clients refuse {keyword} at the root of an input schema"
    for name, schema in root.get("properties", {}).items():
        yield from (f"argument {name}: {note}" for note in _on_value(schema))


def _on_value(schema: Any) -> Iterator[str]:
    if not isinstance(schema, dict) or _GIVE_A_TYPE.isdisjoint(schema):
        yield "some clients refuse a value with no type; give it one"
        return
    if "$ref" in schema:
        yield "some clients cannot follow $ref; avoid recursive types, and inline declared schemas"
    types = schema.get("type", [])
    if "array" in types and not isinstance(schema.get("items"), dict):
        yield "common clients refuse an array without items; use a list of one type"
    inner = [
        *schema.get("properties", {}).values(),
        *(s for k in ("anyOf", "oneOf", "allOf") for s in schema.get(k, [])),
    ]
    for each in [*inner, *([schema["items"]] if isinstance(schema.get("items"), dict) else [])]:
        yield from _on_value(each)
