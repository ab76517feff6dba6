"""From the one revision that plugins speak to the client's. A client gets only what its revision defines."""

import re
from typing import Any

from msgspec import UNSET, Raw

from mcphost.protocol.results import (
    AudioBlock,
    Content,
    LinkBlock,
    PromptResult,
    ResourceBlock,
    ResourceContents,
    ResourceResult,
    Result,
    TextBlock,
    ToolResult,
    WithMeta,
)
from mcphost.protocol.revisions import PRIVATE_PREFIX, SERVER_META, STATELESS_REVISION
from mcphost.protocol.subschemas import Schema, map_subschemas, subschemas
from mcphost.protocol.tasks import TASKS_EXTENSION

_ALWAYS, _AUDIO, _STRUCTURE, _ICONS = "2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25"

# The revision that brought each member of a listed item.
_ITEM_MEMBERS = {
    **dict.fromkeys(["name", "description", "inputSchema", "uri", "uriTemplate", "mimeType", "size"], _ALWAYS),
    **dict.fromkeys(["annotations", "arguments", "required"], _ALWAYS),
    **dict.fromkeys(["title", "outputSchema", "_meta"], _STRUCTURE),
    "icons": _ICONS,
}
_ARGUMENT_MEMBERS = ("name", "title", "description", "required")
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d+)?(Z|[+-]\d\d:\d\d)")


def public_meta(meta: dict[str, Any] | None) -> dict[str, Any] | None:
    return {key: value for key, value in (meta or {}).items() if not key.startswith(PRIVATE_PREFIX)} or None


def without_private_meta(node: Any) -> Any:
    """`node` less what is under the host's prefix in any `_meta`. A server cannot choose its own scopes or limits."""
    if isinstance(node, list):
        return list(map(without_private_meta, node))
    if not isinstance(node, dict):
        return node
    return {
        key: public_meta(value) or {} if key == "_meta" and isinstance(value, dict) else without_private_meta(value)
        for key, value in node.items()
    }


def server_capabilities(revision: str, streaming: bool) -> dict[str, Any]:
    capabilities: dict[str, Any] = {
        "tools": {"listChanged": streaming},
        "resources": {"listChanged": streaming, "subscribe": streaming},
        "prompts": {"listChanged": streaming},
        "logging": {},
    }
    if revision >= STATELESS_REVISION:
        capabilities["extensions"] = {TASKS_EXTENSION: {}}
    return capabilities | {"completions": {}} if revision >= _AUDIO else capabilities


def translate_item(item: dict[str, Any], revision: str) -> dict[str, Any]:
    listed = {key: value for key, value in item.items() if _ITEM_MEMBERS.get(key, "never") <= revision}
    if "inputSchema" in item and revision < _AUDIO:
        listed.pop("annotations", None)
    # The TypeScript clients refuse a whole list over one time that is not written so.
    if "annotations" in listed and not (
        revision >= _STRUCTURE and _TIMESTAMP.fullmatch(str(item["annotations"].get("lastModified")))
    ):
        listed["annotations"] = {key: value for key, value in item["annotations"].items() if key != "lastModified"}
    if "arguments" in listed:
        listed["arguments"] = [
            {key: each[key] for key in each if key in _ARGUMENT_MEMBERS and _ITEM_MEMBERS[key] <= revision}
            for each in item["arguments"]
        ]
    # Before 2026-07-28 structured content must be an object.
    if "outputSchema" in listed and revision < STATELESS_REVISION and item["outputSchema"].get("type") != "object":
        listed["outputSchema"] = _wrapped_schema(item["outputSchema"])
    for name in ("inputSchema", "outputSchema"):
        if revision < STATELESS_REVISION and "properties" in listed.get(name, ()):
            listed[name] = _with_object_properties(listed[name])
    return listed


def _with_object_properties(schema: Schema) -> Schema:
    """Older revisions do not allow `true` or `false` as a property, and a client may refuse the whole list over one."""
    properties: Schema = {
        name: {} if inner is True else {"not": {}} if inner is False else inner
        for name, inner in schema["properties"].items()
    }
    return schema | {"properties": properties}


def _wrapped_schema(schema: Schema) -> Schema:
    draft = str(schema.get("$schema", ""))
    dialect = {"$schema": draft} if draft else {}
    inner = {key: value for key, value in schema.items() if key != "$schema"}
    if "2019-09" in draft and "$id" not in inner and _refers_recursively(inner):
        inner["$id"] = "urn:mcphost:result"  # `$recursiveRef` can only name the root of a resource
    return dialect | {"type": "object", "properties": {"result": _repointed(inner, draft)}, "required": ["result"]}


