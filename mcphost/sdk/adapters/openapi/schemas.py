"""From an OpenAPI schema to a JSON Schema 2020-12 that is short enough for a model to read.

Whatever is left out on the way lets more values pass, never fewer. The API still checks what it gets.
"""

import contextlib
import re
from typing import Any, NamedTuple

import msgspec

from mcphost.protocol.subschemas import Schema
from mcphost.sdk.adapters.openapi.documents import Located
from mcphost.sdk.adapters.openapi.merging import merged, nullable, types_of, without_read_only
from mcphost.sdk.adapters.openapi.wording import brief, portable

MOST_DESCRIPTION = 500  # characters
_KEPT = (
    *("type", "format", "enum", "const", "default", "deprecated", "readOnly", "contentMediaType", "contentEncoding"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength", "pattern"),
    *("minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties", "required", "dependentRequired"),
)
_FOR_MEMBERS = ("properties", "patternProperties", "additionalProperties", "propertyNames", "items", "prefixItems")
# These would refuse good values if a schema within or beside them let more pass than the description says.
_FOR_EXACT = ("not", "if", "then", "else", "contains", "unevaluatedProperties", "unevaluatedItems")
_BESIDE_REFERENCE_IN_3_0 = ("$ref", "description", "nullable", "readOnly", "default")
_SCALARS: dict[str, Any] = {"integer": int, "number": int | float, "boolean": bool}
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}


class _Detail(NamedTuple):
    depth: int  # of the deepest values that it gives a schema
    described_depth: int
    required_levels: int = 4  # below `depth`, in which only required properties have a schema


_WHOLE = 12
_BARE = _Detail(-1, 0, 0)
_DETAILS = [
    *(_Detail(_WHOLE, described) for described in (_WHOLE, 2, 1)),
    *(_Detail(depth, 1) for depth in (7, 5, 4, 3, 2, 1)),
    _Detail(1, 0, 0),
    _BARE,
]


class _TooLong(Exception):
    pass


class SchemaWriter:
    """For one description. Each schema is written in the most detail that fits in about `most_bytes`."""

    def __init__(self, is_3_0: bool, most_bytes: int) -> None:
        self._is_3_0, self._most_bytes = is_3_0, most_bytes
        self._names: dict[int, str] = {}
        self._written: dict[int | tuple[int], tuple[Schema, Schema]] = {}

    def write(self, node: Located) -> tuple[Schema, Schema]:
        """The schema, and the `$defs` that it needs at the root. Both are shared, so they must not be changed."""
        is_reference = isinstance(node.value, dict) and node.value.keys() == {"$ref"}
        key = (id(node.target().value),) if is_reference else id(node.value)
        for detail in _DETAILS:
            if key in self._written:
                break
            try:
                self._written[key] = _Attempt(self._is_3_0, self._names, detail, self._most_bytes).write(node)
            except _TooLong:
                continue
        return self._written.get(key, ({}, {}))


