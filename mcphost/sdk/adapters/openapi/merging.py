"""Putting OpenAPI's `allOf`, `nullable` and `readOnly` as plain schemas. No function changes its argument."""

from typing import Any

from mcphost.protocol.subschemas import Schema

ANNOTATIONS = ("description", "examples", "default", "format", "deprecated", "readOnly")
_WITHOUT_A_TYPE = ("$ref", "allOf", "anyOf", "const", "not", "if")  # Each can refuse null whatever `type` says.


def merged(outer: Schema, inner: Schema) -> Schema:
    """A schema for what fits both. Where each describes the value, `outer` is kept."""
    both, clashes = dict(outer), dict[str, Any]()
    for keyword, value in inner.items():
        if both.setdefault(keyword, value) is value or keyword in ANNOTATIONS or both[keyword] == value:
            continue
        if keyword == "properties":
            own = both[keyword]
            both[keyword] = own | {name: merged(own.get(name, {}), each) for name, each in value.items()}
        elif keyword in ("required", "allOf"):
            both[keyword] = (
                list(dict.fromkeys(both[keyword] + value)) if keyword == "required" else both[keyword] + value
            )
        elif keyword == "type" and (common := [name for name in types_of(outer) if name in types_of(inner)]):
            both[keyword] = common if len(common) > 1 else common[0]
        elif keyword in ("if", "then", "else", "items", "prefixItems", "additionalProperties"):
            return outer | {"allOf": [*outer.get("allOf", ()), inner]}  # Their meaning depends on their neighbours.
        else:
            clashes[keyword] = value
    return both | {"allOf": [*both.get("allOf", ()), clashes]} if clashes else both


def types_of(schema: Schema) -> list[str]:
    declared = schema.get("type", [])
    return declared if isinstance(declared, list) else [declared]


def nullable(schema: Schema) -> Schema:
    if not schema.keys().isdisjoint(_WITHOUT_A_TYPE):
        notes = {key: value for key, value in schema.items() if key in ANNOTATIONS}
        rules = {key: value for key, value in schema.items() if key not in ANNOTATIONS}
        return notes | {"anyOf": [*(rules["anyOf"] if rules.keys() == {"anyOf"} else [rules]), {"type": "null"}]}
    schema = dict(schema)
    if "type" in schema and "null" not in types_of(schema):
        schema["type"] = [*types_of(schema), "null"]
    if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
        schema["enum"] = [*schema["enum"], None]
    return schema


def without_read_only(schema: Schema, inherited: frozenset[str] = frozenset()) -> Schema:
    """A request does not hold a read-only property, even one that is required."""
    properties = schema.get("properties", {})
    names = inherited.union(name for name, each in properties.items() if each.get("readOnly") is True)
    schema = dict(schema)
    if names and properties:
        schema["properties"] = {name: each for name, each in properties.items() if name not in names}
    if names and "required" in schema:
        schema["required"] = [name for name in schema["required"] if name not in names]
    for keyword in ("anyOf", "allOf"):
        if keyword in schema:
            schema[keyword] = [without_read_only(each, names) for each in schema[keyword]]
    return schema
