"""MCP over standard input and output, for one desktop client of either era."""

import asyncio
import contextlib
import os
import socket
import threading
from typing import Any

from mcphost.background import TaskSet
from mcphost.host import Host
from mcphost.protocol.channel import LineChannel
from mcphost.protocol.errors import cancelled, too_large
from mcphost.protocol.messages import Incoming, parse_message
from mcphost.serving.exchange import Exchange, RequestRecord
from mcphost.store import Session
from mcphost.transport.local import local_exchange

_MAX_UNSENT_BYTES = 2**20


class StdioConnection(LineChannel):
    """Also the Outlet of each of its requests."""

    def __init__(self, host: Host, stop: asyncio.Event, tool_set: str | None = None) -> None:
        super().__init__(host.config.server.max_body_bytes)
        self.requests = TaskSet()
        self._running: dict[Exchange, asyncio.Task[None]] = {}
        self._host = host
        self._stop = stop
        self._tool_set = tool_set
        self._has_input = True
        self._session: Session | None = None
        self._initializing: asyncio.Task[None] | None = None

    def open(self) -> None:
        if not self._has_input:
            raise cancelled()

    def send(self, message: Any, *, droppable: bool = False) -> None:
        if not (droppable and self.transport.get_write_buffer_size() > _MAX_UNSENT_BYTES):
            super().send(message)

    def eof_received(self) -> bool:
        self.data_received(b"\n")
        self._has_input = False
        for exchange, task in self._running.items():
            if exchange.is_asking:  # no answer can come
                task.cancel()
        self._stop.set()
        return True  # replies may still be due

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop.set()

    def line_too_long(self, start: bytes) -> None:
        self.send(
            self._host.outcomes.refuse(RequestRecord(address="local"), too_large(self.max_line_bytes)).render()[1]
        )

    def line_received(self, line: bytes) -> None:
        if line.isspace():
            return
        message = parse_message(line, self._host.config.server.validation)
        exchange = local_exchange(message, in_session=True)
        exchange.outlet, exchange.connection, exchange.tool_set = self, "stdio", self._tool_set
        exchange.client = "stdio"
        task = self._running[exchange] = self.requests.start(self._serve(exchange, self._initializing))
        task.add_done_callback(lambda _: self._running.pop(exchange))
        if message.method == "initialize":
            self._initializing = task

    async def _serve(self, exchange: Exchange, initializing: asyncio.Task[None] | None) -> None:
        if initializing and not initializing.done():  # a script pipes its lines in without waiting
            await asyncio.wait([initializing])
        if self._session and not exchange.message.has_version_meta:
            # The session lasts as long as the connection, even if the store has expired it.
            exchange.session = self._session = await self._host.store.session(self._session.id) or self._session
        _, reply = await self._host.dispatcher.serve(exchange)
        if reply is not None and not exchange.is_withdrawn:
            self.send(reply)
        if exchange.message.method == "initialize" and exchange.session and not exchange.refusal:
            earlier, self._session = self._session, exchange.session
            if earlier:
                await self._host.store.end_session(earlier.id)
            stream = local_exchange(Incoming(), in_session=True)
            stream.session, stream.outlet, stream.tool_set = exchange.session, self, self._tool_set
            self.requests.start(self._pass_notices(stream))

    async def _pass_notices(self, stream: Exchange) -> None:
        if self._has_input and self._host.config.server.streaming:
            await self._host.dispatcher.subscriptions.stream_session(stream)


def _copy(source: int, target: int) -> None:
    with contextlib.suppress(OSError):
        while data := memoryview(os.read(source, 2**16)):
            while data:
                data = data[os.write(target, data) :]


async def serve_stdio(host: Host, stop: asyncio.Event, tool_set: str | None = None) -> None:
    """Until the input ends or `stop` is set; set once more, it ends the calls in flight too.

    Threads do the copying: either stream may be a file or a terminal.
    """
    ours, theirs = socket.socketpair()

    def copy_input() -> None:
        _copy(0, theirs.fileno())
        theirs.shutdown(socket.SHUT_WR)

    writer = threading.Thread(target=_copy, args=(theirs.fileno(), 1), daemon=True)
    writer.start()
    threading.Thread(target=copy_input, daemon=True).start()
    connection = StdioConnection(host, stop, tool_set)
    await asyncio.get_running_loop().connect_accepted_socket(lambda: connection, ours)
    await stop.wait()
    stop.clear()
    endings: list[asyncio.Future[Any]] = [
        asyncio.gather(*connection.requests, return_exceptions=True),
        asyncio.create_task(stop.wait()),
    ]
    await asyncio.wait(endings, timeout=host.begin_drain(), return_when=asyncio.FIRST_COMPLETED)
    for ending in endings:
        ending.cancel()
    connection.flush()
    connection.transport.close()
    await asyncio.to_thread(writer.join, host.config.server.drain_seconds)
