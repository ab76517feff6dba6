"""What the audit trail is told of a request that has ended: every call, and whatever a guard turns away."""

import json
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec

from mcphost.access.policy import any_of
from mcphost.audit import Actor, AuditRecord, AuditTrail
from mcphost.audit.lanes import Lane
from mcphost.hosting.catalog.items import Item
from mcphost.hosting.fleet import Fleet
from mcphost.logs import Log, RequestLine
from mcphost.protocol.errors import Fault, shorten
from mcphost.serving.exchange import Exchange, RequestRecord

MAX_ARGUMENTS = 2**14  # characters of JSON
_MAX_CLIENT = 100
_CALLS_LANE = Lane.CALLS  # Looking up an enum's member is slow on Python 3.11, and every call needs this one.
_CALL_METHODS = frozenset({"tools/call", "resources/read", "prompts/get", "completion/complete"})
# A caller can draw these at no cost to a plugin, so they must not take the room of calls that ran.
_REFUSED = frozenset({Fault.INSUFFICIENT_SCOPE, Fault.OVERLOADED, Fault.TOOL_LIMITED, Fault.UNKNOWN_ITEM})
_GUARDS = frozenset(
    {Fault.FORBIDDEN, Fault.TOO_LARGE, Fault.RATE_LIMITED, Fault.UNAUTHORIZED, Fault.INSUFFICIENT_SCOPE, Fault.FAILED}
)


class CallAudit:
    def __init__(self, trail: AuditTrail, fleet: Fleet, log: Log) -> None:
        self.trail = trail
        self._fleet = fleet
        self._secrets = log.secrets

    def note_arguments(self, exchange: Exchange, tool: Item, arguments: dict[str, Any] | msgspec.Raw) -> None:
        """Keep the start of them for the call's record, if the operator has named its tool."""
        if self.trail.config.enabled and _is_named(tool.facts.path, tuple(self.trail.config.arguments)):
            # More is read than is kept, so that the cut cannot leave half of a secret unrecognised.
            text = _json_start(arguments, 5 * MAX_ARGUMENTS)
            exchange.arguments = shorten(self._secrets.hide_in_request(text, tool.plugin), MAX_ARGUMENTS)

    def record(self, request: RequestRecord, line: RequestLine) -> None:
        """Every call comes this way, so it only gathers what is at hand. A thread does the rest, in batches."""
        trail, principal, refusal = self.trail, request.principal, request.refusal
        if not (trail.config.enabled and (request.item or refusal)):
            return
        record = AuditRecord(
            time.time(),
            "call",
            "input_required" if request.has_asked else line.outcome,
            trail.host,
            line.caller,
            principal.name if principal else None,
            _client_of(request),
            line.address,
            line.plugin,
            line.item,
            line.method,
            line.duration_ms,
            line.request_id,
            line.trace_id or None,
            request.task_id,
            request.approval_id,
            request.arguments,
        )
        if refusal is None:
            trail.add(record, _CALLS_LANE)
            return
        if refusal.fault is Fault.FAILED and isinstance(refusal.data, dict):
            record.incident = refusal.data.get("incident")
        if request.item:
            trail.add(record, Lane.REFUSALS if refusal.fault in _REFUSED else Lane.CALLS)
        elif principal and request.method in _CALL_METHODS:
            self._name_tool(record, request)
            trail.add(record, Lane.REFUSALS)
        elif refusal.fault in _GUARDS or request.method in _CALL_METHODS:
            record.action, record.method = "request", line.method or None
            trail.add(record, Lane.REFUSALS if principal else Lane.STRANGERS)

    def _name_tool(self, record: AuditRecord, request: RequestRecord) -> None:
        """For a call that was refused before its tool was found."""
        if isinstance(request, Exchange) and request.method == "tools/call":
            name = request.unknown_tool or request.message.params.get("name")
            if isinstance(name, str):
                tool = self._fleet.catalog.tools.get(name)
                record.plugin = tool.plugin if tool else None
                record.subject = tool.key if tool else self._secrets.quote_name(name)


def actor_in(exchange: Exchange) -> Actor:
    """For what happens to a call before it ends."""
    caller, trace_id = exchange.caller, exchange.trace.id_for(exchange) if exchange.trace else None
    client = _client_of(exchange)
    return Actor(caller.id, caller.name, exchange.address, client, exchange.request_id, trace_id, exchange.arguments)


def _client_of(request: RequestRecord) -> str | None:
    client = request.client
    if client is None and type(request) is Exchange and request.headers is not None:
        client = (request.identity and request.identity.client) or request.headers.get("user-agent")
    return client[:_MAX_CLIENT] if client else None


@lru_cache(2**12)
def _is_named(path: str, patterns: Sequence[str]) -> bool:
    return bool((expression := any_of(patterns)) and expression.match(path))


def _json_start(arguments: dict[str, Any] | msgspec.Raw, size: int) -> str:
    try:
        data = memoryview(arguments if isinstance(arguments, msgspec.Raw) else msgspec.json.encode(arguments))
    except UnicodeError:  # a lone surrogate
        return json.dumps(arguments)[:size]
    return str(data[:size], errors="replace")
