"""JSON Schemas from type hints."""

import re
from typing import Any, Literal

import msgspec
from pydantic import BaseModel, PydanticInvalidForJsonSchema, TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError

from mcphost.protocol.subschemas import Schema, map_subschemas
from mcphost.sdk.conversion.data_libraries import library_of
from mcphost.sdk.conversion.exact_json import to_json
from mcphost.sdk.conversion.pydantic_internals import is_authors_serializer

MAX_PROBLEMS = 20
# Clients enforce `format` on results, and only these hold for every Python value. A datetime may have no zone, a
# duration may have a fraction, and a URL may hold brackets.
RESULT_FORMATS = {
    "date": re.compile(r"\d{4}-\d\d-\d\d", re.ASCII),
    "uuid": re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"),
}
# JavaScript judges these otherwise than Python: its `\w` is ASCII, and its numbers are all floats.
_UNPORTABLE_KEYWORDS = ("pattern", "multipleOf", "uniqueItems")


def is_own_json(value: Any) -> bool:
    """True of the usual defaults, which a schema can hold as they are."""
    return value is None or type(value) in (bool, int) or (type(value) is str and value.isascii())


class _ForClients(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def encode_default(self, dft: Any) -> Any:
        """A default that JSON cannot hold, such as infinity, is left out."""
        if is_own_json(dft):
            return dft  # pydantic would build an adapter for it.
        try:
            to_json(dft)
        except (TypeError, ValueError) as error:
            raise PydanticSerializationError(str(error)) from None
        return super().encode_default(dft)

    def is_instance_schema(self, schema: Any) -> Schema:
        if self.mode == "serialization" and library_of(schema["cls"]):
            return {}
        cause = f"Unable to generate a JSON Schema for {schema['cls']}: use a model, a dataclass or a TypedDict"
        return self.handle_invalid_for_json_schema(schema, cause)

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        if schema["type"] == "is-instance":
            raise PydanticInvalidForJsonSchema(error_info)
        return super().handle_invalid_for_json_schema(schema, error_info)


class _ForFitting(_ForClients):
    """Whatever the type does not settle may be anything."""

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
        return {}

    def ser_schema(self, schema: Any) -> Schema | None:
        return super().ser_schema(schema) or ({} if is_authors_serializer(schema) else None)

    def model_schema(self, schema: Any) -> Schema:
        return {"type": "object"} if schema["cls"] is BaseModel else super().model_schema(schema)


def fitting_schema(adapter: TypeAdapter[Any]) -> Schema:
    """What a result is fitted to. Unlike an output schema, it exists for every return type and is never listed."""
    return schema_of(adapter, "serialization", _ForFitting)


def schema_of(
    adapter: TypeAdapter[Any], mode: Literal["validation", "serialization"], generator: type[_ForClients] = _ForClients
) -> dict[str, Any]:
    """References are inlined unless recursive, since many clients do not follow them. Inputs take no unknown keys."""
    schema = adapter.json_schema(mode=mode, schema_generator=generator)
    definitions = schema.pop("$defs", {})
    recursive: set[str] = set()

    def rewrite(node: Schema, within: tuple[str, ...]) -> Schema:
        # A discriminator points at definitions that are now inline.
        kept = {keyword: value for keyword, value in node.items() if keyword != "discriminator"}
        rewritten = map_subschemas(kept, lambda inner, _: rewrite(inner, within))
        if mode == "validation" and "properties" in node:
            rewritten.setdefault("additionalProperties", False)
        if mode == "validation" and node.get("format") in ("date", "date-time"):
            rewritten.setdefault("pattern", r"^\d{4}-\d{2}-\d{2}")  # pydantic reads "20240101" as seconds since 1970.
        if mode == "serialization":
            _promise_only_what_is_sent(rewritten)
        if "prefixItems" in node or node.get("maxItems") == 0:
            rewritten.setdefault("items", _any_of(rewritten.get("prefixItems", [])))  # Editors insist on `items`.
        if not all(isinstance(key, str) for key in rewritten.get("propertyNames", {}).get("enum", [])):
            del rewritten["propertyNames"]  # The members of an IntEnum are numbers, but a key is always text.
        name = node.get("$ref", "").removeprefix("#/$defs/")
        if name in within:
            recursive.add(name)
        elif name in definitions and name not in recursive:
            del rewritten["$ref"]
            return rewrite(definitions[name], (*within, name)) | rewritten
        return rewritten

    inlined = rewrite(schema, ())
    while pending := sorted(recursive - inlined.get("$defs", {}).keys()):
        inlined.setdefault("$defs", {})[pending[0]] = rewrite(definitions[pending[0]], (pending[0],))
    return inlined


def _promise_only_what_is_sent(schema: Schema) -> None:
    for keyword in _UNPORTABLE_KEYWORDS:
        schema.pop(keyword, None)
    if schema.get("format") not in RESULT_FORMATS:
        schema.pop("format", None)
    if by_pattern := schema.pop("patternProperties", None):
        schema.setdefault("additionalProperties", _any_of(list(by_pattern.values())))


def _any_of(schemas: list[Schema]) -> Schema:
    """A draft 7 validator knows no `prefixItems` and applies `items` to every member, so it must allow them all."""
    distinct = [each for position, each in enumerate(schemas) if each not in schemas[:position]]
    return {"anyOf": distinct} if len(distinct) > 1 else distinct[0] if distinct else {}


def has_structure(schema: Schema) -> bool:
    members = schema.get("anyOf") or schema.get("oneOf") or []
    return schema.get("type") in ("object", "array") or "$ref" in schema or any(map(has_structure, members))


def describe_problems(error: ValidationError) -> str:
    """Each field and its cause, without the values."""
    # There may be a million problems, and errors() would build an object for each, so this goes through JSON.
    listed = error.json(include_url=False, include_context=False, include_input=False)
    first = map(msgspec.json.decode, msgspec.json.decode(listed, type=list[msgspec.Raw])[:MAX_PROBLEMS])
    problems = [(".".join(map(str, problem["loc"])), problem["msg"]) for problem in first]
    return "; ".join(f"{where}: {cause}" if where else cause for where, cause in problems)
