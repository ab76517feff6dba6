"""A copy of a schema whose errors are cheap to find and say more.

For a value that fails `anyOf` or `oneOf` the validator collects every error of every branch, which for a long array
takes minutes. The copy picks the branch by the value's type, or by a tag such as `kind`, and reports its errors alone.
It only explains: the schema itself decides what is valid.
"""

from typing import Any
from urllib.parse import quote

from mcphost.protocol.subschemas import Schema, Steps, map_subschemas

_UNIONS = ("anyOf", "oneOf")
_TYPES = frozenset(["null", "boolean", "integer", "number", "string", "array", "object"])


def diagnostic_schema(root: dict[str, Any]) -> dict[str, Any]:
    has_conditions = not any(draft in root.get("$schema", "") for draft in ("draft-04", "draft-06"))

    def rewrite(node: Schema, pointer: str) -> Schema:
        pointer = "#" if "$id" in node else pointer
        # Under another name a union is still there for references, but is not applied.
        renamed = {f"x-{keyword}" if keyword in _UNIONS else keyword: value for keyword, value in node.items()}
        copy = map_subschemas(renamed, lambda inner, steps: rewrite(inner, pointer + _pointer_to(steps)))
        if isinstance(reference := copy.get("$ref"), str):
            copy["$ref"] = reference.replace("/anyOf/", "/x-anyOf/").replace("/oneOf/", "/x-oneOf/")
        for union in _UNIONS:
            if isinstance(node.get(union), list):
                branches = {f"{pointer}/x-{union}/{n}": _resolved(each, root) for n, each in enumerate(node[union])}
                choice = _by_type(union, branches, root) if has_conditions else [_undecided(union, branches)]
                copy["allOf"] = [*copy.get("allOf", []), *choice]
        return copy

    return rewrite(root, "#")


def _pointer_to(steps: Steps) -> str:
    return "".join("/" + quote(str(step).replace("~", "~0").replace("/", "~1"), safe="$") for step in steps)


def _resolved(schema: Any, root: dict[str, Any]) -> dict[str, Any]:
    if not isinstance(schema, dict):
        return {}
    folder, _, name = schema.get("$ref", "").removeprefix("#/").partition("/")
    target = root.get(folder, {}).get(name) if folder in ("$defs", "definitions") else None
    return target if isinstance(target, dict) else schema


def _types_of(schema: dict[str, Any], root: dict[str, Any], depth: int = 2) -> frozenset[str]:
    """The types that `schema` may accept."""
    if declared := schema.get("type"):
        types = frozenset([declared] if isinstance(declared, str) else declared)
        return types | {"integer"} if "number" in types else types
    if depth and (branches := schema.get("anyOf") or schema.get("oneOf")):
        return frozenset().union(*(_types_of(_resolved(each, root), root, depth - 1) for each in branches))
    return _TYPES


def _by_type(union: str, branches: dict[str, dict[str, Any]], root: dict[str, Any]) -> list[dict[str, Any]]:
    types = {pointer: _types_of(branch, root) for pointer, branch in branches.items()}
    accepted = sorted(frozenset().union(*types.values()))
    choices: list[dict[str, Any]] = [{"type": accepted}]
    for name in accepted:
        fitting = {pointer: branches[pointer] for pointer in branches if name in types[pointer]}
        condition = {"type": name, "not": {"type": "integer"}} if name == "number" else {"type": name}
        if len(fitting) == 1:
            choices.append({"if": condition, "then": {"$ref": next(iter(fitting))}})
        else:
            choices.append({"if": condition, "then": _by_tag(fitting) or _undecided(union, fitting)})
    return choices


def _by_tag(branches: dict[str, dict[str, Any]]) -> dict[str, Any] | None:
    """For objects that a property with one constant in each tells apart."""
    members = [branch.get("properties", {}) for branch in branches.values()]
    for name in members[0]:
        tags = [each[name].get("const") for each in members if isinstance(each.get(name), dict)]
        if len({tag for tag in tags if isinstance(tag, str | int)}) == len(branches):
            choices = [
                {"if": {"properties": {name: {"const": tag}}, "required": [name]}, "then": {"$ref": pointer}}
                for tag, pointer in zip(tags, branches, strict=True)
            ]
            return {"properties": {name: {"enum": tags}}, "required": [name], "allOf": choices}
    return None


def _undecided(union: str, branches: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """The union as it was, but under `not` no errors are collected."""
    return {"not": {"not": {union: [{"$ref": pointer} for pointer in branches]}}}
