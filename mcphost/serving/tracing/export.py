"""Sending spans to a collector: the host's own, and those that handlers make."""

import asyncio
import os
import threading
from functools import partial
from typing import Any
from urllib.parse import unquote

import msgspec
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import Event, ReadableSpan, TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode

from mcphost.hosting.process.plugin_secrets import secrets_in
from mcphost.logs import Log
from mcphost.protocol.plugin_spans import PluginSpan
from mcphost.serving.tracing.spans import RequestTracer
from mcphost.version import VERSION

MAX_PLUGIN_SPAN_BYTES = 32 * 2**10
LAST_EXPORT_SECONDS = 2


class SpanExport:
    """Its provider is not made the global one, so that it is no business of an embedding application."""

    def __init__(self, log: Log) -> None:
        """Raises ValueError for a variable that cannot be used."""
        self._log = log
        for name in ("OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"):
            pairs = os.environ.get(name, "").split(",")
            for secret in secrets_in([*pairs, *map(unquote, pairs)]):
                log.hide(secret)
        resource = Resource.create()
        if str(resource.attributes["service.name"]).startswith("unknown_service"):
            resource = resource.merge(Resource({"service.name": "mcphost", "service.version": VERSION}))
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        # In one queue, a talkative plugin's spans would push out those of everybody's calls.
        self._plugin_spans = BatchSpanProcessor(OTLPSpanExporter())
        self.tracer = RequestTracer(self._provider, self._export_plugin_span)

    def _export_plugin_span(self, plugin: str, within: SpanContext, given: Any) -> None:
        """A plugin is not trusted: a span that is malformed or too large is dropped."""
        try:
            span = msgspec.convert(given, PluginSpan)
        except msgspec.ValidationError:
            return
        if len(msgspec.json.encode(span)) > MAX_PLUGIN_SPAN_BYTES:
            return
        hide = partial(self._log.secrets.hide_from_operator, author=plugin)
        context = partial(SpanContext, within.trace_id, is_remote=False, trace_flags=within.trace_flags)
        readable = ReadableSpan(
            hide(span.name),
            context(int(span.id, 16)),
            context(int(span.parent_id, 16)),
            self._provider.resource,
            {**hide(span.attributes), "mcphost.plugin": plugin},
            [Event(hide(each.name), hide(each.attributes), each.time) for each in span.events],
            kind=SpanKind[span.kind],
            status=Status(StatusCode[span.status], hide(span.description) if span.status == "ERROR" else None),
            start_time=span.start,
            end_time=span.end,
            instrumentation_scope=InstrumentationScope(hide(span.scope)),
        )
        self._plugin_spans.on_end(readable)

    async def aclose(self) -> None:
        """The library would wait 30 s for a dead collector, so it does that in a thread that the exit abandons."""
        closing = threading.Thread(target=self._send_last_spans, name="last-spans", daemon=True)
        closing.start()
        await asyncio.to_thread(closing.join, LAST_EXPORT_SECONDS)

    def _send_last_spans(self) -> None:
        self._provider.shutdown()
        self._plugin_spans.shutdown()  # type: ignore[no-untyped-call]
