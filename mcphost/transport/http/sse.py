"""Server-sent event streams: a bounded buffer each, keep-alives, and an end when their credential ends."""

import asyncio
import contextlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from tornado.http1connection import HTTP1Connection

from mcphost.host import Host
from mcphost.protocol.errors import Fault, Refusal
from mcphost.transport.http.responses import EVENT_STREAM, ResponseHeaders, write_head

MAX_UNSENT_BYTES = 256 * 2**10
KEEP_ALIVE_SECONDS = 15
_SWEEP_SECONDS = 0.5
_KEEP_ALIVE = b": keep-alive\n\n"


def event(message: dict[str, Any]) -> bytes:
    return b"event: message\ndata: %b\n\n" % msgspec.json.encode(message)


class EventStream:
    """A response whose head has been sent."""

    def __init__(
        self,
        connection: HTTP1Connection,
        headers: ResponseHeaders,
        is_allowed: Callable[[], Awaitable[bool]],
        end: Callable[[], None],
    ) -> None:
        self.is_allowed = is_allowed
        self.end = end
        self.last_write = time.monotonic()
        self._connection = connection
        self._unsent_bytes = [0, 0]  # counted apart by `droppable`, so that a flood of logs cannot crowd out a question
        headers |= {"Content-Type": EVENT_STREAM, "Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"}
        connection.stream.set_nodelay(True)
        write_head(connection, 200, headers, b"")

    def write(self, data: bytes, *, droppable: bool) -> None:
        socket = self._connection.stream
        if socket.closed():
            return
        if not socket.writing():
            self._unsent_bytes = [0, 0]
        if self._unsent_bytes[droppable] <= MAX_UNSENT_BYTES:
            self._unsent_bytes[droppable] += len(data)
            self.last_write = time.monotonic()
            self._connection.write(data)
        elif not droppable:
            self.end()


class OpenStreams:
    def __init__(self, host: Host) -> None:
        self._host = host
        self._streams: set[EventStream] = set()
        self._lasting: Counter[str] = Counter()
        self._lasting_total = 0
        self._sweeper: asyncio.Task[None] | None = None

    def reserve(self, principal_id: str) -> None:
        """A caller gets another stream only while it holds fewer than are left, so it cannot lock the others out."""
        if self._lasting[principal_id] >= self._host.config.server.max_streams - self._lasting_total:
            raise Refusal(Fault.UNAVAILABLE, "Too many open streams", retry_after=5)
        self._lasting[principal_id] += 1
        self._lasting_total += 1

    def release(self, principal_id: str) -> None:
        self._lasting_total -= 1
        self._lasting[principal_id] -= 1
        if not self._lasting[principal_id]:
            del self._lasting[principal_id]

    def add(self, stream: EventStream) -> None:
        self._streams.add(stream)
        if self._sweeper is None or self._sweeper.done():
            self._sweeper = asyncio.create_task(self._sweep())

    def discard(self, stream: EventStream) -> None:
        self._streams.discard(stream)

    async def _sweep(self) -> None:
        while self._streams:
            await asyncio.sleep(_SWEEP_SECONDS)
            await asyncio.gather(*map(self._tend, self._streams))

    async def _tend(self, stream: EventStream) -> None:
        is_allowed = False
        with contextlib.suppress(Exception):  # in doubt it ends, and the other streams are still tended
            is_allowed = await stream.is_allowed()
        if stream not in self._streams:
            return
        if not is_allowed:
            stream.end()
        elif time.monotonic() - stream.last_write >= KEEP_ALIVE_SECONDS:
            stream.write(_KEEP_ALIVE, droppable=True)
