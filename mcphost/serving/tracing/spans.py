"""The span of each request, by OpenTelemetry's conventions for MCP. It needs only OpenTelemetry's API."""

import re
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace import Link, Span, SpanContext, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from mcphost.hosting.links.link import Observer
from mcphost.protocol.errors import Fault, shorten
from mcphost.protocol.item_kinds import ItemKind
from mcphost.protocol.plugin_spans import SPAN_ENDED
from mcphost.protocol.revisions import REVISIONS
from mcphost.serving.dispatcher import Dispatcher, StatusAndReply
from mcphost.serving.exchange import Exchange, RequestRecord
from mcphost.serving.item_call import ItemCall
from mcphost.version import VERSION

MAX_PLUGIN_SPANS = 1000  # of one call

# What a caller may send: W3C's sizes, and only characters that a header can hold.
_CONTEXT_FORMS = {
    "traceparent": re.compile(r"[ -~]{55,512}"),
    "tracestate": re.compile(r"[ -~]{1,512}"),
    "baggage": re.compile(r"[ -~]{1,8192}"),
}
_W3C = TraceContextTextMapPropagator()

ExportPluginSpan = Callable[[str, SpanContext, Any], None]  # given the plugin, its call's span, and what it sent


class RequestTracer:
    def __init__(self, provider: trace.TracerProvider | None = None, export: ExportPluginSpan | None = None) -> None:
        """With no `provider`, it uses the application's."""
        self._tracer = trace.get_tracer("mcphost", VERSION, provider)
        self._export = export

    def watch(self, dispatcher: Dispatcher) -> None:
        """Stand in for its `serve`, so that a host without traces does not even ask whether it has them."""
        serve = dispatcher.serve

        def serve_traced(exchange: Exchange) -> Awaitable[StatusAndReply]:
            if exchange.message.method is not None and exchange.message.id is not None:
                exchange.trace = RequestSpan(self._tracer, self._export, exchange)
            return serve(exchange)

        dispatcher.serve = serve_traced  # type: ignore[assignment,method-assign]


class CallSpan:
    """It is started as late as possible, so that its sampler knows the item and a stranger's request costs little."""

    def __init__(
        self, tracer: trace.Tracer, export: ExportPluginSpan | None, parent: Mapping[str, str], started: int
    ) -> None:
        self._tracer = tracer
        self._export = export
        self._parent = parent  # a trace context, in W3C's words
        self._started = started
        self._span: Span | None = None
        self._plugin_spans = 0

    def _start(self, request: RequestRecord) -> Span:
        raise NotImplementedError

    def _error_code(self, request: RequestRecord) -> int | None:
        """That of the JSON-RPC error that the caller gets, if it gets one."""
        return None

    def _span_of(self, request: RequestRecord) -> Span:
        if self._span is None:
            self._span = self._start(request)
        return self._span

    def _context_for_children(self) -> dict[str, str]:
        context = {"baggage": self._parent["baggage"]} if "baggage" in self._parent else {}
        if self._span is None:
            return dict(self._parent)
        _W3C.inject(context, trace.set_span_in_context(self._span, Context()))
        return context

    def pass_to(self, request: RequestRecord, call: ItemCall) -> None:
        span, origin = self._span_of(request), call.origin
        origin.trace = self._context_for_children()
        if origin.server_meta is not None:
            others = {name: value for name, value in origin.server_meta.items() if name not in _CONTEXT_FORMS}
            origin.server_meta = others | origin.trace
        elif self._export and span.is_recording():
            call.observer = self._observer(call, span.get_span_context(), self._export)

    def _observer(self, call: ItemCall, within: SpanContext, export: ExportPluginSpan) -> Observer:
        plugin, inner = call.item.plugin, call.observer

        def observe(method: str, params: dict[str, Any]) -> None:
            if method == SPAN_ENDED:
                self._plugin_spans += 1
                if self._plugin_spans <= MAX_PLUGIN_SPANS:
                    export(plugin, within, params.get("span"))
            elif inner:
                inner(method, params)

        return observe

    def for_task(self, task_id: str) -> "TaskSpan":
        return TaskSpan(self._tracer, self._export, self._context_for_children(), task_id)

    def end(self, request: RequestRecord, outcome: str) -> str | None:
        """The outcome's name stands in for the error's text, which may quote arguments."""
        refusal = request.refusal
        if request.principal is None or (refusal and refusal.fault is Fault.RATE_LIMITED):
            return None  # Otherwise a flood would push the spans of real calls out of the queue.
        span = self._span_of(request)
        span.set_attribute("mcphost.outcome", outcome)
        if refusal or request.is_tool_error:
            code = self._error_code(request)
            span.set_attribute("error.type", "tool_error" if code is None else str(code))
            span.set_status(StatusCode.ERROR, outcome)
            if code is not None:
                span.set_attribute("rpc.response.status_code", str(code))
        if refusal and refusal.fault is Fault.FAILED and isinstance(refusal.data, dict):
            span.set_attribute("mcphost.incident", str(refusal.data.get("incident")))
        span.end()
        return self.id_for(request)

    def id_for(self, request: RequestRecord) -> str | None:
        context = self._span_of(request).get_span_context()
        return trace.format_trace_id(context.trace_id) if context.is_valid else None


