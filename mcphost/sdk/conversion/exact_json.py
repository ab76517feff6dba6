"""JSON that reads back as what was given, or an error that says where in the value the trouble is."""

import copy
import dataclasses
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from enum import Enum
from itertools import chain, filterfalse
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec
import pydantic_core
from pydantic import BaseModel
from pydantic_core import SchemaSerializer

from mcphost.sdk.content import MEDIA, Message
from mcphost.sdk.conversion.data_libraries import as_plain, is_not_a_time, is_pandas_table, library_of
from mcphost.sdk.conversion.pydantic_internals import is_written_as_stored

UNTYPED = SchemaSerializer(pydantic_core.core_schema.any_schema())
_ALWAYS_EXACT = frozenset([str, int, bool, type(None)])
_MAX_DEPTH = 255  # pydantic goes no deeper.
_KEYS_WITH_ONE_SPELLING = (str, int, float, Decimal, Enum, UUID, date, time, PurePath)
_COLLECTIONS = (list, tuple, set, frozenset, deque)


class _TooDeep(ValueError):
    """It has no path, since a value that holds itself has no end."""


def to_json(value: Any) -> bytes:
    """Raises if `value` holds what JSON cannot. Left to itself, pydantic would write most of that as something else."""
    if find_gaps(value):
        raise ValueError("the value holds NaN or NaT, which JSON cannot")
    return pydantic_core.to_json(value, by_alias=True, fallback=as_data)


def to_json_with_nulls(value: Any) -> bytes:
    """As `to_json`, but NaN and NaT are null."""
    if gaps := find_gaps(value):
        return msgspec.json.encode(dump(value, gaps, UNTYPED, as_data))
    return pydantic_core.to_json(value, by_alias=True, fallback=as_data)


def dump(value: Any, odd_kinds: set[type], serializer: SchemaSerializer, fallback: Callable[[Any], Any]) -> Any:
    """`value` in JSON's own types. Each of its gaps is None or a float NaN, and msgspec writes both as null."""
    copies: dict[int, tuple[Any, Any]] = {}
    if all(issubclass(kind, float) or is_pandas_table(kind) for kind in odd_kinds):
        return serializer.to_python(value, mode="json", by_alias=True, warnings=False, fallback=fallback)
    return dump(_gaps_as_none(value, copies), set(), serializer, lambda each: _gaps_as_none(fallback(each), copies))


def as_data(value: Any) -> Any:
    """For what pydantic does not know."""
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if isinstance(value, deque):
        return list(value)
    return dict(value) if isinstance(value, Mapping) else as_plain(value)


def find_gaps(value: Any) -> set[type]:
    """The types of the NaN and NaT in `value`. Raises, with the path, for anything else that JSON cannot hold."""
    kinds = find_odd_kinds(value)
    return kinds and set(filterfalse(is_pandas_table, kinds))


def find_odd_kinds(value: Any) -> set[type]:
    """As `find_gaps`, with all else that pydantic would write wrongly under a declared type."""
    try:
        return _survey([value])
    except _TooDeep:
        raise
    except (TypeError, ValueError):
        if not (steps := list(_descend(value))):
            raise
    problem = _problem_in(steps[-1][1])
    path = ".".join(str(key) for key, _ in steps)
    raise (TypeError if isinstance(problem, TypeError) else ValueError)(f"at {path}, {problem}")


def _survey(level: list[Any]) -> set[type]:
    """This takes one level of nesting at a time, and each type in it together, so that the inner loops run in C."""
    odd_kinds: set[type] = set()
    for _ in range(_MAX_DEPTH):
        below: list[Any] = []
        kinds = set(map(type, level))
        for kind in kinds - _ALWAYS_EXACT:
            values: list[Any] = level if len(kinds) == 1 else [each for each in level if type(each) is kind]
            if kind is float and all(map(math.isfinite, values)):
                continue
            if kind is not dict and _has_gap(kind, values):
                odd_kinds.add(kind)
                continue
            if kind is not dict and is_pandas_table(kind):
                odd_kinds.add(kind)
            # Each object is taken once, or a value that holds itself would multiply with each level.
            below += _members(kind, values if len(values) == 1 else list({id(v): v for v in values}.values()))
        if not (level := below):
            return odd_kinds
    raise _TooDeep("the value holds itself, or is nested too deep")


