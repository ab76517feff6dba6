"""From an API's reply to a tool's result.

A reply is passed on as it came. APIs stray from their descriptions, and clients refuse a result that strays from its
output schema, so no tool declares one.
"""

import contextlib
from collections.abc import Callable
from http.client import responses

import msgspec
from aiohttp import ClientResponse

from mcphost.protocol import results
from mcphost.protocol.errors import shorten
from mcphost.protocol.json_size import is_too_deep
from mcphost.sdk.adapters.openapi.bodies import is_json, is_textual
from mcphost.sdk.handlers.results import error_result
from mcphost.sdk.upstream.client import describe_status, read_body, read_some
from mcphost.sdk.upstream.errors import ReplyTooLarge, UpstreamError

MOST_ERROR_CHARACTERS = 4000
_ERROR_BYTES = 64 * 2**10  # far more than is shown, so that a secret is found whole before the text is cut
_ENVELOPE_BYTES = 200
_OPERATORS_STATUSES = (401, 407)
_SHOWN_HEADERS = ("Location", "Link")  # They say where a new thing is, and where the next page is.
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")  # those that models can look at


async def refusal_of(reply: ClientResponse, hide: Callable[[str], str]) -> results.ToolResult:
    """For a status of 300 or more. Raises UpstreamError if there is nothing that the caller could do about it."""
    start = b""
    with contextlib.suppress(UpstreamError):
        while len(start) < _ERROR_BYTES and (piece := await read_some(reply)):
            start += piece
    text = shorten(hide(_decoded(start[:_ERROR_BYTES], reply.charset)).strip(), MOST_ERROR_CHARACTERS)
    if not 400 <= reply.status < 500 or reply.status in _OPERATORS_STATUSES:
        raise UpstreamError(f"{describe_status(reply)}: {text}".removesuffix(": "))
    wait = f" (Retry-After: {shorten(after)})" if (after := reply.headers.get("Retry-After")) else ""
    return error_result(f"{hide(_status_line(reply) + wait)}: {text}".removesuffix(": "))


async def result_of(reply: ClientResponse, most_bytes: int, hide: Callable[[bytes], bytes]) -> results.ToolResult:
    try:
        body = hide(await read_body(reply, most_bytes))
        result = _result(reply, body)
        if shown := [f"{name}: {value}" for name in _SHOWN_HEADERS for value in reply.headers.getall(name, ())]:
            result.content = [
                *(result.content or ()),
                results.TextBlock(hide("\n".join(shown).encode(errors="replace")).decode()),
            ]
        if len(body) * 8 > most_bytes and not _fits(result, most_bytes):  # Escaping can make a text six times as long.
            result.structured_content = msgspec.UNSET
            if not _fits(result, most_bytes):
                raise ReplyTooLarge(most_bytes)
    except ReplyTooLarge:
        text = f"The request succeeded ({_status_line(reply)}), but a result may have {most_bytes} bytes at most"
        return error_result(f"{text}. Ask for less, with a filter or a smaller page.")
    return result


def _fits(result: results.ToolResult, most_bytes: int) -> bool:
    return len(msgspec.json.encode(result)) + _ENVELOPE_BYTES <= most_bytes


def _result(reply: ClientResponse, body: bytes) -> results.ToolResult:
    if not body:
        return results.ToolResult([results.TextBlock(_status_line(reply))])
    media_type = reply.content_type
    if media_type in _IMAGES:
        return results.ToolResult([results.ImageBlock(body, media_type)])
    if media_type.startswith("audio/"):
        return results.ToolResult([results.AudioBlock(body, media_type)])
    if not (is_json(media_type) or is_textual(media_type) or ("Content-Type" not in reply.headers and body.isascii())):
        contents = results.ResourceContents("resource://reply", media_type, blob=body)
        return results.ToolResult([results.ResourceBlock(contents)])
    text = _decoded(body, reply.charset).removeprefix("\ufeff")
    with contextlib.suppress(ValueError, RecursionError):
        if text.lstrip().startswith(("{", "[")) and not is_too_deep([[msgspec.json.decode(text)]]):
            # Only white space is taken out, so that every number keeps its digits.
            data = msgspec.json.format(text, indent=-1)
            return results.ToolResult([results.TextBlock(data if is_json(media_type) else text)], msgspec.Raw(data))
    return results.ToolResult([results.TextBlock(text)])


def _status_line(reply: ClientResponse) -> str:
    return f"HTTP {reply.status} {responses.get(reply.status, '')}".rstrip()


def _decoded(data: bytes, charset: str | None) -> str:
    try:
        return data.decode(charset or "utf-8", "replace")
    except (LookupError, ValueError):
        return data.decode(errors="replace")