def _refers_recursively(schema: Schema) -> bool:
    return "$recursiveRef" in schema or any(_refers_recursively(inner) for inner, _ in subschemas(schema))


def _repointed(schema: Schema, draft: str) -> Schema:
    """`schema` with its references to the root, or to a path from it, changed to point below the wrapper."""
    identifier = schema.get("id" if "draft-04" in draft else "$id")
    is_ignored = "draft-0" in draft and "$ref" in schema  # as is everything beside `$ref` in those drafts
    if isinstance(identifier, str) and identifier.partition("#")[0] and not is_ignored:
        return schema  # References inside it start from it, wherever it stands.
    moved = map_subschemas(schema, lambda inner, _: _repointed(inner, draft))
    for keyword in ("$ref", "$dynamicRef"):
        if isinstance(target := schema.get(keyword), str) and (target in ("", "#") or target.startswith("#/")):
            moved[keyword] = f"#/properties/result{target[1:]}"
    return moved


def translate_fields(fields: dict[str, Any], revision: str, *, cacheable: bool = False) -> dict[str, Any]:
    """A result that the host makes itself. Cache hints are private: what a caller sees depends on its scopes."""
    if revision < STATELESS_REVISION:
        return fields
    hints = {"ttlMs": 0, "cacheScope": "private"} if cacheable else {}
    return {**fields, **hints, "resultType": "complete", "_meta": SERVER_META | fields.get("_meta", {})}


def translate_result(result: Result, revision: str, declares_object: bool | None = None) -> Result:
    """A plugin's complete result, changed in place. `declares_object` is None for a tool with no output schema."""
    stateless = revision >= STATELESS_REVISION
    result.result_type = "complete" if stateless else None
    result.input_requests = result.request_state = None
    if result.meta is not None:
        # The client's server is the host, whatever a server behind it says of itself.
        result.meta = public_meta({key: value for key, value in result.meta.items() if key not in SERVER_META})
    if stateless:
        result.meta = result.meta | SERVER_META if result.meta else SERVER_META

    if isinstance(result, ToolResult):
        result.content = content = result.content or []
        for block in content:
            if type(block) is not TextBlock or block.meta is not None or block.annotations:  # Bare text needs nothing.
                result.content = [_translate_block(each, revision) for each in content]
                break
        structured = result.structured_content
        if revision < _STRUCTURE:
            result.structured_content = UNSET
        elif structured is not UNSET and not stateless:
            wrap = not (_is_object(structured) if declares_object is None else declares_object)
            result.structured_content = {"result": structured} if wrap else structured
    elif isinstance(result, ResourceResult):
        result.ttl_ms, result.cache_scope = (max(result.ttl_ms or 0, 0), "private") if stateless else (None, None)
        for contents in result.contents or ():
            _translate_meta(contents, revision)
    elif isinstance(result, PromptResult):
        for message in result.messages or ():
            message.content = _translate_block(message.content, revision)
    return result


def _is_object(value: Any) -> bool:
    return memoryview(value)[0] == ord("{") if isinstance(value, Raw) else isinstance(value, dict)


def _translate_meta(holder: WithMeta, revision: str) -> None:
    holder.meta = public_meta(holder.meta) if revision >= _STRUCTURE else None


def _translate_block(block: Content, revision: str) -> Content:
    if block.meta is not None:
        _translate_meta(block, revision)
    if type(block) is ResourceBlock:
        _translate_meta(block.resource, revision)
    elif type(block) is LinkBlock and revision < _ICONS:
        block.icons = None
    if revision >= _STRUCTURE:
        return block
    if block.annotations:
        block.annotations.last_modified = None
    if isinstance(block, LinkBlock):
        return TextBlock(f"{block.name}: {block.uri}", annotations=block.annotations)
    if isinstance(block, AudioBlock) and revision < _AUDIO:
        sound = ResourceContents("resource://audio", block.mime_type, blob=block.data)
        return ResourceBlock(sound, annotations=block.annotations)
    return block


def translate_progress(params: dict[str, Any], revision: str) -> dict[str, Any]:
    return params if revision >= _AUDIO else {key: value for key, value in params.items() if key != "message"}
