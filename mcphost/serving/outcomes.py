"""How a request ends: what the client is told of a failure, and the log line, count and audit record that it gets."""

import time
import traceback
from functools import partial

import structlog

from mcphost.access.limits import RateLimited
from mcphost.audit import AuditTrail
from mcphost.hosting.errors import PluginFailure, TimedOut, ToolRefused
from mcphost.hosting.fleet import Fleet
from mcphost.hosting.hints import failure_hint
from mcphost.logs import Log, RequestLine
from mcphost.protocol.errors import Fault, Refusal, masked, unavailable
from mcphost.serving.call_audit import CallAudit
from mcphost.serving.exchange import RequestRecord
from mcphost.serving.metrics import Metrics
from mcphost.store import StoreError


class Outcomes:
    def __init__(self, fleet: Fleet, log: Log, audit: AuditTrail) -> None:
        self.audit = audit
        self.call_audit = CallAudit(audit, fleet, log)
        self.metrics = Metrics(fleet)
        self._fleet = fleet
        self.log = log

    def succeed(self, request: RequestRecord) -> None:
        self._record(request, "tool_error" if request.is_tool_error else "ok")

    def refuse(self, request: RequestRecord, error: Exception) -> Refusal:
        """Record the failure, and return what the client may be told of it."""
        refusal = self.refusal_for(request, error)
        self.record_refusal(request, refusal)
        return refusal

    def record_refusal(self, request: RequestRecord, refusal: Refusal) -> None:
        request.refusal = refusal
        if (fault := refusal.fault) not in (Fault.FAILED, Fault.CANCELLED, Fault.DECLINED):
            self.metrics.refusals[fault.label] += 1
        self._record(request, fault.label)

    def refusal_for(self, request: RequestRecord, error: Exception) -> Refusal:
        """Only a Refusal's text is for clients. Anything else is logged whole and masked."""
        if isinstance(error, RateLimited):
            request.principal = error.principal
        if isinstance(error, Refusal):
            error.__context__ = None  # its frames would keep the request's data alive
            if request.item:
                hide = partial(self.log.secrets.hide_from_caller, request.item.plugin)
                error.message, error.data = hide(error.message), hide(error.data)
            return error.with_traceback(None)
        principal, item = request.principal, request.item
        log = self.log.bind(request_id=request.request_id, caller=principal and principal.id, item=item and item.key)
        if isinstance(error, StoreError):
            log.warning("store_error", cause=str(error))
            return unavailable()
        plugin, context = item and item.plugin, structlog.get_context(log)
        if isinstance(error, PluginFailure) and plugin and (supervisor := self._fleet.supervisors.get(plugin)):
            error.reword(partial(self.log.secrets.hide_from_operator, author=plugin))
            request.failure = error.with_traceback(None)
            if isinstance(error, ToolRefused):
                hint = failure_hint(supervisor.spec.config, error.cause)
                log.info("tool_refused", plugin=plugin, message=error.cause, **hint)
                text = f"The tool refused the call; its reason is in the host's log (request {request.request_id})"
                return Refusal(Fault.DECLINED, text)
            incident = supervisor.record_incident(error, **context)
            return masked(incident, "The call timed out") if isinstance(error, TimedOut) else masked(incident)
        trace = "".join(traceback.format_exception(error))
        return masked(self.log.incident(plugin=plugin, **context, exception=repr(error), traceback=trace))

    def _record(self, request: RequestRecord, outcome: str) -> None:
        item, principal, seconds = request.item, request.principal, time.perf_counter() - request.started
        caller = principal.id if principal else None
        line = RequestLine(request.request_id, caller, request.address, outcome, int(seconds * 1e6) / 1000)
        if request.trace:
            line.trace_id = request.trace.end(request, outcome)
        if item:
            self.metrics.count_call(item, outcome, seconds, principal)
            line.event, line.method, line.plugin, line.item = "call", request.method, item.plugin, item.key
        else:
            line.method = self.log.secrets.quote_name(request.method or "")
        self.log.request_line(line)
        self.call_audit.record(request, line)
