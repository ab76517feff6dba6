"""Carrying one session's messages over streams in memory, which every library's `Server.run` takes."""

import contextlib
import math
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, Self

import anyio
from mcp import types
from mcp.shared.message import SessionMessage

from mcphost.sdk.runtime.bridge import JsonObject

# It is awaited in the task of the handler that sends the message.
OnMessage = Callable[[JsonObject], Awaitable[None]]


class Carrier(Protocol):
    async def run(self, options: Any) -> None:
        """Serve until `end`. `options` say how to answer the handshake."""

    def deliver(self, message: JsonObject) -> None: ...

    def end(self) -> None: ...


class StreamCarrier(Carrier):
    """It is itself the stream that the server writes to."""

    def __init__(self, server: Any, on_message: OnMessage, envelope: Callable[[Any], Any]) -> None:
        self._server = server
        self._on_message = on_message
        self._envelope = envelope
        self._input, self._incoming = anyio.create_memory_object_stream[SessionMessage](math.inf)

    async def run(self, options: Any) -> None:
        await self._server.run(self._incoming, self, options)

    def deliver(self, message: JsonObject) -> None:
        if "method" in message:
            shape: Any = types.JSONRPCRequest if "id" in message else types.JSONRPCNotification
        else:
            shape = types.JSONRPCError if "error" in message else types.JSONRPCResponse
        with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # Its end fails its calls.
            self._input.send_nowait(SessionMessage(self._envelope(shape.model_validate(message))))

    def end(self) -> None:
        self._input.close()

    async def send(self, item: SessionMessage) -> None:
        await self._on_message(item.message.model_dump(by_alias=True, mode="json", exclude_none=True))

    async def aclose(self) -> None:
        """The channel outlives the session."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        return None
