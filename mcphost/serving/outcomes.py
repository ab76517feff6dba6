"""How a request ends: what the client is told of a failure, and the one log line and count that each request gets."""

import time
import traceback

from mcphost.access.gate import RateLimited
from mcphost.hosting.errors import PluginFailure
from mcphost.hosting.fleet import Fleet
from mcphost.logs import Log
from mcphost.protocol.errors import Fault, Refusal, masked, shorten, unavailable
from mcphost.serving.exchange import Exchange
from mcphost.serving.metrics import Metrics
from mcphost.store import StoreError


class Outcomes:
    def __init__(self, fleet: Fleet, log: Log) -> None:
        self.metrics = Metrics(fleet)
        self._fleet = fleet
        self._log = log

    def refusal_for(self, exchange: Exchange, error: Exception) -> Refusal:
        """Only a Refusal's text is for clients. Anything else is logged whole and masked."""
        if isinstance(error, RateLimited):
            exchange.principal = error.principal
        if isinstance(error, Refusal):
            return error.with_traceback(None)
        if isinstance(error, StoreError):
            self._log.warning("store_error", request_id=exchange.request_id, cause=str(error))
            return unavailable()
        item, principal = exchange.item, exchange.principal
        fields = {"request_id": exchange.request_id, "item": item and item.key, "caller": principal and principal.id}
        if isinstance(error, PluginFailure) and item and (supervisor := self._fleet.supervisors.get(item.plugin)):
            exchange.failure = error.with_traceback(None)
            return masked(supervisor.record_incident(error, **fields))
        trace = "".join(traceback.format_exception(error))
        return masked(self._log.incident(plugin=item and item.plugin, **fields, exception=repr(error), traceback=trace))

    def record(self, exchange: Exchange) -> None:
        item, principal, refusal = exchange.item, exchange.principal, exchange.refusal
        seconds = time.perf_counter() - exchange.started
        outcome = refusal.fault.label if refusal else "tool_error" if exchange.is_tool_error else "ok"
        if item:
            self.metrics.count_call(item, outcome, seconds)
        if refusal and refusal.fault not in (Fault.FAILED, Fault.CANCELLED, Fault.DECLINED):
            self.metrics.refusals[outcome] += 1
        self._log.info(
            "call" if item else "request",
            request_id=exchange.request_id,
            caller=principal and principal.id,
            address=exchange.address,
            method=shorten(exchange.message.method or ""),
            plugin=item and item.plugin,
            item=item and item.key,
            outcome=outcome,
            duration_ms=int(seconds * 1e6) / 1000,
        )
