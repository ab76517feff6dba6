"""JSON Schemas from type hints."""

from typing import Any, Literal

import msgspec
from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError

from mcphost.protocol.subschemas import Schema, map_subschemas
from mcphost.sdk.conversion.exact_json import to_json

MAX_PROBLEMS = 20


class _ForClients(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def encode_default(self, dft: Any) -> Any:
        """A default that JSON cannot hold, such as infinity, is left out."""
        try:
            to_json(dft)
        except (TypeError, ValueError) as error:
            raise PydanticSerializationError(str(error)) from None
        return super().encode_default(dft)


def schema_of(adapter: TypeAdapter[Any], mode: Literal["validation", "serialization"]) -> dict[str, Any]:
    """References are inlined unless recursive, since many clients do not follow them. Inputs take no unknown keys."""
    schema = adapter.json_schema(mode=mode, schema_generator=_ForClients)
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


def describe_problems(error: ValidationError) -> str:
    """Each field and its cause, without the values."""
    # There may be a million problems, and errors() would build an object for each, so this goes through JSON.
    listed = error.json(include_url=False, include_context=False, include_input=False)
    first = map(msgspec.json.decode, msgspec.json.decode(listed, type=list[msgspec.Raw])[:MAX_PROBLEMS])
    problems = [(".".join(map(str, problem["loc"])), problem["msg"]) for problem in first]
    return "; ".join(f"{where}: {cause}" if where else cause for where, cause in problems)
