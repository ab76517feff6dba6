"""One session with a server object."""

import asyncio
from collections.abc import Callable

from mcphost.protocol.principal import Principal
from mcphost.sdk.adapters.objects.libraries import ServerLibrary
from mcphost.sdk.runtime.bridge import JsonObject

_HELLO_ID = "hello"


class ObjectSession:
    def __init__(
        self,
        number: int,
        library: ServerLibrary,
        on_message: Callable[["ObjectSession", JsonObject], None],
        may_write: asyncio.Event,
        is_stateless: bool,
    ) -> None:
        self.number = number
        self.refusal: str | None = None  # why the server turned the handshake down
        self._library = library
        self._on_message = on_message
        self._may_write = may_write
        self._carrier = library.carrier(self._server_sent, is_stateless)
        self._held: list[JsonObject] | None = None  # what waits for the handshake

    async def run(self, caller: Principal | None) -> None:
        """Every handler's context is a copy of this task's, and so names its caller."""
        if caller is None:
            self._library.lift_access_rules()
        else:
            self._library.sign_in(caller)
        await self._carrier.run(self._library.handshake_options())

    def greet(self, hello: JsonObject) -> None:
        self.deliver({"jsonrpc": "2.0", "id": _HELLO_ID, "method": "initialize", "params": hello})
        self._held = []

    def deliver(self, message: JsonObject) -> None:
        if self._held is None:
            self._carrier.deliver(message)
        else:
            self._held.append(message)

    def end(self) -> None:
        self._carrier.end()

    async def _server_sent(self, message: JsonObject) -> None:
        await self._may_write.wait()
        if self._held is None or message.get("id") != _HELLO_ID:
            self._on_message(self, message)
        elif "error" in message:
            self.refusal = message["error"]["message"]
            self.end()
        else:
            held, self._held = self._held, None
            for each in ({"jsonrpc": "2.0", "method": "notifications/initialized"}, *held):
                self.deliver(each)
