"""JSON that reads back as what was given, or an error."""

import dataclasses
import math
from collections import deque
from collections.abc import Iterator, Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from pathlib import PurePath
from typing import Any
from uuid import UUID

import msgspec
import pydantic_core
from pydantic import BaseModel

from mcphost.sdk.content import MEDIA, Message

_ANY = pydantic_core.SchemaSerializer(pydantic_core.core_schema.any_schema())
_ALWAYS_EXACT = frozenset([str, int, bool, type(None)])
_KEYS_WITH_ONE_SPELLING = (str, int, float, Decimal, Enum, UUID, date, time, PurePath)


def to_json(value: Any) -> bytes:
    """Raises if `value` holds what JSON cannot. Left to itself, pydantic would write most of that as something else."""
    try:
        _check(value)
    except RecursionError:
        raise ValueError("the value holds itself, or is nested too deep") from None
    return pydantic_core.to_json(value, by_alias=True, fallback=_as_dict)


def _as_dict(value: Any) -> dict[Any, Any]:
    if isinstance(value, msgspec.Struct):
        return msgspec.structs.asdict(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"the value holds a {type(value).__name__}, which JSON cannot")


def _check(value: Any) -> None:
    if isinstance(value, (float, Decimal)):
        if not (math.isfinite(value) if isinstance(value, float) else value.is_finite()):
            raise ValueError("the value holds NaN or infinity, which JSON cannot")
    else:
        for member in _members(value):
            if type(member) not in _ALWAYS_EXACT:
                _check(member)


def _members(value: Any) -> Any:
    if isinstance(value, dict):
        for key in value:
            if type(key) is not str:
                _check_keys(value)
                break
        return value.values()
    if isinstance(value, (list, tuple, set, frozenset, deque)):
        return value
    if isinstance(value, Iterator):
        raise TypeError(f"the value holds an iterator ({type(value).__name__}): return a list")
    if isinstance(value, (*MEDIA, Message)):
        raise TypeError(f"{type(value).__name__} is content, not data: return it alone or in a list of content")
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(value):
        try:
            return [_ANY.to_python(value, warnings=False)]  # with computed fields, without excluded ones
        except TypeError:  # a set of models, which as dicts cannot be in a set
            return vars(value).values()
    if isinstance(value, Enum):
        return [value.value]
    return [_as_dict(value)] if isinstance(value, Mapping | msgspec.Struct) else []


def _check_keys(mapping: dict[Any, Any]) -> None:
    for key in mapping:
        if not isinstance(key, _KEYS_WITH_ONE_SPELLING):
            raise TypeError(f"the value has a key of type {type(key).__name__}, which JSON cannot")
        _check(key)
    if len(pydantic_core.to_jsonable_python(dict.fromkeys(mapping))) < len(mapping):
        raise ValueError("the value has two keys that JSON spells the same")
