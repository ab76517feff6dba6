"""Continuing the host's trace in a handler. It is imported only by a plugin that uses OpenTelemetry itself."""

import contextvars
import copy
import importlib.util
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from opentelemetry import context, trace
from opentelemetry.baggage.propagation import W3CBaggagePropagator
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from mcphost.protocol.call_stages import StageWriter
from mcphost.protocol.channel import REQUEST_KEY
from mcphost.protocol.plugin_spans import SPAN_ENDED, PluginSpan
from mcphost.sdk.context import Notify
from mcphost.sdk.handlers.invocation import Invocation
from mcphost.sdk.handlers.signatures import Signature

_send_to_host: contextvars.ContextVar[Callable[[PluginSpan], None]] = contextvars.ContextVar("send_to_host")


class TracedInvocation(Invocation):
    def continue_trace(self, parent: dict[str, str], notify: Notify) -> "TracedInvocation":
        self._parent, self._notify = parent, notify
        return self

    async def run(self, stages: StageWriter) -> Any:
        """Each call has a task of its own, so what is set here needs no undoing."""
        _provide_tracer()
        context.attach(
            W3CBaggagePropagator().extract(self._parent, TraceContextTextMapPropagator().extract(self._parent))
        )
        meta = {REQUEST_KEY: self._request.id}
        _send_to_host.set(lambda span: self._notify(SPAN_ENDED, {"span": span, "_meta": meta}))
        return await super().run(stages)

    async def _handle(self, signature: Signature, arguments: dict[str, Any]) -> Any:
        if not signature.is_async:  # The pool's threads do not take over a call's context.
            signature = copy.copy(signature)
            signature.function = partial(contextvars.copy_context().run, signature.function)
        return await super()._handle(signature, arguments)


@cache
def _provide_tracer() -> None:
    """A plugin that has set a provider keeps it. One without OpenTelemetry's SDK can only pass the context on."""
    is_unset = isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)
    if is_unset and importlib.util.find_spec("opentelemetry.sdk"):
        from mcphost.sdk.handlers.span_provider import provider_for

        trace.set_tracer_provider(provider_for(_send_to_host))
