"""Server-sent event streams: a bounded buffer each, and their keep-alives."""

import time
from collections.abc import Callable
from typing import Any

import msgspec
from tornado.http1connection import HTTP1Connection

from mcphost.transport.http.responses import EVENT_STREAM, ResponseHeaders, write_head

MAX_UNSENT_BYTES = 256 * 2**10
KEEP_ALIVE_SECONDS = 15
KEEP_ALIVE = b": keep-alive\n\n"
# Some readers split lines as str.splitlines does, and then wait for the rest of a broken event.
_LINE_SEPARATORS = [(chr(code).encode(), b"\\u%04x" % code) for code in (0x85, 0x2028, 0x2029)]
_MOST_ESCAPES = 200_000  # of each in one event, since millions would hold up the event loop


def event(message: dict[str, Any]) -> bytes:
    data = msgspec.json.encode(message)
    if not data.isascii():
        for raw, escaped in _LINE_SEPARATORS:
            if all(byte in data for byte in raw):  # far quicker than a search for them together
                data = data.replace(raw, escaped, _MOST_ESCAPES)
    return b"event: message\ndata: %b\n\n" % data


class EventStream:
    """A response whose head has been sent."""

    def __init__(self, connection: HTTP1Connection, headers: ResponseHeaders, end: Callable[[], object]) -> None:
        self._end = end
        self.last_write = time.perf_counter()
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
            self.last_write = time.perf_counter()
            self._connection.write(data)
        elif not droppable:
            self._end()
