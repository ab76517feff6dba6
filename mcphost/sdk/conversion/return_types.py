"""A handler's return type: the schema that it promises, and results written so that they keep the promise."""

import contextlib
import dataclasses
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain
from types import GenericAlias, NoneType
from typing import Any, NewType, Union, get_args, get_origin

import msgspec
from pydantic import BaseModel, ConfigDict, TypeAdapter
from pydantic_core import SchemaSerializer

from mcphost.protocol.subschemas import Schema
from mcphost.sdk.content import MEDIA
from mcphost.sdk.conversion.data_libraries import as_labelled, is_labelled_sequence, is_pandas_table
from mcphost.sdk.conversion.exact_json import UNTYPED, as_data, dump, find_odd_kinds, to_json_with_nulls
from mcphost.sdk.conversion.fitting import Fitter, Misfit
from mcphost.sdk.conversion.flat_rows import FlatRows
from mcphost.sdk.conversion.hints import alternatives, mentioned_types
from mcphost.sdk.conversion.pydantic_internals import (
    flat_row_type,
    ignores_member_types,
    resolved_adapter,
    serializer_of,
)
from mcphost.sdk.conversion.schemas import fitting_schema, has_structure, schema_of
from mcphost.sdk.errors import naming

_UNTYPED_LISTS = (list, tuple, list[Any])
_SCALARS = (str, int, float, bool, NoneType)


class ReturnType:
    def __init__(self, hint: Any, local_names: Mapping[str, Any]) -> None:
        self._local_names = local_names
        choices = alternatives(hint)
        self._is_open = Any in choices or object in choices
        self._is_scalar = any(hint is each for each in _SCALARS)  # Then listing it needs no work of pydantic's.
        may_be_content = self._is_open or any(each in _UNTYPED_LISTS for each in choices)
        named_content = _content_in(hint)
        self.content_kinds: tuple[type, ...] = MEDIA if may_be_content else named_content
        # A value of exactly one of the types below needs no fitting, and a plain one is not even written as JSON.
        self.plain_kinds = frozenset(each for each in (str, int, NoneType) if self._is_open or each in choices)
        self._open_kinds = {each for each in (str, int, bool, dict, list) if choices in ((each,), (each, NoneType))}
        self._open_kinds |= {dict} if choices == (dict[str, Any],) else set()
        self._takes_floats = float in choices
        self._hint = _data_beside_content(hint) if named_content else hint
        self._is_list = get_origin(self._hint) in (list, Sequence, Collection) and bool(get_args(self._hint))
        if self._is_list:  # pydantic is slow to write a Sequence, and ignores the type of a Collection's members.
            self._hint = GenericAlias(list, get_args(self._hint))

    @cached_property
    def output_schema(self) -> Schema | None:
        """There is none unless the result is structured JSON: not for text, numbers, content or untyped lists."""
        if self.content_kinds or self._is_scalar:
            return None
        with naming("return type"):
            schema = schema_of(self._adapter, "serialization")
        return schema if has_structure(schema) else None

    def to_json(self, value: Any) -> bytes:
        """The declared fields of `value`. Raises if it does not fit the type, or holds what JSON cannot."""
        if self._is_open or type(value) in self._open_kinds or (self._takes_floats and _is_number(value)):
            return to_json_with_nulls(value)
        if self._is_list and type(value) is tuple:
            value = list(value)
        if self._flat_rows and (text := self._flat_rows.to_json(value)):
            return text
        try:
            odd_kinds = find_odd_kinds(value)
        except (TypeError, ValueError) as error:
            odd_kinds = self._odd_kinds_in_declared_fields(value, error)
        if not odd_kinds and value is not None and self._serializer_suffices:
            serializer = UNTYPED if self._is_list and self._is_rows_as_dicts(value) else self._serializer
            try:  # This is the usual case: the value is of just the declared types, and pydantic does all the work.
                return serializer.to_json(value, by_alias=True, warnings="error", fallback=as_data)
            except (TypeError, ValueError):
                pass
        serializer = self._serializer_for_tables if any(map(is_pandas_table, odd_kinds)) else self._serializer
        try:
            return msgspec.json.encode(self._fitter.fit(dump(value, odd_kinds, serializer, as_data)))
        except Misfit:
            for convert in (_as_unlabelled_data, _as_labelled_data):
                with contextlib.suppress(TypeError, ValueError):
                    return msgspec.json.encode(self._fitter.fit(dump(value, odd_kinds, serializer, convert)))
            raise

    @cached_property
    def _flat_rows(self) -> FlatRows | None:
        row_type = flat_row_type(self._adapter) if self._is_list else None
        try:
            return FlatRows(*row_type) if row_type else None
        except ValueError:  # msgspec refuses some names, such as one with a quote.
            return None

    def _is_rows_as_dicts(self, value: Any) -> bool:
        """Dicts that stand in for flat models, with no field to drop. Fitting each would take ten times as long."""
        if not (self._row_fields and type(value) is list and value and type(value[0]) is dict):
            return False
        return set(map(type, value)) == {dict} and set(chain.from_iterable(value)) <= self._row_fields

    @cached_property
    def _row_fields(self) -> set[str]:
        [row] = get_args(self._hint)
        fields = self._schema.get("items", {}).get("properties", {})
        is_class = isinstance(row, type) and (issubclass(row, BaseModel) or dataclasses.is_dataclass(row))
        members = [member for each in fields.values() for member in each.get("anyOf", [each])]
        is_flat = not any(has_structure(each) or "format" in each for each in members)
        return set(fields) if is_class and is_flat else set()

    def _odd_kinds_in_declared_fields(self, value: Any, error: Exception) -> set[type]:
        """A field that is not sent may hold anything."""
        try:
            declared = self._serializer.to_python(value, by_alias=True, warnings=False)
        except (TypeError, ValueError):
            raise error from None
        return find_odd_kinds(declared)

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        # pydantic takes no configuration for a model or a dataclass itself, but does for a NewType of one.
        hint = NewType("hint", self._hint)  # type: ignore[valid-newtype, name-defined]
        return resolved_adapter(hint, self._local_names, ConfigDict(arbitrary_types_allowed=True))

    @cached_property
    def _serializer(self) -> SchemaSerializer:
        return serializer_of(self._adapter)

    @cached_property
    def _serializer_for_tables(self) -> SchemaSerializer:
        return serializer_of(self._adapter, is_pandas_table)

    @cached_property
    def _schema(self) -> Schema:
        return fitting_schema(self._adapter)

    @cached_property
    def _serializer_suffices(self) -> bool:
        return has_structure(self._schema) and not ignores_member_types(self._adapter)

    @cached_property
    def _fitter(self) -> Fitter:
        return Fitter(self._schema)


