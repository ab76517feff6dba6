"""From what a handler returns to an MCP result."""

from typing import Any

import msgspec

from mcphost.protocol import results
from mcphost.protocol.uris import canonical
from mcphost.sdk.content import MEDIA, Audio, EmbeddedResource, Image, Link, Message
from mcphost.sdk.conversion.return_types import UNDECLARED, ReturnType
from mcphost.sdk.handlers.other_libraries import refuse_foreign_content


def tool_result(value: Any, has_output_schema: bool, declared: ReturnType = UNDECLARED) -> results.ToolResult:
    if not has_output_schema:
        if type(value) in declared.plain_kinds:
            return results.ToolResult([] if value is None else [results.TextBlock(str(value))])
        if isinstance(value, MEDIA):
            return results.ToolResult([_block(value, declared)])
        if type(value) is not dict:
            kinds = set(map(type, value)) if isinstance(value, list | tuple) else {type(value)}
            refuse_foreign_content(kinds)
            if any(issubclass(kind, MEDIA) for kind in kinds):
                return results.ToolResult([_block(member, declared) for member in value])
    data = _tool_json(value, declared)
    is_structured = has_output_schema or data.startswith((b"{", b"["))
    if value is None and not is_structured:
        return results.ToolResult([])
    if len(data) in results.COPIED_BY_HOST and data.startswith((b"{", b"[")):
        return results.ToolResult(None, msgspec.Raw(data))
    return results.ToolResult([_text_copy(data)], msgspec.Raw(data) if is_structured else msgspec.UNSET)


def error_result(text: str) -> results.ToolResult:
    return results.ToolResult([results.TextBlock(text)], is_error=True)


def resource_result(
    value: Any, uri: str, mime_type: str | None, declared: ReturnType = UNDECLARED
) -> results.ResourceResult:
    members = value if isinstance(value, list) and value else [value]
    if all(isinstance(member, EmbeddedResource) for member in members):
        return results.ResourceResult([_contents(member.uri, member.content, member.mime_type) for member in members])
    if isinstance(value, Image | Audio):
        return results.ResourceResult([_contents(uri, value.data, value.mime_type)])
    if value is None:
        raise TypeError("a resource returned None: return its contents, or raise NotFound")
    if not isinstance(value, str | bytes | bytearray):
        refuse_foreign_content(set(map(type, members)))
        value, mime_type = declared.to_json(value).decode(), mime_type or "application/json"
    return results.ResourceResult([_contents(uri, value, mime_type)])


def prompt_result(value: Any, description: str) -> results.PromptResult:
    members = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(member, (str, Message, *MEDIA)) for member in members):
        raise TypeError("a prompt returns text, a Message, content such as an Image, or a list of those")
    messages = [member if isinstance(member, Message) else Message(member) for member in members]
    return results.PromptResult(description, [results.PromptMessage(m.role, _block(m.content)) for m in messages])


def _tool_json(value: Any, declared: ReturnType) -> bytes:
    if isinstance(value, bytes | bytearray):
        raise TypeError("a tool cannot return bare bytes: wrap them in Image, Audio or EmbeddedResource")
    return declared.to_json(value)


def _text_copy(data: bytes) -> results.TextBlock:
    return results.TextBlock(msgspec.json.decode(data) if data.startswith(b'"') else data.decode())


def _contents(uri: str, content: str | bytes | bytearray, mime_type: str | None) -> results.ResourceContents:
    if isinstance(content, str):
        text = msgspec.Raw(msgspec.json.encode(str.__str__(content)))
        return results.ResourceContents(canonical(uri), mime_type or "text/plain", text=text)
    return results.ResourceContents(canonical(uri), mime_type or "application/octet-stream", blob=bytes(content))


def _block(value: Any, declared: ReturnType = UNDECLARED) -> results.Content:
    if isinstance(value, MEDIA) and not isinstance(value, declared.content_kinds):
        raise TypeError(f"the result does not fit the return type, which names no {type(value).__name__}")
    match value:
        case Image():
            return results.ImageBlock(value.data, value.mime_type)
        case Audio():
            return results.AudioBlock(value.data, value.mime_type)
        case EmbeddedResource():
            return results.ResourceBlock(_contents(value.uri, value.content, value.mime_type))
        case Link(uri, name, description, mime_type):
            return results.LinkBlock(canonical(uri), name or uri, description=description, mime_type=mime_type)
    return _text_copy(_tool_json(value, declared))