class RequestSpan(CallSpan):
    def __init__(self, tracer: trace.Tracer, export: ExportPluginSpan | None, exchange: Exchange) -> None:
        super().__init__(tracer, export, _context_in(exchange.message.params.get("_meta")), time.time_ns())
        self._dialect = exchange.dialect

    def _start(self, request: RequestRecord) -> Span:
        """`_meta` names the parent. The HTTP header is then only a link, since it describes the transport."""
        assert isinstance(request, Exchange)
        in_meta, in_header = _span_in(self._parent), _span_in(_context_in(request.headers))
        parent = in_meta if in_meta.is_valid else in_header
        links = [Link(in_header)] if in_header.is_valid and in_header != parent else []
        # A method that no client has is the caller's own text, and would give each request a name of its own.
        is_known = request.item or not request.refusal or request.method in _METHODS
        method = str(request.method) if is_known else "_OTHER"
        attributes = {"mcp.method.name": method, **_of_call(request), **_of_transport(request)}
        target = attributes.get("gen_ai.tool.name") or attributes.get("gen_ai.prompt.name")
        name = f"{method} {target}" if target else method
        context = trace.set_span_in_context(trace.NonRecordingSpan(parent), Context())
        return self._tracer.start_span(name, context, SpanKind.SERVER, attributes, links, self._started)

    def _error_code(self, request: RequestRecord) -> int | None:
        reply = request.refusal.render(self._dialect, request.method)[1] if request.refusal else {}
        return int(reply["error"]["code"]) if "error" in reply else None


class TaskSpan(CallSpan):
    """No request is being served, so it has the form of the conventions' span for running a tool."""

    def __init__(
        self, tracer: trace.Tracer, export: ExportPluginSpan | None, parent: Mapping[str, str], task_id: str
    ) -> None:
        super().__init__(tracer, export, parent, time.time_ns())
        self._task_id = task_id

    def _start(self, request: RequestRecord) -> Span:
        attributes = {**_of_call(request), "mcphost.task": self._task_id}
        name, parent = f"execute_tool {request.item and request.item.key}", _W3C.extract(self._parent, Context())
        return self._tracer.start_span(name, parent, SpanKind.INTERNAL, attributes, start_time=self._started)

    def _error_code(self, request: RequestRecord) -> int | None:
        return request.refusal.fault.code if request.refusal else None


_METHODS = {
    *("initialize", "ping", "server/discover", "logging/setLevel", "completion/complete", "subscriptions/listen"),
    *("tools/list", "tools/call", "prompts/list", "prompts/get", "tasks/get", "tasks/update", "tasks/cancel"),
    *("resources/list", "resources/templates/list", "resources/read", "resources/subscribe", "resources/unsubscribe"),
}


def _context_in(members: Any) -> dict[str, str]:
    """What is malformed is dropped, and refuses nothing."""
    if not isinstance(members, Mapping):
        return {}
    forms = _CONTEXT_FORMS.items()
    return {name: text for name, form in forms if isinstance(text := members.get(name), str) and form.fullmatch(text)}


def _span_in(context: Mapping[str, str]) -> SpanContext:
    return trace.get_current_span(_W3C.extract(context, Context())).get_span_context()


def _of_call(request: RequestRecord) -> dict[str, str]:
    attributes = {"mcphost.request_id": request.request_id}
    if request.principal:
        attributes["enduser.id"] = request.principal.id
    if request.method == "tools/call":
        attributes["gen_ai.operation.name"] = "execute_tool"
    if item := request.item:
        attributes["mcphost.plugin"] = item.plugin
        if item.kind.group == "resources":
            attributes["mcp.resource.uri"] = item.key  # A template stays one, since its variables are arguments.
        elif request.method != "resources/read":  # which may be of a resource that a tool or a prompt has linked to
            attributes["gen_ai.tool.name" if item.kind is ItemKind.TOOL else "gen_ai.prompt.name"] = item.key
    return attributes


def _of_transport(exchange: Exchange) -> dict[str, str]:
    # A lone surrogate would cost the whole batch of spans.
    attributes = {"jsonrpc.request.id": shorten(str(exchange.message.id)).encode(errors="replace").decode()}
    if exchange.revision in REVISIONS:
        attributes["mcp.protocol.version"] = exchange.revision
    if exchange.headers is None:
        return attributes | {"network.transport": "pipe"}
    if exchange.session:
        attributes["mcp.session.id"] = exchange.session.id
    return attributes | {
        "network.transport": "tcp",
        "network.protocol.name": "http",
        "client.address": exchange.address,
    }
