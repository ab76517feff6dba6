"""JSON that reads back as what was given, or an error."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from itertools import chain
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec
import pydantic_core
from pydantic import BaseModel

from mcphost.sdk.content import MEDIA, Message
from mcphost.sdk.conversion.pydantic_internals import is_written_as_stored

_ANY = pydantic_core.SchemaSerializer(pydantic_core.core_schema.any_schema())
_ALWAYS_EXACT = frozenset([str, int, bool, type(None)])
_MAX_DEPTH = 255  # pydantic goes no deeper.
_KEYS_WITH_ONE_SPELLING = (str, int, float, Decimal, Enum, UUID, date, time, PurePath)


def to_json(value: Any) -> bytes:
    """Raises if `value` holds what JSON cannot. Left to itself, pydantic would write most of that as something else."""
    _check([value])
    return pydantic_core.to_json(value, by_alias=True, fallback=_as_dict)


def _as_dict(value: Any) -> dict[Any, Any]:
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"the value holds a {type(value).__name__}, which JSON cannot")


def _check(level: list[Any]) -> None:
    """This takes one level of nesting at a time, and each type in it together, so that the inner loops run in C."""
    for _ in range(_MAX_DEPTH):
        below: list[Any] = []
        for kind in set(map(type, level)) - _ALWAYS_EXACT:
            # Each object is taken once, or a value that holds itself would multiply with each level.
            below += _members(kind, list({id(each): each for each in level if type(each) is kind}.values()))
        if not (level := below):
            return
    raise ValueError("the value holds itself, or is nested too deep")


def _members(kind: type, values: list[Any]) -> Iterable[Any]:
    if issubclass(kind, float | Decimal):
        if not all(map(math.isfinite, values) if issubclass(kind, float) else map(Decimal.is_finite, values)):
            raise ValueError("the value holds NaN or infinity, which JSON cannot")
        return ()
    if issubclass(kind, dict):
        if not set(map(type, chain.from_iterable(values))) <= {str}:
            for mapping in values:
                _check_keys(mapping)
        return chain.from_iterable(map(dict.values, values))
    if issubclass(kind, list | tuple | set | frozenset | deque):
        return chain.from_iterable(values)
    if issubclass(kind, Iterator):
        raise TypeError(f"the value holds an iterator ({kind.__name__}): return a list")
    if issubclass(kind, (*MEDIA, Message)):
        raise TypeError(f"{kind.__name__} is content, not data: return it alone or in a list of content")
    if issubclass(kind, BaseModel) and is_written_as_stored(kind):
        return chain.from_iterable([each.__dict__.values() for each in values])
    if issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind):
        try:
            dumped: list[Any] = _ANY.to_python(values, warnings=False)  # This has just the fields that are sent.
        except TypeError:  # A set of models cannot be dumped, since a set cannot hold dicts.
            return map(vars, values)
        return dumped
    if issubclass(kind, Enum):
        return [each.value for each in values]
    return map(_as_dict, values) if issubclass(kind, Mapping | msgspec.Struct) else ()


def _check_keys(mapping: dict[Any, Any]) -> None:
    for key in mapping:
        if not isinstance(key, _KEYS_WITH_ONE_SPELLING):
            raise TypeError(f"the value has a key of type {type(key).__name__}, which JSON cannot")
    _check(list(mapping))
    if len(pydantic_core.to_jsonable_python(dict.fromkeys(mapping))) < len(mapping):
        raise ValueError("the value has two keys that JSON spells the same")
