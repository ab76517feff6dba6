"""The shape of a manifest: MCP's lists, and what mcphost adds in `_meta`."""

from typing import Any

from mcphost.protocol.channel import LIMIT_KEY, SCOPES_KEY, TIMEOUT_KEY
from mcphost.protocol.principal import SCOPE_PATTERN
from mcphost.protocol.tasks import ASKS_FIRST_KEY, TASK_KEY

_TEXT = {"type": "string"}
_FLAG = {"type": "boolean"}
_NAME = {"type": "string", "minLength": 1, "maxLength": 1024}
_URI = {"type": "string", "minLength": 1, "maxLength": 8192}


def _object(*required: str, **properties: Any) -> dict[str, Any]:
    return {"type": "object", "required": list(required), "properties": properties}


def _list(member: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": member}


def _item(*required: str, **properties: Any) -> dict[str, Any]:
    meta = {
        SCOPES_KEY: _list({"type": "string", "pattern": rf"^{SCOPE_PATTERN}\Z"}) | {"maxItems": 100},
        TIMEOUT_KEY: {"type": "number", "exclusiveMinimum": 0, "maximum": 10**9},
        LIMIT_KEY: {"type": "integer", "minimum": 1},
        TASK_KEY: {"enum": ["optional", "required"]},
        ASKS_FIRST_KEY: _FLAG,
    }
    icon = _object("src", src=_TEXT, mimeType=_TEXT, sizes=_list(_TEXT), theme={"enum": ["light", "dark"]})
    common = {"name": _NAME, "title": _TEXT, "description": _TEXT, "icons": _list(icon), "_meta": _object(**meta)}
    return _object("name", *required, **common, **properties)


_HINTS = dict.fromkeys(["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"], _FLAG)
TOOL_ANNOTATIONS = {"title": _TEXT, **_HINTS}
_ANNOTATIONS = _object(
    audience=_list({"enum": ["user", "assistant"]}),
    priority={"type": "number", "minimum": 0, "maximum": 1},
    lastModified=_TEXT,
)

# The manifest's member for each kind of item, and the shape of one item.
ITEM_SHAPES = {
    "tools": _item(
        "inputSchema",
        inputSchema=_object("type", type={"const": "object"}),
        outputSchema=_object(),
        annotations=_object(**TOOL_ANNOTATIONS),
    ),
    "resources": _item("uri", uri=_URI, mimeType=_TEXT, size={"type": "integer"}, annotations=_ANNOTATIONS),
    "resourceTemplates": _item("uriTemplate", uriTemplate=_URI, mimeType=_TEXT, annotations=_ANNOTATIONS),
    "prompts": _item(arguments=_list(_object("name", name=_NAME, title=_TEXT, description=_TEXT, required=_FLAG))),
}

MANIFEST_SHAPE = _object(
    *ITEM_SHAPES,
    exclusive=_FLAG,
    instructions={"type": ["string", "null"]},
    settings={"type": ["object", "null"]},
    **{member: _list({"type": "object"}) for member in ITEM_SHAPES},
)
