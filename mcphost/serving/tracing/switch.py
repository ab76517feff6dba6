"""Whether traces are on. That is decided without importing OpenTelemetry."""

import contextlib
import os
import sys
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING

from mcphost.logs import Log

if TYPE_CHECKING:
    from mcphost.serving.tracing.spans import RequestTracer

_INSTALL = "install mcphost with its `otel` extra, as in: pip install '.[otel]'"


@contextlib.asynccontextmanager
async def open_tracer(log: Log) -> AsyncIterator["RequestTracer | None"]:
    """A problem is only a warning, since the variables are often set for every program on a machine."""
    if _setting("OTEL_SDK_DISABLED") == "true":
        yield None
    elif _has_application_provider():
        from mcphost.serving.tracing.spans import RequestTracer

        yield RequestTracer()
    elif (exporter := _setting("OTEL_TRACES_EXPORTER")) == "none" or not (exporter or _otlp_setting("ENDPOINT")):
        yield None
    else:
        try:
            _check_supported(exporter or "otlp", _otlp_setting("PROTOCOL") or "http/protobuf")
            from mcphost.serving.tracing.export import SpanExport

            export = SpanExport(log)
        except ImportError as error:
            cause = f"OTEL_* variables ask for traces, but {error.name} is missing; {_INSTALL}"
        except ValueError as error:
            cause = f"an OTEL_* variable cannot be used: {error}"
        else:
            async with contextlib.aclosing(export):
                yield export.tracer
            return
        log.warning("tracing_off", message=cause)
        yield None


def _setting(name: str) -> str:
    return os.environ.get(name, "").strip().lower()


def _otlp_setting(name: str) -> str:
    return _setting(f"OTEL_EXPORTER_OTLP_TRACES_{name}") or _setting(f"OTEL_EXPORTER_OTLP_{name}")


def _has_application_provider() -> bool:
    api = sys.modules.get("opentelemetry.trace")
    return api is not None and not isinstance(api.get_tracer_provider(), api.ProxyTracerProvider)


def _check_supported(exporters: str, protocol: str) -> None:
    if "otlp" not in map(str.strip, exporters.split(",")):
        raise ValueError(f"OTEL_TRACES_EXPORTER is {exporters}, and mcphost has only otlp")
    if protocol != "http/protobuf":
        raise ValueError(f"the protocol is {protocol}, and mcphost speaks only http/protobuf, usually to port 4318")