def return_type_for(hint: Any, local_names: Mapping[str, Any]) -> ReturnType:
    """Handlers that return the same type need only one schema and serializer between them."""
    parts = tuple(mentioned_types(hint))
    if local_names or not _is_hashable(parts):
        return ReturnType(hint, local_names)
    return _shared_return_type(*parts)


@lru_cache(256, typed=True)
def _shared_return_type(hint: Any, *parts: Any) -> ReturnType:
    """The `parts` are in the key, since `A | B` equals `B | A`, but their order can decide which fields are sent."""
    return ReturnType(hint, {})


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True


def _is_number(value: Any) -> bool:
    return type(value) is float and not math.isnan(value)


def _as_unlabelled_data(value: Any) -> Any:
    return list(value) if is_labelled_sequence(value) else as_data(value)


def _as_labelled_data(value: Any) -> Any:
    is_series = is_labelled_sequence(value) and is_pandas_table(type(value))
    return as_labelled(value) if is_series and value.index.nlevels == 1 else as_data(value)


def _content_in(hint: Any) -> tuple[type, ...]:
    return tuple(part for part in mentioned_types(hint) if isinstance(part, type) and issubclass(part, MEDIA))


def _data_beside_content(hint: Any) -> Any:
    """For `list[Image | Chart]`: a Chart, which is written as a block of its own, or a list with no Image in it."""

    def data_types(part: Any) -> Iterator[Any]:
        for choice in alternatives(part):
            if _content_in(choice):
                for argument in get_args(choice):
                    yield from data_types(argument)
            elif choice is not Ellipsis:
                yield choice

    kinds = tuple(data_types(hint))
    return Union[*kinds, list[Union[kinds] if kinds else None]]  # type: ignore[misc]  # noqa: UP007


UNDECLARED = ReturnType(Any, {})
