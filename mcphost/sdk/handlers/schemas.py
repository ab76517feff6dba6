"""JSON Schemas from type hints."""

from collections.abc import Iterator
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec
from pydantic import TypeAdapter, ValidationError
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticSerializationError

from mcphost.sdk.handlers.exact_json import to_json

MAX_PROBLEMS = 20
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs")
_DATA_KEYWORDS = ("const", "default", "enum", "examples")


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

    def rewrite(node: Any, within: tuple[str, ...]) -> Any:
        if isinstance(node, list):
            return [rewrite(member, within) for member in node]
        if not isinstance(node, dict):
            return node
        rewritten: dict[str, Any] = {}
        for keyword, value in node.items():
            if keyword in _SCHEMA_MAPS:
                rewritten[keyword] = {name: rewrite(member, within) for name, member in value.items()}
            elif keyword != "discriminator":  # it points at definitions that are now inline
                rewritten[keyword] = value if keyword in _DATA_KEYWORDS else rewrite(value, within)
        if mode == "validation" and "properties" in node:
            rewritten.setdefault("additionalProperties", False)
        if mode == "validation" and node.get("format") in ("date", "date-time"):
            rewritten.setdefault("pattern", r"^\d{4}-\d{2}-\d{2}")  # or "20240101" would be read as seconds since 1970
        name = node.get("$ref", "").removeprefix("#/$defs/")
        if name in within:
            recursive.add(name)
        elif name in definitions and name not in recursive:
            del rewritten["$ref"]
            return rewrite(definitions[name], (*within, name)) | rewritten
        return rewritten

    inlined: dict[str, Any] = rewrite(schema, ())
    while pending := sorted(recursive - inlined.get("$defs", {}).keys()):
        inlined.setdefault("$defs", {})[pending[0]] = rewrite(definitions[pending[0]], (pending[0],))
    return inlined


def has_aliases_outside_models(node: Any) -> bool:
    """In a core schema. Unlike a model, a dict or a plain dataclass does not carry the aliases of its type."""
    if isinstance(node, list | tuple):
        return any(map(has_aliases_outside_models, node))
    if not isinstance(node, dict) or node.get("type") == "model":
        return False
    return isinstance(node.get("serialization_alias"), str) or has_aliases_outside_models(list(node.values()))


def alternatives(hint: Any) -> tuple[Any, ...]:
    hint = unannotated(hint)
    return get_args(hint) if get_origin(hint) in (Union, UnionType) else (hint,)


def without(hint: Any, unwanted: type) -> Any:
    """The union `hint` less one member."""
    if get_origin(hint) is Annotated:
        return Annotated[without(unannotated(hint), unwanted), *get_args(hint)[1:]]
    kept = tuple(member for member in alternatives(hint) if member is not unwanted)
    return Union[kept] if kept else NoneType  # noqa: UP007


def unannotated(hint: Any) -> Any:
    return get_args(hint)[0] if get_origin(hint) is Annotated else hint


def mentioned_types(hint: Any) -> Iterator[Any]:
    yield hint
    for argument in get_args(hint):
        yield from mentioned_types(argument)


def describe_problems(error: ValidationError) -> str:
    """Each field and its cause, without the values."""
    # Through JSON, since errors() would build an object for each of what may be a million.
    listed = error.json(include_url=False, include_context=False, include_input=False)
    first = map(msgspec.json.decode, msgspec.json.decode(listed, type=list[msgspec.Raw])[:MAX_PROBLEMS])
    problems = [(".".join(map(str, problem["loc"])), problem["msg"]) for problem in first]
    return "; ".join(f"{where}: {cause}" if where else cause for where, cause in problems)
