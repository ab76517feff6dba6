"""An OTLP receiver on loopback, which decodes what it is sent."""

import threading
from types import SimpleNamespace

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.support.rest_api import RecordingApi
from tests.support.server import WAIT_SECONDS


class Collector(RecordingApi):
    def __init__(self):
        super().__init__()
        self.spans = []
        self.variables = {"OTEL_EXPORTER_OTLP_ENDPOINT": self.url, "OTEL_BSP_SCHEDULE_DELAY": "20"}
        self._arrived = threading.Condition()
        self.replies["/v1/traces"] = self._take

    def _take(self, handler):
        with self._arrived:
            for source in ExportTraceServiceRequest.FromString(self.received[-1].body).resource_spans:
                resource = _attributes(source.resource)
                self.spans += [_plain(span, resource) for scope in source.scope_spans for span in scope.spans]
            self._arrived.notify_all()
        handler.send_response(200)
        handler.send_header("Content-Length", "0")
        handler.end_headers()

    def wait_for(self, **fields):
        """The first span with these fields."""

        def search():
            return next((span for span in self.spans if vars(span).items() >= fields.items()), None)

        with self._arrived:
            span = self._arrived.wait_for(search, WAIT_SECONDS)
        assert span, f"no span with {fields} among {self.spans[-5:]}"
        return span


def _attributes(holder):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in holder.attributes}


def _plain(span, resource):
    attributes = _attributes(span)
    return SimpleNamespace(
        name=span.name,
        trace=span.trace_id.hex(),
        id=span.span_id.hex(),
        parent=span.parent_span_id.hex(),
        kind=Span.SpanKind.Name(span.kind).removeprefix("SPAN_KIND_"),
        is_error=span.status.code == Status.STATUS_CODE_ERROR,
        links=[link.trace_id.hex() for link in span.links],
        events=[_attributes(event) for event in span.events],
        request=attributes.get("mcphost.request_id"),
        attributes=attributes,
        resource=resource,
        whole=span.SerializeToString(),
    )
