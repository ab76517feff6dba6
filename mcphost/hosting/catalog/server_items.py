"""Reading what an existing server lists. Nobody here can correct it, so what has one meaning is read as meant."""

import re
from typing import Any

import msgspec

from mcphost.protocol.broken_text import with_valid_utf8
from mcphost.protocol.item_kinds import ItemKind
from mcphost.protocol.json_size import MAX_DEPTH, is_too_deep
from mcphost.protocol.subschemas import Schema, map_subschemas
from mcphost.protocol.translate import without_private_meta

_OLD_DRAFT = re.compile(r"https?://json-schema\.org/draft-0([467])/schema#?")
_BOUNDS = {"exclusiveMinimum": "minimum", "exclusiveMaximum": "maximum"}


def read_server_manifest(data: bytes) -> tuple[dict[str, Any], list[str]]:
    """The manifest and its warnings, from the pages that ServerProfile gathered. Each item is decoded by itself."""
    gathered = msgspec.json.decode(with_valid_utf8(data), type=dict[str, msgspec.Raw])
    warnings = msgspec.json.decode(gathered["warnings"], type=list[str])
    document: dict[str, Any] = {"instructions": msgspec.json.decode(gathered["instructions"], type=str | None)}
    for kind in ItemKind:
        pages = msgspec.json.decode(gathered[kind.member], type=list[list[msgspec.Raw]])
        document[kind.member] = []
        for number, text in enumerate((text for page in pages for text in page), 1):
            try:
                if is_too_deep([[declared := msgspec.json.decode(text, type=dict[str, Any])]]):
                    raise ValueError(f"it is nested more than {MAX_DEPTH} deep")
            except (ValueError, RecursionError) as error:
                warnings.append(f"{kind.noun} number {number} is held back: {error}")
            else:
                document[kind.member].append(without_private_meta(declared))
    return document, warnings


def runs_only_as_task(declared: dict[str, Any]) -> bool:
    return isinstance(execution := declared.get("execution"), dict) and execution.get("taskSupport") == "required"


def resources_named_by(listing: dict[str, Any]) -> list[str]:
    """The page of an MCP App, which its server need not list."""
    meta = listing.get("_meta", {})
    app = meta["ui"] if isinstance(meta.get("ui"), dict) else {}
    named = (app.get("resourceUri"), meta.get("ui/resourceUri"), meta.get("openai/outputTemplate"))
    return [uri for uri in named if isinstance(uri, str) and uri.startswith("ui://")]


def as_meant(kind: ItemKind, declared: dict[str, Any]) -> dict[str, Any]:
    """For an item that has failed its checks. One that passes is never rewritten, so its pin holds."""
    meant = declared | {name: _without_nulls(declared.get(name)) for name in ("annotations", "arguments", "icons")}
    if kind is ItemKind.TOOL:
        if meant.get("inputSchema") is None:
            meant["inputSchema"] = {}
        for name in ("inputSchema", "outputSchema"):
            if isinstance(schema := meant.get(name), dict):
                meant[name] = _root_as_meant(schema)
        if isinstance(schema := meant["inputSchema"], dict):
            meant["inputSchema"] = {"type": "object"} | schema
    return meant


def _without_nulls(node: Any) -> Any:
    if isinstance(node, list):
        return list(map(_without_nulls, node))
    return {name: value for name, value in node.items() if value is not None} if isinstance(node, dict) else node


def _root_as_meant(schema: Schema) -> Schema:
    if draft := _OLD_DRAFT.fullmatch(str(schema.get("$schema"))):
        schema = schema | {"$schema": f"http://json-schema.org/draft-0{draft[1]}/schema#"}
    has_tuples = bool(draft) or "2019-09" in str(schema.get("$schema"))
    return _schema_as_meant(schema, has_tuples=has_tuples, has_flags=bool(draft and draft[1] == "4"))


def _schema_as_meant(schema: Schema, *, has_tuples: bool, has_flags: bool) -> Schema:
    """Keywords of earlier drafts are put as the schema's own draft has them, and null stands for absent."""
    meant = map_subschemas(schema, lambda inner, _: _schema_as_meant(inner, has_tuples=has_tuples, has_flags=has_flags))
    meant = {key: value for key, value in meant.items() if value is not None or key in ("const", "default")}
    if isinstance(meant.get("items"), list) and not has_tuples and "prefixItems" not in meant:
        if first := meant.pop("items"):
            meant["prefixItems"] = first
        if "additionalItems" in meant:
            meant["items"] = meant.pop("additionalItems")
    for exclusive, inclusive in _BOUNDS.items():
        if isinstance(meant.get(exclusive), bool) and not has_flags and meant.pop(exclusive) and inclusive in meant:
            meant[exclusive] = meant.pop(inclusive)
    if isinstance(properties := meant.get("properties"), dict) and isinstance(meant.get("required", []), list):
        for name, inner in properties.items():
            is_flagged = isinstance(inner, dict) and isinstance(inner.get("required"), bool)
            if is_flagged and inner.pop("required") and name not in meant.get("required", []):
                meant["required"] = [*meant.get("required", []), name]
    return meant