def _has_gap(kind: type, values: list[Any]) -> bool:
    if not issubclass(kind, (float, Decimal)):
        return is_not_a_time(kind)
    is_float = issubclass(kind, float)
    others = list(filterfalse(math.isfinite if is_float else Decimal.is_finite, values))
    if any(map(math.isinf if is_float else Decimal.is_infinite, others)):
        raise ValueError("the value holds infinity, which JSON cannot")
    return bool(others)


def _members(kind: type, values: list[Any]) -> Iterable[Any]:
    if issubclass(kind, dict):
        if not set(map(type, chain.from_iterable(values))) <= {str}:
            for mapping in values:
                _check_keys(mapping)
        return chain.from_iterable(map(dict.values, values))
    if issubclass(kind, _COLLECTIONS):
        return chain.from_iterable(values)
    if issubclass(kind, Iterator):
        raise TypeError(f"the value holds an iterator ({kind.__name__}): return a list")
    if issubclass(kind, (*MEDIA, Message)):
        raise TypeError(f"{kind.__name__} is content, not data: return it alone or in a list of content")
    if issubclass(kind, BaseModel) and is_written_as_stored(kind):
        return chain.from_iterable([each.__dict__.values() for each in values])
    if issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind):
        return _fields_sent(values)
    if issubclass(kind, Enum):
        return [each.value for each in values]
    if issubclass(
        kind, (str, bytes, float, Decimal, date, timedelta)
    ):  # pydantic writes these and the libraries' subclasses.
        return ()
    return map(as_data, values) if issubclass(kind, Mapping | msgspec.Struct) or library_of(kind) else ()


def _fields_sent(objects: list[Any]) -> list[Any]:
    try:
        dumped: list[Any] = UNTYPED.to_python(objects, by_alias=True, warnings=False)
    except TypeError:  # A set of models cannot be dumped, since a set cannot hold dicts.
        return list(map(vars, objects))
    return dumped


def _check_keys(mapping: dict[Any, Any]) -> None:
    keys = [key if isinstance(key, _KEYS_WITH_ONE_SPELLING) else _plain_key(key) for key in mapping]
    if _survey(keys):
        raise ValueError("the value has NaN or NaT as a key, which JSON cannot")
    if len(pydantic_core.to_jsonable_python(dict.fromkeys(keys))) < len(mapping):
        raise ValueError("the value has two keys that JSON spells the same")


def _plain_key(key: Any) -> Any:
    if library_of(type(key)) and isinstance(plain := as_plain(key), _KEYS_WITH_ONE_SPELLING):
        return plain
    raise TypeError(f"the value has a key of type {type(key).__name__}, which JSON cannot")


def _problem_in(value: Any) -> Exception | None:
    try:
        _survey([value])
    except (TypeError, ValueError) as error:
        return error
    return None


def _descend(value: Any) -> Iterator[tuple[Any, Any]]:
    """Each key and member on the way to the first thing in `value` that JSON cannot hold."""
    for _ in range(_MAX_DEPTH):
        step = next(((key, member) for key, member in _entries(value) if _problem_in(member)), None)
        if step is None:
            return
        yield step
        value = step[1]


def _entries(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, (*MEDIA, Message)):
        return ()
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        [value] = _fields_sent([value])
    elif not isinstance(value, (dict, *_COLLECTIONS)):
        try:
            value = as_data(value)
        except (TypeError, ValueError):
            return ()
    return value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, _COLLECTIONS) else ()


def _gaps_as_none(value: Any, copies: dict[int, tuple[Any, Any]]) -> Any:
    """A copy with None for NaT and for a Decimal NaN, which pydantic would write as a date and as text."""
    if is_not_a_time(type(value)) or (isinstance(value, Decimal) and value.is_nan()):
        return None
    if id(value) in copies:
        return copies[id(value)][1]
    copies[id(value)] = value, value  # This ends a cycle, and keeps the id from being used again.
    changed: Any = value
    if isinstance(value, dict):
        changed = {key: _gaps_as_none(member, copies) for key, member in value.items()}
    elif isinstance(value, _COLLECTIONS):
        members = [_gaps_as_none(member, copies) for member in value]
        changed = tuple(members) if isinstance(value, tuple) else members
    elif isinstance(value, BaseModel):
        changed = value.model_copy(update={name: _gaps_as_none(member, copies) for name, member in value})
    elif dataclasses.is_dataclass(value):
        changed = copy.copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(changed, field.name, _gaps_as_none(getattr(value, field.name), copies))
    copies[id(value)] = value, changed
    return changed
