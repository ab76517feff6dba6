"""The one walk over a JSON Schema. It tells schemas from the names and data that stand beside them."""

from collections.abc import Callable
from typing import Any

Schema = dict[str, Any]
Steps = tuple[str | int, ...]  # from a schema to one directly inside it, such as ("properties", "name")

_MAPS_OF_SCHEMAS = ("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions")
_DATA_KEYWORDS = ("const", "default", "enum", "examples")
_SCALARS = frozenset([str, int, float, bool, type(None)])


def map_subschemas(schema: Schema, change: Callable[[Schema, Steps], Any]) -> Schema:
    """A copy of `schema` in which `change` has replaced each schema directly inside it. `change` may recurse."""

    def visit(node: Any, steps: Steps) -> Any:
        if isinstance(node, list):
            return [visit(member, (*steps, position)) for position, member in enumerate(node)]
        return change(node, steps) if isinstance(node, dict) else node

    copy: Schema = {}
    for keyword, value in schema.items():
        if type(value) is str or keyword in _DATA_KEYWORDS:
            copy[keyword] = value
        elif keyword in _MAPS_OF_SCHEMAS and isinstance(value, dict):
            copy[keyword] = {name: visit(member, (keyword, name)) for name, member in value.items()}
        else:
            copy[keyword] = visit(value, (keyword,))
    return copy


def subschemas(schema: Schema) -> list[tuple[Schema, Steps]]:
    """Each schema directly inside `schema`, with the steps that lead to it."""
    found: list[tuple[Schema, Steps]] = []
    if not _SCALARS.issuperset(map(type, schema.values())):  # Most schemas are leaves, such as {"type": "string"}.
        map_subschemas(schema, lambda inner, steps: found.append((inner, steps)))
    return found
