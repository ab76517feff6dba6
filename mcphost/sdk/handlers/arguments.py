"""The parameters that a caller fills in: their input schema, and the adapter that converts them."""

import functools
import inspect
import math
from collections.abc import Mapping
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from pydantic import ConfigDict, Field, TypeAdapter, with_config
from pydantic.fields import FieldInfo
from typing_extensions import TypedDict

from mcphost.protocol.subschemas import Schema
from mcphost.sdk.conversion.hints import mentioned_types, unannotated
from mcphost.sdk.conversion.pydantic_internals import resolved_adapter
from mcphost.sdk.conversion.schemas import is_own_json, schema_of

_NO_DEFAULT = inspect.Parameter.empty
_PLAIN_PARTS = (str, int, float, bool, NoneType, Any, list, dict, Union, UnionType)


class Argument(NamedTuple):
    hint: Any
    default: Any
    documented: str | None  # what the handler's docstring says of it

    @property
    def marks(self) -> tuple[Any, ...]:
        return get_args(self.hint)[1:] if get_origin(self.hint) is Annotated else ()

    def as_field(self) -> Any:
        extras = [Field(description=mark) for mark in self.marks if isinstance(mark, str)]
        if self.default is not _NO_DEFAULT:
            extras.append(self.default if isinstance(self.default, FieldInfo) else Field(default=self.default))
        is_described = any(isinstance(mark, FieldInfo) and mark.description for mark in (*self.marks, *extras))
        if self.documented and not is_described:
            extras.append(Field(description=self.documented))
        return Annotated[self.hint, *extras] if extras else self.hint

    def plain_schema(self) -> Schema | None:
        """Its schema, if it adds only a description and a simple default to a hint made of JSON's own types."""
        hint, marks, default = unannotated(self.hint), self.marks, self.default
        if not (
            all(type(mark) is str and mark for mark in marks)
            and all(_is_plain_part(get_origin(part) or part) for part in mentioned_types(hint))
            and (default is _NO_DEFAULT or is_own_json(default) or (type(default) is float and math.isfinite(default)))
        ):
            return None
        schema = dict(_schema_of_plain(hint, repr(hint)))
        if default is not _NO_DEFAULT:
            schema["default"] = default
        if description := marks[-1] if marks else self.documented:
            schema["description"] = description
        return dict(sorted(schema.items()))  # as pydantic does


def adapter_for(arguments: Mapping[str, Argument], local_names: Mapping[str, Any]) -> TypeAdapter[Any]:
    fields = TypedDict("Arguments", {name: each.as_field() for name, each in arguments.items()})  # type: ignore[misc]
    return resolved_adapter(with_config(ConfigDict(allow_inf_nan=False))(fields), local_names)


def input_schema(arguments: Mapping[str, Argument], local_names: Mapping[str, Any]) -> Schema:
    """pydantic takes most of a plugin's start, so it is asked about a plain hint once, however many use that."""
    plain = {name: found for name, each in arguments.items() if (found := each.plain_schema()) is not None}
    schema: Schema = {"properties": {}, "type": "object", "additionalProperties": False}
    if others := {name: each for name, each in arguments.items() if name not in plain}:
        schema = whole_schema(others, local_names)
        if list(schema["properties"]) != list(others):  # An alias or a hidden field leaves no way to merge by name.
            return whole_schema(arguments, local_names)
    properties = schema.pop("properties") | plain
    needed = {*schema.pop("required", ()), *(name for name in plain if arguments[name].default is _NO_DEFAULT)}
    required = {"required": [name for name in arguments if name in needed]} if needed else {}
    return {"properties": {name: properties[name] for name in arguments}, **required, **schema}


def whole_schema(arguments: Mapping[str, Argument], local_names: Mapping[str, Any]) -> Schema:
    """The input schema, all of it from pydantic."""
    schema = schema_of(adapter_for(arguments, local_names), "validation")
    del schema["title"]
    return schema


def _is_plain_part(part: Any) -> bool:
    return any(part is each for each in _PLAIN_PARTS)


@functools.lru_cache(256)
def _schema_of_plain(hint: Any, spelling: str) -> Schema:
    """The `spelling` is part of the key, since unions that differ in order are equal."""
    schema: Schema = whole_schema({"only": Argument(hint, _NO_DEFAULT, None)}, {})["properties"]["only"]
    return schema
