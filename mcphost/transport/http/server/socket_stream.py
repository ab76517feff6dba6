"""What Tornado's HTTP code needs of an IOStream, on an asyncio transport.

IOStream does its polling, buffering and TLS in Python; under uvloop a transport does them in C. This is the only file
that depends on how Tornado calls its stream, which is why pyproject.toml caps Tornado's version.
"""

import asyncio
import re
import socket
import ssl
from collections.abc import Callable
from typing import cast

from tornado.ioloop import IOLoop
from tornado.iostream import StreamClosedError, UnsatisfiableReadError

READ_AHEAD_BYTES = 256 * 2**10
_FLUSH_SECONDS = 2
_HEADERS_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class SocketStream(asyncio.Protocol):
    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.io_loop = IOLoop.current()
        self._loop = asyncio.get_running_loop()
        self._transport: asyncio.Transport | None = None
        self._buffer = bytearray()
        self._is_closed = self._is_full = False
        self._reader: asyncio.Future[bytes] | None = None
        self._pattern: re.Pattern[bytes] | None = None
        self._least = self._most = 0
        self._written = self._loop.create_future()  # pending while the client is behind
        self._written.set_result(None)
        self._on_close: Callable[[], None] | None = None

    def connect(self, tls: ssl.SSLContext | None) -> None:
        self._connecting = self._loop.create_task(
            self._loop.connect_accepted_socket(lambda: self, self.socket, ssl=tls)
        )
        self._connecting.add_done_callback(self._connected)

    def _connected(self, task: asyncio.Task[object]) -> None:
        if task.cancelled() or task.exception():  # a failed handshake is the client's business
            self.socket.close()
            self.connection_lost(None)

    # From the transport.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        if self._reader is not None:
            self._try_read(self._reader)
        if self._reader is None and len(self._buffer) > READ_AHEAD_BYTES and self._transport and not self._is_full:
            self._is_full = True
            self._transport.pause_reading()

    def eof_received(self) -> None:
        self.close()

    def pause_writing(self) -> None:
        self._written = self._loop.create_future()

    def resume_writing(self) -> None:
        if not self._written.done():
            self._written.set_result(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_closed = True
        self._buffer.clear()
        self.resume_writing()
        if (reader := self._reader) and not reader.done():
            reader.set_exception(StreamClosedError())
        if self._on_close:
            self._loop.call_soon(self._on_close)
        self._reader = self._on_close = None

    # For Tornado.

    def read_until_regex(self, regex: bytes, max_bytes: int) -> asyncio.Future[bytes]:
        return self._read(re.compile(regex), 0, max_bytes)

    def read_until(self, delimiter: bytes, max_bytes: int) -> asyncio.Future[bytes]:
        return self.read_until_regex(re.escape(delimiter), max_bytes)

    def read_bytes(self, num_bytes: int, partial: bool = False) -> asyncio.Future[bytes]:
        return self._read(None, 1 if partial else num_bytes, num_bytes)

    def _read(self, pattern: re.Pattern[bytes] | None, least: int, most: int) -> asyncio.Future[bytes]:
        if self._is_closed:
            raise StreamClosedError
        self._pattern, self._least, self._most = pattern, least, most
        self._reader = reader = self._loop.create_future()
        if self._buffer:
            self._try_read(reader)
        if self._is_full and self._reader is not None and self._transport:
            self._is_full = False
            self._transport.resume_reading()
        return reader

    def _try_read(self, reader: asyncio.Future[bytes]) -> None:
        buffer = self._buffer
        if self._pattern is None:
            if len(buffer) < self._least:
                return
            end = self._most
        elif found := self._pattern.search(buffer, self._least, self._most):
            end = found.end()
        elif len(buffer) < self._most:
            self._least = max(0, len(buffer) - 4)  # a client that trickles must not cost a search from the start
            return
        else:
            self._reader = None
            reader.set_exception(UnsatisfiableReadError())
            self.write(_HEADERS_TOO_LARGE)  # Tornado hangs up without a word
            self.close()
            return
        self._reader = None
        if not reader.done():
            reader.set_result(bytes(buffer[:end]))
        del buffer[:end]

    def write(self, data: bytes) -> asyncio.Future[None]:
        if self._transport is not None and not self._transport.is_closing():
            self._transport.write(data)
        return self._written

    def writing(self) -> bool:
        return not self._written.done()

    def set_close_callback(self, callback: Callable[[], None] | None) -> None:
        self._on_close = callback

    def set_nodelay(self, value: bool) -> None:
        """A transport never delays."""

    def closed(self) -> bool:
        return self._is_closed

    def close(self) -> None:
        if self._is_closed:
            return
        if self._transport is None:
            self._connecting.cancel()
        elif self.writing():
            self._transport.abort()
        else:
            self._transport.close()
            self._loop.call_later(_FLUSH_SECONDS, self._transport.abort)
        self.connection_lost(None)
