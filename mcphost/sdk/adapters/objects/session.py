"""One session with a server object, over streams in memory."""

import asyncio
import contextlib
import math
from collections.abc import Callable
from typing import Any, Self

import anyio
from mcp.server.auth.middleware.auth_context import auth_context_var
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken

from mcphost.protocol.principal import Principal
from mcphost.sdk.adapters.objects.libraries import ServerLibrary
from mcphost.sdk.runtime.bridge import JsonObject

_HELLO_ID = "hello"


class ObjectSession:
    """It is also the stream that the server writes to, so a message is heard in the task of the call that sent it."""

    def __init__(
        self,
        number: int,
        library: ServerLibrary,
        on_message: Callable[["ObjectSession", JsonObject], None],
        may_write: asyncio.Event,
    ) -> None:
        self.number = number
        self.refusal: str | None = None  # why the server turned the handshake down
        self._library = library
        self._on_message = on_message
        self._may_write = may_write
        self._input, self._incoming = anyio.create_memory_object_stream[Any](math.inf)
        self._held: list[JsonObject] | None = None  # what waits for the handshake

    async def run(self, caller: Principal | None) -> None:
        """Every handler's task descends from this one, and so finds its caller where the libraries look for one."""
        if caller is None:
            self._library.lift_access_rules()
        else:
            claims = {"sub": caller.id, "name": caller.name}
            token = AccessToken(token="", client_id=caller.id, scopes=list(caller.scopes), claims=claims)
            auth_context_var.set(AuthenticatedUser(token))
        await self._library.run(self._incoming, self)

    def greet(self, hello: JsonObject) -> None:
        self.deliver({"jsonrpc": "2.0", "id": _HELLO_ID, "method": "initialize", "params": hello})
        self._held = []

    def deliver(self, message: JsonObject) -> None:
        if self._held is not None:
            self._held.append(message)
            return
        with contextlib.suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):  # Its end fails its calls.
            self._input.send_nowait(self._library.wrap(message))

    def end(self) -> None:
        self._input.close()

    async def send(self, item: Any) -> None:
        await self._may_write.wait()
        message = item.message.model_dump(by_alias=True, mode="json", exclude_none=True)
        if self._held is None or message.get("id") != _HELLO_ID:
            self._on_message(self, message)
        elif "error" in message:
            self.refusal = message["error"]["message"]
            self.end()
        else:
            held, self._held = self._held, None
            for each in ({"jsonrpc": "2.0", "method": "notifications/initialized"}, *held):
                self.deliver(each)

    async def aclose(self) -> None:
        """The channel outlives the session."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        return None
