"""All that the runner knows of a plugin. Each kind of plugin implements it, in `sdk/adapters`."""

from typing import Any, Protocol

from msgspec import Raw, Struct, field

from mcphost.protocol.call_stages import StageWriter
from mcphost.protocol.channel import CallMeta, CallOrigin
from mcphost.protocol.params import CompletedArgument, CompletionContext


class HostParams(Struct, rename="camel"):
    """The parameters of every request from the host. A template's variables come as `arguments`."""

    meta: CallMeta | None = field(default=None, name="_meta")
    arguments: Raw = Raw(b"{}")
    uri: str = ""
    input_responses: dict[str, dict[str, Any]] | None = None
    request_state: str | None = None
    ref: dict[str, str] | None = None
    argument: CompletedArgument | None = None
    context: CompletionContext | None = None
    request_id: int | None = None
    settings: dict[str, Any] | None = None


class HostRequest(Struct):
    method: str
    params: HostParams
    id: int = 0


class AcceptedCall(Protocol):
    async def run(self, stages: StageWriter) -> Any:
        """Do the work and return the MCP result. Only the exceptions in `sdk.errors` are not masked from the caller.

        The call is marked as running. One that must wait for a thread says so in `stages`, and starts there again.
        """

    def cancel(self) -> None:
        """Ask the work to end. This may come before `run`, which must not return while the work goes on."""


class Adapter(Protocol):
    """The host uses the methods in this order. After `stop`, `start` may come again."""

    def describe(self) -> dict[str, Any]:
        """Return the manifest. The host asks again after each notification that a list has changed."""

    def files_read(self) -> list[str]:
        """Those that its manifest was made from, other than modules."""
        return []

    def configure(self, settings: dict[str, Any]) -> None: ...

    async def start(self) -> None: ...

    def call(self, request: HostRequest, meta: CallMeta, call: CallOrigin) -> AcceptedCall:
        """Accept a tool call, read, prompt or completion for `call.item`. It neither raises nor starts the work."""

    async def stop(self) -> None: ...
