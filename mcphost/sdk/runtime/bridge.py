"""A plugin process's end of the channel, when it only passes messages between the host and an existing server.

The host speaks MCP to that server, in either era. What is under `mcphost/` stops here in both directions, so the server
never sees what the host tells the bridge, and cannot pass for the bridge.
"""

import asyncio
import socket
from typing import Any

import msgspec
import uvloop

from mcphost.protocol.channel import FAULT_KEY, REQUEST_KEY, LineChannel
from mcphost.protocol.errors import Fault
from mcphost.protocol.revisions import PRIVATE_PREFIX
from mcphost.sdk.errors import printable

JsonObject = dict[str, Any]

_decode = msgspec.json.Decoder(JsonObject).decode


class Bridge(LineChannel):
    """It is made before the event loop runs."""

    def host_sent(self, message: JsonObject, private: JsonObject) -> None:
        """Pass `message` to the server. `private` is what its `_meta` held under `mcphost/`."""
        raise NotImplementedError

    async def close(self) -> None:
        """The host has no more to say. The process exits when this returns, and is killed if that takes long."""

    def serve(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 2**20)  # A large result then goes in one write.
        self._input_ended = asyncio.Event()
        self.host_keeps_up = asyncio.Event()  # Wait for it before taking more from the server.
        self.host_keeps_up.set()
        loop = uvloop.new_event_loop()
        loop.run_until_complete(loop.connect_accepted_socket(lambda: self, connection))
        loop.run_until_complete(self._input_ended.wait())
        loop.run_until_complete(self.close())

    def eof_received(self) -> bool:
        self._input_ended.set()
        return True  # The host takes a closed channel to mean that the clean-up is over.

    def connection_lost(self, exc: Exception | None) -> None:
        self._input_ended.set()
        self.host_keeps_up.set()

    def pause_writing(self) -> None:
        self.host_keeps_up.clear()

    def resume_writing(self) -> None:
        self.host_keeps_up.set()

    def line_received(self, line: bytes) -> None:
        message = _decode(line)
        self.host_sent(message, _take_private(message.get("params"), "_meta"))

    def pass_to_host(self, message: JsonObject, call_id: int | None = None) -> None:
        """Send what the server sent. `call_id` is the host's request that a log message or a question belongs to."""
        if str(message.get("method")).startswith(PRIVATE_PREFIX):
            return
        _take_private(params := message.get("params"), "_meta")
        _take_private(message.get("result"), "_meta")
        _take_private(message.get("error"), "data")
        if call_id is not None and "method" in message:
            params = message["params"] = params if isinstance(params, dict) else {}
            meta = params.get("_meta")
            params["_meta"] = (meta if isinstance(meta, dict) else {}) | {REQUEST_KEY: call_id}
        self.send(message)

    def answer(self, request_id: int | str, result: JsonObject) -> None:
        self.send({"jsonrpc": "2.0", "id": request_id, "result": result})

    def fail(self, request_id: int | str, fault: Fault, message: str, traceback: str = "", **details: Any) -> None:
        """Answer with an error of the bridge's own. The caller never reads the text of a FAILED one."""
        data = {FAULT_KEY: fault.label, "traceback": printable(traceback[-60_000:]), **details}
        error = {"code": -32603, "message": printable(message), "data": data}
        self.send({"jsonrpc": "2.0", "id": request_id, "error": error})


def _take_private(holder: Any, name: str) -> JsonObject:
    """Remove the keys under `mcphost/` from `holder[name]`, and return them."""
    if not (isinstance(holder, dict) and isinstance(member := holder.get(name), dict)):
        return {}
    taken = {key: member.pop(key) for key in list(member) if key.startswith(PRIVATE_PREFIX)}
    if taken and not member:
        del holder[name]
    return taken
