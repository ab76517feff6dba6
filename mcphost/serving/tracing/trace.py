"""All that the path of a call knows of tracing."""

from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from mcphost.serving.exchange import RequestRecord
    from mcphost.serving.item_call import ItemCall


class Trace(Protocol):
    """The span of one request or task."""

    def pass_to(self, request: "RequestRecord", call: "ItemCall") -> None:
        """Continue the trace in the plugin. This comes after `call.observer` is set."""

    def for_task(self, task_id: str) -> "Trace":
        """A child span for a call that goes on after its request. Pass it to the call, and end it with the task."""

    def id_for(self, request: "RequestRecord") -> str | None:
        """The trace's id, for a request that has found its item."""

    def end(self, request: "RequestRecord", outcome: str) -> str | None:
        """Returns the trace's id, unless the request gets no span."""
