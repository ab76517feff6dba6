"""A span that a handler has made, on its way to the host. Only the host talks to the collector."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

SPAN_ENDED = "mcphost/span"

_Nanoseconds = Annotated[int, Meta(ge=0, le=2**63 - 1)]
_SpanId = Annotated[str, Meta(pattern=r"\A[0-9a-f]{16}\Z")]
_Scalar = str | bool | Annotated[int, Meta(ge=-(2**63), le=2**63 - 1)] | float
SpanAttributes = dict[str, _Scalar | list[_Scalar | None]]


class SpanEvent(Struct):
    name: str
    time: _Nanoseconds
    attributes: SpanAttributes


class PluginSpan(Struct):
    """It names no trace: it belongs to that of the call that it came with."""

    name: str
    id: _SpanId
    parent_id: _SpanId
    kind: Literal["INTERNAL", "SERVER", "CLIENT", "PRODUCER", "CONSUMER"]
    scope: str
    start: _Nanoseconds
    end: _Nanoseconds
    status: Literal["UNSET", "OK", "ERROR"]
    description: str | None
    attributes: SpanAttributes
    events: list[SpanEvent]