class _Attempt:
    """References are written out in place. Only a schema that contains itself goes into `$defs`."""

    def __init__(self, is_3_0: bool, names: dict[int, str], detail: _Detail, room: int) -> None:
        self._is_3_0, self._names, self._detail, self._room = is_3_0, names, detail, room
        self._open: dict[int, int] = {}  # the depth of each target that is being written out
        self._recursive: dict[int, Located] = {}
        self._omissions = 0

    def write(self, node: Located) -> tuple[Schema, Schema]:
        schema, definitions = self._value(node, 0), dict[str, Any]()
        while missing := [key for key in self._recursive if self._names[key] not in definitions]:
            for key in missing:
                self._open = {key: 0}
                definitions[self._names[key]] = self._value(self._recursive[key], 0)
        return schema, definitions

    def _value(self, node: Located, depth: int) -> Schema:
        return without_read_only(self._schema(node, depth))

    def _schema(self, node: Located, depth: int) -> Schema:
        source, omissions = node.value, self._omissions
        if not isinstance(source, dict):
            return {"not": {}} if source is False else {}
        if self._is_3_0 and "$ref" in source:
            source = {key: source[key] for key in _BESIDE_REFERENCE_IN_3_0 if key in source}
        schema = self._own_keywords(source, depth)
        self._room -= 20 + len(str(schema))
        if self._room < 0:
            raise _TooLong
        if depth < self._detail.depth:
            schema |= {key: self._members(node, key, depth + 1) for key in _FOR_MEMBERS if source.get(key) is not None}
        else:
            self._omissions += 1
            required = schema.pop("required", [])
            if depth < self._detail.depth + self._detail.required_levels:
                schema |= self._required_members(Located(source, node.resolver), required, depth + 1)
        parts = [self._referenced(node, depth)] if "$ref" in source else []
        if self._detail is not _BARE:
            parts += [self._schema(node.at(each), depth) for each in _listed(source, "allOf")]
            for union in ("anyOf", "oneOf"):
                # The branches of a `oneOf` often overlap, and leave the choice to a discriminator.
                if branches := [self._schema(node.at(each), depth) for each in _listed(source, union)]:
                    self._omissions += union == "oneOf"
                    parts.append({"anyOf": branches} if len(branches) > 1 else branches[0])
            exact = {key: self._schema(node.at(source[key]), depth) for key in _FOR_EXACT if key in source}
            if omissions == self._omissions:
                schema |= exact
        for part in parts:
            schema = merged(schema, part)
        return nullable(schema) if source.get("nullable") is True else schema

    def _own_keywords(self, source: Schema, depth: int) -> Schema:
        kept = ("type", "format") if self._detail is _BARE else _KEPT
        schema = {key: value for key, value in source.items() if key in kept and (value is not None or key == "const")}
        if depth <= self._detail.described_depth:
            if source.get("description"):
                schema["description"] = brief(source["description"], MOST_DESCRIPTION)
            if isinstance(example := source.get("example"), str | int | float) and len(str(example)) < 100:
                schema["examples"] = [example]
        for exclusive, inclusive in _BOUNDS.items():
            if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and inclusive in schema:
                schema[exclusive] = schema.pop(inclusive)
        if "required" in schema:
            names = schema.pop("required")
            if names and isinstance(names, list):  # Some write `true`, as on a parameter.
                schema["required"] = list(dict.fromkeys(map(str, names)))
        if "type" in schema:
            _settle_type(schema)
            _settle_values(schema)
        return schema

    def _members(self, node: Located, keyword: str, depth: int) -> Any:
        inner = node.value[keyword]
        if keyword in ("properties", "patternProperties"):
            if not isinstance(inner, dict):
                raise ValueError(f"a schema's `{keyword}` must be a mapping")
            self._room -= sum(map(len, inner))
            return {name: self._value(node.at(each), depth) for name, each in inner.items()}
        if isinstance(inner, list):
            return [self._value(node.at(each), depth) for each in inner]
        return inner if isinstance(inner, bool) else self._value(node.at(inner), depth)

    def _required_members(self, node: Located, required: list[str], depth: int) -> Schema:
        """A name that is required here but described elsewhere is left out, since it may be read-only."""
        members: Schema = {}
        declared = node.value.get("properties")
        if names := [name for name in required if isinstance(declared, dict) and name in declared]:
            members = {"properties": {name: self._value(node.at(declared[name]), depth) for name in names}}
            members["required"] = names
        if isinstance(node.value.get("items"), dict) and "prefixItems" not in node.value:
            members["items"] = self._members(node, "items", depth)
        return members

    def _referenced(self, node: Located, depth: int) -> Schema:
        target = node.target()
        key = id(target.value)
        if self._open.get(key) == depth:  # A subtype and its parent name each other, which adds nothing.
            self._omissions += 1
            return {}
        if depth and self._detail.depth == _WHOLE and (key in self._open or key in self._recursive):
            self._omissions += 1
            self._recursive[key] = target
            return {"$ref": f"#/$defs/{self._name(key, node.value['$ref'])}"}
        outer, self._open = self._open, self._open | {key: depth}
        schema = self._schema(target, depth)
        self._open = outer
        return schema

    def _name(self, key: int, reference: str) -> str:
        if key not in self._names:
            name = portable(re.split("[/#]", reference.rstrip("/#"))[-1]) or "Schema"
            self._names[key] = f"{name}_{len(self._names)}" if name in self._names.values() else name
        return self._names[key]


def _listed(source: Schema, keyword: str) -> list[Any]:
    if not isinstance(members := source.get(keyword) or [], list):
        raise ValueError(f"a schema's `{keyword}` must be a list")
    return members


def _settle_type(schema: Schema) -> None:
    if isinstance(schema["type"], list):  # In YAML, a bare null is no text.
        schema["type"] = ["null" if name is None else name for name in schema["type"]]
        return
    if schema["type"] != "array":
        schema.pop("uniqueItems", None)
    if schema["type"] == "file":
        schema |= {"type": "string", "format": "binary"}
    elif schema.get("format") == "int-or-string":  # Kubernetes calls these strings, and takes numbers too.
        schema["type"] = ["string", "integer"]


def _settle_values(schema: Schema) -> None:
    """No value could match `type: string, enum: [1]` or `type: integer, enum: ["1"]`. The type says what is meant."""
    if len(names := [name for name in types_of(schema) if name != "null"]) == 1:
        if isinstance(schema.get("enum"), list):
            schema["enum"] = [_as_type(each, str(names[0])) for each in schema["enum"]]
        schema |= {key: _as_type(schema[key], str(names[0])) for key in ("const", "default") if key in schema}


def _as_type(value: Any, name: str) -> Any:
    if name == "string" and isinstance(value, int | float):
        return msgspec.json.encode(value).decode()
    if name in _SCALARS and isinstance(value, str):
        with contextlib.suppress(ValueError):
            return msgspec.json.decode(value, type=_SCALARS[name])
    return value
