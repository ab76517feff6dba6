"""Every reliance on what pydantic does not promise. tests/sdk/conversion/test_pydantic_internals.py checks each."""

import functools
import sys
import typing
from collections.abc import Callable, Mapping
from typing import Any

import typing_extensions
from pydantic import BaseModel, ConfigDict, TypeAdapter
from pydantic_core import SchemaSerializer, core_schema

_SCALARS = (str, int, float, bool, str | None, int | None, float | None, bool | None)
_SCALAR_NODES = {"str": str, "int": int, "float": float, "bool": bool}


def json_validator(adapter: TypeAdapter[Any]) -> Callable[[bytes], Any]:
    """`adapter.validate_json` without its Python wrapper, which adds 0.3 µs to each call."""
    return adapter.validator.validate_json


@functools.lru_cache(1024)
def is_written_as_stored(model: type[BaseModel]) -> bool:
    """True of a typical row, which can then be checked without a dump: 1,000 are written in 1.0 ms, not 1.6."""
    hooks, fields = model.__pydantic_decorators__, model.__pydantic_fields__.values()  # model_fields is slower.
    return (
        all(each.annotation in _SCALARS and not (each.metadata or each.exclude or each.exclude_if) for each in fields)
        and not (hooks.computed_fields or hooks.field_serializers or hooks.model_serializers)
        and model.model_config.get("extra") != "allow"
    )


def flat_row_type(adapter: TypeAdapter[Any]) -> tuple[type, dict[str, set[type]]] | None:
    """For a list of models or TypedDicts that are written as they are stored: the class, and each field's types."""
    schema: Any = adapter.core_schema
    row = schema.get("items_schema", {})
    holder = row["schema"] if row.get("type") == "model" else row
    if schema["type"] != "list" or holder.get("type") not in ("model-fields", "typed-dict"):
        return None
    nodes, columns = [schema, row, holder], {}
    for name, node in holder["fields"].items():
        kinds: set[type] = set()
        while node["type"] in ("model-field", "typed-dict-field", "default", "nullable"):
            kinds |= {type(None)} if node["type"] == "nullable" else set()
            nodes.append(node)
            node = node["schema"]
        if node["type"] not in _SCALAR_NODES:
            return None
        nodes.append(node)
        columns[name] = kinds | {_SCALAR_NODES[node["type"]]}
    is_rewritten = any(key.startswith(("serialization", "computed")) and node[key] for node in nodes for key in node)
    if is_rewritten or row.get("config", {}).get("extra_fields_behavior") == "allow":
        return None
    return (dict if holder is row else row["cls"]), columns


def resolved_adapter(hint: Any, local_names: Mapping[str, Any], config: ConfigDict | None = None) -> TypeAdapter[Any]:
    """Types defined inside a function may name each other, and no public argument passes those names to pydantic."""
    (adapter := TypeAdapter(hint, config=config)).rebuild(_types_namespace=dict(local_names))
    return adapter


def serializer_of(adapter: TypeAdapter[Any], is_no_model: Callable[[type], bool] | None = None) -> SchemaSerializer:
    """The adapter's serializer, except that a bare `BaseModel` stands for any model, and not for one with no fields.

    pydantic takes any object with a `__dict__` for a declared model. Those of an `is_no_model` type go to the fallback.
    """

    def write_model(value: Any, write: Callable[[Any], Any]) -> Any:
        return value if is_no_model and is_no_model(type(value)) else write(value)

    def opened(node: Any) -> Any:
        if type(node) in (list, tuple):
            return type(node)(map(opened, node))
        if type(node) is not dict:
            return node
        if node.get("cls") is BaseModel:
            return core_schema.any_schema(ref=node.get("ref"))
        node = {key: opened(member) for key, member in node.items()}
        if is_no_model and node.get("type") == "model":
            ref = node.pop("ref", None)
            writer = core_schema.wrap_serializer_function_ser_schema(write_model, schema=node)
            return core_schema.any_schema(ref=ref, serialization=writer)
        return node

    return SchemaSerializer(opened(adapter.core_schema))


def ignores_member_types(adapter: TypeAdapter[Any]) -> bool:
    """pydantic 2.12 writes a NamedTuple's members as if they had no types, with all the fields of a subclass."""

    def search(node: Any) -> bool:
        if not isinstance(node, dict):
            return isinstance(node, list | tuple) and any(map(search, node))
        return (node.get("type") == "call" and "serialization" not in node) or any(map(search, node.values()))

    return search(adapter.core_schema)


def is_authors_serializer(serialization: Mapping[str, Any]) -> bool:
    """True of `SerializeAsAny` and of an author's function. pydantic's own keep to the type that they belong to."""
    module = getattr(serialization.get("function"), "__module__", None) or ""
    return serialization["type"] == "any" or ("function" in serialization and not module.startswith("pydantic."))


def accept_standard_typed_dicts() -> None:
    """pydantic refuses Python 3.11's TypedDict, which forgets its bases, so plugins get the backport in its place."""
    if sys.version_info < (3, 12):
        vars(typing).update(TypedDict=typing_extensions.TypedDict, is_typeddict=typing_extensions.is_typeddict)
