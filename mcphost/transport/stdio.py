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
from mcphost.protocol.errors import cancelled, too_large
from mcphost.protocol.messages import Message, parse_message
from mcphost.serving.exchange import Exchange
from mcphost.store import Session
from mcphost.transport.local import local_exchange

_MAX_UNSENT_BYTES = 2**20


class StdioConnection(LineChannel):
    """Also the Outlet of each of its requests."""

    def __init__(self, host: Host, stop: asyncio.Event) -> None:
        super().__init__(host.config.server.max_body_bytes)
        self.requests: dict[asyncio.Task[None], Exchange] = {}
        self._host = host
        self._stop = stop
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
        for task, exchange in self.requests.items():
            if exchange.is_asking:  # no answer can come
                task.cancel()
        self._stop.set()
        return True  # replies may still be due

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop.set()

    def line_too_long(self, start: bytes) -> None:
        self.send(self._host.dispatcher.refuse(local_exchange(Message()), too_large(self.max_line_bytes))[1])

    def line_received(self, line: bytes) -> None:
        if line.isspace():
            return
        message = parse_message(line, self._host.config.server.validation)
        exchange = local_exchange(message, in_session=True)
        exchange.outlet = self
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
        if self._session and not exchange.message.has_version_meta:
            # It lasts as long as the connection, however idle that is.
            exchange.session = self._session = await self._host.store.session(self._session.id) or self._session
        _, reply = await dispatcher.reply(exchange, dispatcher.answer(exchange))
        if reply is not None:
            self.send(reply)
        if exchange.message.method == "initialize" and exchange.session and not exchange.refusal:
            earlier, self._session = self._session, exchange.session
            if earlier:
                await self._host.store.end_session(earlier.id)
            stream = local_exchange(Message(), in_session=True)
            stream.session, stream.outlet = exchange.session, self
            self._spawn(self._pass_notices(stream), stream)

    async def _pass_notices(self, stream: Exchange) -> None:
        if self._has_input and self._host.config.server.streaming:
            await self._host.dispatcher.subscriptions.stream_session(stream)


def _copy(source: int, target: int) -> None:
    with contextlib.suppress(OSError):
        while data := memoryview(os.read(source, 2**16)):
            while data:
                data = data[os.write(target, data) :]


async def serve_stdio(host: Host, stop: asyncio.Event) -> None:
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
    connection = StdioConnection(host, stop)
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
