"""The headers of the endpoint's responses, and which form of reply a client accepts."""

from functools import lru_cache
from http import HTTPStatus
from typing import Any

from tornado import httputil

from mcphost.protocol.errors import Fault, Refusal

JSON, EVENT_STREAM = "application/json", "text/event-stream"
RESOURCE_METADATA_PATH = "/.well-known/oauth-protected-resource"

_JOINED_BODY_BYTES = 256 * 2**10  # Tornado would copy a longer one, to join it to the head
_START_LINES = {
    status.value: httputil.ResponseStartLine("HTTP/1.1", status.value, status.phrase) for status in HTTPStatus
}


class ResponseHeaders(dict[str, str]):
    """All that Tornado needs of headers to write them. HTTPHeaders would cost a tenth of a call."""

    get_all = dict.items


def write_head(connection: httputil.HTTPConnection, status: int, headers: Any, body: bytes) -> None:
    """`headers` are ResponseHeaders."""
    if len(body) <= _JOINED_BODY_BYTES:
        connection.write_headers(_START_LINES[status], headers, body)
    else:
        connection.write_headers(_START_LINES[status], headers)
        connection.write(body)


def media_type(content_type: str) -> str:
    return content_type.partition(";")[0].strip().lower()


@lru_cache(maxsize=64)
def accepted_forms(accept: str) -> tuple[bool, bool, bool]:
    """Whether JSON is accepted, whether an event stream is, and whether the stream is asked for by name."""
    wanted = {}
    for entry in ("".join(accept.split()) or "*/*").lower().split(","):
        name, *parameters = entry.split(";")
        wanted[name] = not any(each.startswith("q=0") and not each[3:].strip(".0") for each in parameters)
    anything = wanted.get("*/*", False)
    return (
        wanted.get(JSON, wanted.get("application/*", anything)),
        wanted.get(EVENT_STREAM, wanted.get("text/*", anything)),
        wanted.get(EVENT_STREAM, False),
    )


def cors_headers(origin: str) -> dict[str, str]:
    return {
        "Access-Control-Allow-Origin": origin,
        "Access-Control-Expose-Headers": "Mcp-Session-Id, Mcp-Protocol-Version, WWW-Authenticate, Retry-After",
        "Vary": "Origin",
    }


def preflight_headers(requested: str) -> dict[str, str]:
    """Whatever is asked for is allowed: `Mcp-Param-*` has no fixed names."""
    return {
        "Access-Control-Allow-Methods": "GET, POST, DELETE, OPTIONS",
        "Access-Control-Allow-Headers": requested
        or "Authorization, Content-Type, Mcp-Protocol-Version, Mcp-Session-Id",
        "Access-Control-Max-Age": "600",
    }


def refusal_headers(
    refusal: Refusal, metadata_url: str | None, scopes: tuple[str, ...], had_token: bool
) -> dict[str, str]:
    if refusal.retry_after is not None:
        return {"Retry-After": str(refusal.retry_after)}
    if refusal.fault is Fault.NOT_ALLOWED:
        return {"Allow": "POST, DELETE, OPTIONS"}
    if refusal.fault is not Fault.UNAUTHORIZED and not scopes:
        return {}
    challenge = ['Bearer realm="mcphost"']
    if scopes:
        challenge += ['error="insufficient_scope"', f'scope="{" ".join(scopes)}"']
    elif had_token:
        challenge.append('error="invalid_token"')
    if metadata_url:
        challenge.append(f'resource_metadata="{metadata_url}"')
    return {"WWW-Authenticate": ", ".join(challenge)}
