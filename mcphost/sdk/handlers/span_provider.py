"""A tracer provider that hands a call's spans to the host, so that the plugin needs no network and no credential."""

from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, cast

from opentelemetry.sdk.trace import ReadableSpan, SpanLimits, SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.sampling import ALWAYS_OFF, ParentBased
from opentelemetry.trace import format_span_id

from mcphost.protocol.plugin_spans import PluginSpan, SpanEvent

MAX_ATTRIBUTE_LENGTH = 4096

SendOfCall = ContextVar[Callable[[PluginSpan], None]]


def provider_for(send: SendOfCall) -> TracerProvider:
    """It records only within a call that the host records."""
    limits = SpanLimits(max_attribute_length=MAX_ATTRIBUTE_LENGTH)
    provider = TracerProvider(ParentBased(ALWAYS_OFF), span_limits=limits, shutdown_on_exit=False)
    provider.add_span_processor(_HostProcessor(send))
    return provider


class _HostProcessor(SpanProcessor):
    def __init__(self, send: SendOfCall) -> None:
        self._send = send

    def on_end(self, span: ReadableSpan) -> None:
        if not ((send := self._send.get(None)) and span.context and span.parent):
            return
        ended = PluginSpan(
            span.name,
            format_span_id(span.context.span_id),
            format_span_id(span.parent.span_id),
            cast(Any, span.kind.name),
            span.instrumentation_scope.name if span.instrumentation_scope else "",
            span.start_time or 0,
            span.end_time or 0,
            cast(Any, span.status.status_code.name),
            span.status.description and span.status.description[:MAX_ATTRIBUTE_LENGTH],
            _as_dict(span.attributes),
            [SpanEvent(each.name, each.timestamp, _as_dict(each.attributes)) for each in span.events],
        )
        with suppress(TypeError, ValueError):  # A span that JSON cannot hold must not fail its handler.
            send(ended)


def _as_dict(attributes: Any) -> dict[str, Any]:
    return dict(attributes or {})
