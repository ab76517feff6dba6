"""MCP over standard input and output, for one desktop client of either era."""

import asyncio
import contextlib
import os
import socket
import threading
from collections.abc import Coroutine
from typing import Any

from mcphost.host import Host
from mcphost.protocol.channel import LineChannel
from mcphost.protocol.errors import Fault, Refusal
from mcphost.serving.exchange import Exchange
from mcphost.transport.local import local_exchange

_MAX_UNSENT_BYTES = 2**20


class StdioConnection(LineChannel):
    """Also the Outlet of each of its requests."""

    def __init__(self, host: Host) -> None:
        super().__init__(host.config.server.max_body_bytes)
        self.input_ended = asyncio.Event()
        self.requests: dict[asyncio.Task[None], Exchange] = {}
        self._host = host
        self._session_id: str | None = None
        self._initializing: asyncio.Task[None] | None = None

    def open(self) -> None:
        """The stream is always open."""

    def send(self, message: Any, *, droppable: bool = False) -> None:
        if not (droppable and self.transport.get_write_buffer_size() > _MAX_UNSENT_BYTES):
            super().send(message)

    def eof_received(self) -> bool:
        self.data_received(b"\n")
        self.input_ended.set()
        return True  # replies may still be due

    def connection_lost(self, exc: Exception | None) -> None:
        self.input_ended.set()

    def line_too_long(self, start: bytes) -> None:
        refusal = Refusal(Fault.TOO_LARGE, f"Request too large: server.max_body_bytes is {self.max_line_bytes}")
        self.send(self._host.dispatcher.refuse(local_exchange(b""), refusal)[1])

    def line_received(self, line: bytes) -> None:
        if line.isspace():
            return
        exchange = local_exchange(line, in_session=True)
        exchange.outlet = self
        message = exchange.message
        if message.method == "notifications/cancelled" and message.id is None:
            for task, running in self.requests.items():
                if running.message.id is not None and running.message.id == message.params.get("requestId"):
                    task.cancel()
            return
        task = self._spawn(self._serve(exchange, self._initializing), exchange)
        if message.method == "initialize":
            self._initializing = task

    def _spawn(self, work: Coroutine[Any, Any, None], exchange: Exchange) -> asyncio.Task[None]:
        self.requests[task := asyncio.create_task(work)] = exchange
        task.add_done_callback(self.requests.pop)
        return task

    async def _serve(self, exchange: Exchange, initializing: asyncio.Task[None] | None) -> None:
        dispatcher = self._host.dispatcher
        if initializing and not initializing.done():  # a script pipes its lines in without waiting
            await asyncio.wait([initializing])
        if self._session_id and not exchange.message.has_version_meta:
            exchange.session = await self._host.store.session(self._session_id)
        _, reply = await dispatcher.reply(exchange, dispatcher.answer(exchange))
        if reply is not None:
            self.send(reply)
        if exchange.message.method == "initialize" and exchange.session and not exchange.refusal:
            self._session_id = exchange.session.id
            stream = local_exchange(b"", in_session=True)
            stream.session, stream.outlet = exchange.session, self
            self._spawn(dispatcher.subscriptions.stream_session(stream), stream)


def _copy(source: int, target: int) -> None:
    with contextlib.suppress(OSError):
        while data := memoryview(os.read(source, 2**16)):
            while data:
                data = data[os.write(target, data) :]


async def serve_stdio(host: Host, stop: asyncio.Event) -> None:
    """Until the input ends or `stop` is set. Threads do the copying: either stream may be a file or a terminal."""
    ours, theirs = socket.socketpair()

    def copy_input() -> None:
        _copy(0, theirs.fileno())
        theirs.shutdown(socket.SHUT_WR)

    writer = threading.Thread(target=_copy, args=(theirs.fileno(), 1), daemon=True)
    writer.start()
    threading.Thread(target=copy_input, daemon=True).start()
    connection = StdioConnection(host)
    connection.input_ended = stop
    await asyncio.get_running_loop().connect_accepted_socket(lambda: connection, ours)
    await stop.wait()
    host.begin_drain()
    if connection.requests:
        await asyncio.wait(connection.requests, timeout=host.config.server.drain_seconds)
    connection.transport.close()
    await asyncio.to_thread(writer.join, host.config.server.drain_seconds)
