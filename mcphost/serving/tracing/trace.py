"""All that the path of a call knows of tracing."""

from typing import Any, Protocol

from mcphost.serving.item_call import ItemCall


class Trace(Protocol):
    """The span of one request or task. Each `request` is its RequestRecord."""

    def pass_to(self, request: Any, call: ItemCall) -> None:
        """Continue the trace in the plugin. This comes after `call.observer` is set."""

    def for_task(self, task_id: str) -> "Trace":
        """A child span for a call that goes on after its request. Pass it to the call, and end it with the task."""

    def end(self, request: Any, outcome: str) -> str | None:
        """Returns the trace's id, unless the request gets no span."""
