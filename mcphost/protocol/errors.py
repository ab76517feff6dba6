"""The error table: what each fault looks like in each dialect."""

import math
from enum import Enum, unique
from typing import Any

from mcphost.protocol.revisions import SERVER_META, Dialect

_Cell = tuple[int, int]  # HTTP status, JSON-RPC code


@unique
class Fault(Enum):
    """Scripts want failures in the HTTP status. MCP clients must not get them there: they read 404 as a lost session.

    Each row: its name in logs and metrics; the plain, session and stateless cells (one cell stands for all three);
    and whether a 200 for a tool call takes the form of an `isError` result, which the model gets to read.
    """

    FORBIDDEN = "forbidden", [(403, -32000)]
    TOO_LARGE = "too_large", [(413, -32600)]
    RATE_LIMITED = "rate_limited", [(429, -32000)]
    UNAUTHORIZED = "unauthorized", [(401, -32000)]
    INSUFFICIENT_SCOPE = "insufficient_scope", [(403, -32000)]
    UNAVAILABLE = "unavailable", [(503, -32000)]
    NOT_ALLOWED = "not_allowed", [(405, -32000)]
    NOT_ACCEPTABLE = "not_acceptable", [(406, -32600)]
    INVALID_JSON = "invalid_json", [(400, -32700)]
    INVALID_REQUEST = "invalid_request", [(400, -32600)]
    MISSING_SESSION = "missing_session", [(400, -32000)]
    UNKNOWN_SESSION = "unknown_session", [(404, -32000)]
    HEADER_MISMATCH = "header_mismatch", [(400, -32600), (400, -32600), (400, -32020)]
    UNSUPPORTED_VERSION = "unsupported_version", [(400, -32600), (400, -32600), (400, -32022)]
    MISSING_CAPABILITY = "missing_capability", [(400, -32600), (200, -32600), (400, -32021)], True
    UNKNOWN_METHOD = "unknown_method", [(400, -32601), (200, -32601), (404, -32601)]
    INVALID_PARAMS = "invalid_params", [(400, -32602), (200, -32602), (400, -32602)]
    INVALID_ARGUMENTS = "invalid_arguments", [(400, -32602), (200, -32602), (200, -32602)], True
    UNKNOWN_RESOURCE = "unknown_resource", [(404, -32001), (200, -32002), (200, -32602)]
    UNKNOWN_ITEM = "unknown_item", [(404, -32002), (200, -32602), (200, -32602)]
    DECLINED = "declined", [(400, -32602), (200, -32602), (200, -32602)], True
    TOOL_LIMITED = "tool_limited", [(429, -32000), (200, -32000), (200, -32000)], True
    OVERLOADED = "overloaded", [(503, -32000), (200, -32000), (200, -32000)], True
    AWAITING_APPROVAL = "awaiting_approval", [(200, -32000)], True
    NOT_APPROVED = "not_approved", [(200, -32000)], True
    CANCELLED = "cancelled", [(200, -32800)]
    FAILED = "failed", [(500, -32603), (200, -32603), (200, -32603)], True

    def __init__(self, label: str, cells: list[_Cell], is_tool_result: bool = False) -> None:
        self.label = label
        self.cells = cells if len(cells) > 1 else cells * len(Dialect)
        self.is_tool_result = is_tool_result
        self.code = self.cells[Dialect.STATELESS][1]  # The latest revision tells the most faults apart.


class Refusal(Exception):
    """A request that gets no result. Everything in it is fit for the client to read."""

    def __init__(
        self,
        fault: Fault,
        message: str,
        data: Any = None,
        *,
        retry_after: float | None = None,
        scopes: tuple[str, ...] = (),
    ) -> None:
        self.retry_after = None if retry_after is None else max(1, math.ceil(retry_after))
        self.message = message if self.retry_after is None else f"{message}; retry in {self.retry_after} s"
        super().__init__(self.message)
        self.fault = fault
        self.data = data
        self.scopes = scopes

    def __reduce__(self) -> tuple[Any, ...]:
        """A refusal may be raised in a worker process."""
        return Refusal, (self.fault, self.message), self.__dict__

    def render(
        self, dialect: Dialect = Dialect.PLAIN, method: str | None = None, request_id: str | int | None = None
    ) -> tuple[int, dict[str, Any]]:
        """The HTTP status and the JSON-RPC reply. The defaults are for a request that could not be read."""
        status, code = self.fault.cells[dialect]
        envelope = {"jsonrpc": "2.0", "id": None if self.fault is Fault.UNAUTHORIZED else request_id}
        if status == 200 and self.fault.is_tool_result and method == "tools/call":
            result: dict[str, Any] = {"content": [{"type": "text", "text": self.message}], "isError": True}
            if dialect is Dialect.STATELESS:
                result |= {"resultType": "complete", "_meta": SERVER_META}
            return status, {**envelope, "result": result}
        error = {"code": code, "message": self.message}
        return status, {**envelope, "error": error if self.data is None else error | {"data": self.data}}


def unauthorized() -> Refusal:
    return Refusal(Fault.UNAUTHORIZED, "Unauthorized", "Valid token required")


def insufficient_scope(scopes: tuple[str, ...]) -> Refusal:
    message = f"Forbidden: insufficient_scope; this needs {' '.join(scopes)}"
    return Refusal(Fault.INSUFFICIENT_SCOPE, message, {"error": "insufficient_scope", "scopes": scopes}, scopes=scopes)


def unknown_item(noun: str, name: str) -> Refusal:
    return Refusal(Fault.UNKNOWN_ITEM, f"Unknown {noun}: {shorten(name)}")


def unknown_resource(uri: str) -> Refusal:
    return Refusal(Fault.UNKNOWN_RESOURCE, f"Resource not found: {shorten(uri)}", {"uri": uri})


def invalid_session(fault: Fault) -> Refusal:
    remedy = "Send initialize, then send the MCP-Session-Id header of its reply with each request"
    return Refusal(fault, "Invalid or missing session", remedy)


def unavailable() -> Refusal:
    return Refusal(Fault.UNAVAILABLE, "Service unavailable", retry_after=1)


def cancelled() -> Refusal:
    return Refusal(Fault.CANCELLED, "Request cancelled")


def too_large(limit: float) -> Refusal:
    return Refusal(Fault.TOO_LARGE, f"Request too large: server.max_body_bytes is {limit}")


def masked(incident: str, what: str = "Internal error") -> Refusal:
    return Refusal(Fault.FAILED, f"{what} (incident {incident})", {"incident": incident})


def shorten(text: str, limit: int = 200) -> str:
    """For quoting a stranger's text in a message or a log."""
    return text if len(text) <= limit else text[:limit] + "..."
