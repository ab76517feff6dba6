"""The headers that repeat parts of a stateless request's body, for proxies to route on. They must agree with it."""

import base64
import re
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from mcphost.protocol.errors import Fault, Refusal, shorten
from mcphost.protocol.revisions import REVISIONS, STATELESS_REVISION, VERSION_KEY
from mcphost.protocol.subschemas import Schema, subschemas
from mcphost.protocol.tasks import TASK_METHODS

_NAMED_BY = {"tools/call": "name", "prompts/get": "name", "resources/read": "uri"}
_NAMED_BY |= dict.fromkeys(TASK_METHODS, "taskId")
HEADER_NAME = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_ANNOTATION = "x-mcp-header"

# A header's lower-case name, and the path to the argument that it repeats.
ParamHeader = tuple[str, tuple[str, ...]]


class _ParsedRequest(Protocol):
    """An `Incoming`, which is not imported because plugin processes use this module and lack its schema library."""

    method: str | None
    params: dict[str, Any]
    has_version_meta: bool


def mirrored_headers(method: str, params: dict[str, Any], declared: list[ParamHeader]) -> dict[str, str]:
    """What a client sends with a request. `declared` are those of the tool that it calls."""
    headers = {"MCP-Protocol-Version": STATELESS_REVISION, "Mcp-Method": method}
    if isinstance(name := params.get(_NAMED_BY.get(method, "")), str):
        headers["Mcp-Name"] = _encoded(name)
    for header, path in declared:
        if (value := _argument_at(path, params.get("arguments"))) is not None:
            is_whole = isinstance(value, float) and value.is_integer()
            text = value if isinstance(value, str) else str(int(value) if is_whole else value).lower()
            headers[header] = _encoded(text)
    return headers


def _encoded(text: str) -> str:
    is_plain = text.isascii() and text.isprintable() and text == text.strip() and not _is_wrapped(text)
    return text if is_plain else f"=?base64?{base64.b64encode(text.encode()).decode()}?="


def _is_wrapped(text: str) -> bool:
    return text.startswith("=?base64?") and text.endswith("?=")


def _argument_at(path: tuple[str, ...], value: Any) -> Any:
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    return value


def check_version(message: _ParsedRequest, headers: Mapping[str, str] | None) -> None:
    """Require the stateless revision, and `headers` (by lower-case name) that agree with the message."""
    version = message.params["_meta"][VERSION_KEY] if message.has_version_meta else None
    if version != STATELESS_REVISION:
        raise _other_version(message, headers)
    if headers is None:
        return
    if headers.get("mcp-protocol-version") != version:
        raise _mismatch("MCP-Protocol-Version", headers)
    if (method := headers.get("mcp-method")) is None or method != message.method:
        raise _mismatch("Mcp-Method", headers)
    is_named = method in _NAMED_BY and isinstance(name := message.params.get(_NAMED_BY[method]), str)
    if is_named and _decoded(headers.get("mcp-name")) != name:
        raise _mismatch("Mcp-Name", headers)


def _other_version(message: _ParsedRequest, headers: Mapping[str, str] | None) -> Refusal:
    in_header = (headers or {}).get("mcp-protocol-version")
    version = message.params["_meta"][VERSION_KEY] if message.has_version_meta else in_header
    if not message.has_version_meta and version in (None, STATELESS_REVISION):
        return Refusal(Fault.INVALID_PARAMS, f"Invalid params: _meta lacks {VERSION_KEY}")
    if not isinstance(version, str):
        return Refusal(Fault.INVALID_PARAMS, f"Invalid params: {VERSION_KEY} must be a string")
    # Another revision may have other headers, so only its version header is compared with the body.
    if headers is not None and in_header != version:
        return _mismatch("MCP-Protocol-Version", headers)
    versions = {"supported": REVISIONS, "requested": shorten(version)}
    return Refusal(Fault.UNSUPPORTED_VERSION, "Unsupported protocol version", versions)


def check_param_headers(headers: Mapping[str, str], declared: list[ParamHeader], arguments: dict[str, Any]) -> None:
    for header, path in declared:
        value = _argument_at(path, arguments)
        agrees = header not in headers if value is None else _repeats(_decoded(headers.get(header)), value)
        if not agrees:
            raise _mismatch(header.title(), headers)


def _repeats(text: str | None, value: Any) -> bool:
    if isinstance(value, bool):
        return text == str(value).lower()
    if isinstance(value, int | float) and text and (number := re.fullmatch(r"(-?[0-9]{1,30})(\.0+)?", text)):
        return int(number[1]) == value
    return text is not None and text == value


def _decoded(text: str | None) -> str | None:
    if text is None or not text.isascii():
        return None
    if "=?" not in text or not _is_wrapped(text):
        return text
    try:
        return base64.b64decode(text[9:-2], validate=True).decode()
    except ValueError:
        return None


def _mismatch(name: str, headers: Mapping[str, str]) -> Refusal:
    cause = "does not match the body" if name.lower() in headers else "is missing"
    return Refusal(Fault.HEADER_MISMATCH, f"Header mismatch: {name} {cause}")


def declared_param_headers(input_schema: dict[str, Any]) -> list[ParamHeader]:
    """Raises ValueError for an annotation that the specification forbids."""
    declared: dict[str, tuple[str, ...]] = {}
    for schema, path in _annotated(input_schema, ()):
        name = schema[_ANNOTATION]
        if not path:
            raise ValueError(f"{_ANNOTATION} is allowed only on a property reached through `properties` alone")
        if not isinstance(name, str) or not HEADER_NAME.fullmatch(name):
            raise ValueError(f"{_ANNOTATION} of {'.'.join(path)} is not a valid header name")
        if schema.get("type") not in ("string", "integer", "boolean"):
            raise ValueError(f"{_ANNOTATION} of {'.'.join(path)} needs the type string, integer or boolean")
        if declared.setdefault(f"mcp-param-{name.lower()}", path) != path:
            raise ValueError(f"{_ANNOTATION} {name} is used twice")
    return list(declared.items())


def _annotated(schema: Schema, path: tuple[str, ...] | None) -> Iterator[tuple[Schema, tuple[str, ...] | None]]:
    """Each annotated schema, with its path if `properties` alone lead to it."""
    if _ANNOTATION in schema:
        yield schema, path
    for inner, steps in subschemas(schema):
        is_property = steps[0] == "properties" and len(steps) == 2
        yield from _annotated(inner, (*path, str(steps[1])) if is_property and path is not None else None)
