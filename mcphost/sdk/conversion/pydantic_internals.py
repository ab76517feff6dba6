"""Every reliance on what pydantic does not promise. tests/sdk/conversion/test_pydantic_internals.py checks each."""

import sys
import typing
from collections.abc import Callable, Mapping
from typing import Any

import typing_extensions
from pydantic import BaseModel, TypeAdapter

_SCALARS = (str, int, float, bool, str | None, int | None, float | None, bool | None)


def json_validator(adapter: TypeAdapter[Any]) -> Callable[[bytes], Any]:
    """`adapter.validate_json` without its Python wrapper, which adds 0.3 µs to each call."""
    return adapter.validator.validate_json


def is_written_as_stored(model: type[BaseModel]) -> bool:
    """True of a typical row, which can then be checked without a dump: 1,000 are written in 1.0 ms, not 1.6."""
    hooks, fields = model.__pydantic_decorators__, model.__pydantic_fields__.values()  # model_fields is slower.
    return (
        all(each.annotation in _SCALARS and not (each.metadata or each.exclude or each.exclude_if) for each in fields)
        and not (hooks.computed_fields or hooks.field_serializers or hooks.model_serializers)
        and model.model_config.get("extra") != "allow"
    )


def resolved_adapter(hint: Any, local_names: Mapping[str, Any]) -> TypeAdapter[Any]:
    """Types defined inside a function may name each other, and no public argument passes those names to pydantic."""
    (adapter := TypeAdapter(hint)).rebuild(_types_namespace=dict(local_names))
    return adapter


def has_aliases_outside_models(adapter: TypeAdapter[Any]) -> bool:
    """Only such a type's results need a dump by type, which doubles their cost: 2.0 ms, not 0.8, for 1,000 rows."""

    def search(node: Any) -> bool:
        if not isinstance(node, dict):
            return isinstance(node, list | tuple) and any(map(search, node))
        has_alias = isinstance(node.get("serialization_alias"), str)
        return node.get("type") != "model" and (has_alias or any(map(search, node.values())))

    return search(adapter.core_schema)


def accept_standard_typed_dicts() -> None:
    """pydantic refuses Python 3.11's TypedDict, which forgets its bases, so plugins get the backport in its place."""
    if sys.version_info < (3, 12):
        vars(typing).update(TypedDict=typing_extensions.TypedDict, is_typeddict=typing_extensions.is_typeddict)
