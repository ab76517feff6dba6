"""What Tornado's HTTP code needs of an IOStream, on an asyncio transport.

IOStream does its polling and buffering in Python; under uvloop a transport does them in C. This is the only file that
depends on how Tornado calls its stream, which is why pyproject.toml caps Tornado's version.
"""

import asyncio
import re
import socket
import ssl
from collections.abc import Awaitable, Callable
from functools import cache, partial
from typing import Protocol, cast

from tornado.ioloop import IOLoop
from tornado.iostream import StreamClosedError, UnsatisfiableReadError

from mcphost.allowance import Allowance
from mcphost.loop_turns import loop_turns
from mcphost.transport.http.server.tls import TlsSession

READ_BYTES = 64 * 2**10
_WRITE_BYTES = 256 * 2**10
_READ_AHEAD_BYTES = 4 * 2**10  # Up to this much input may wait for a reader, uncounted, before reading pauses.
_ORDINARY_HEAD_COST = 12 * 2**10
_OBJECT_COST = 300  # Python spends about this much on a parsed header or a waiting write, besides its bytes.
_CHUNKS_AT_ONCE = 256
REQUEST_SECONDS, _CLOSE_SECONDS = 0.0006, 0.0002  # About what Tornado's task goes on to spend on each.
_CLOSES = "closes"  # They take turns as one owner, so that no request waits behind those of its address.
_OPENING_TURNS = 4  # A handshake that has begun, and its first request, go ahead of the same owner's next handshake.
_FLUSH_SECONDS = 2
_FIRST_CHECK_SECONDS, _LONGEST_CHECK_SECONDS = 0.01, 1
_REPLY_START = b"HTTP/1.1 "
_CONTINUE = b"HTTP/1.1 100 (Continue)\r\n\r\n"
_BARE_REFUSAL = b"HTTP/1.1 400 Bad Request\r\n\r\n"
_FRAMED_REFUSAL = b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
_HEADERS_TOO_LARGE = b"HTTP/1.1 431 Request Header Fields Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


@cache
def _compile(regex: bytes) -> re.Pattern[bytes]:
    """Only a match's end is used, and a pattern that starts with a fixed byte is found far faster."""
    return re.compile(regex.removeprefix(b"\r?"))


def unsent_cost(size: int) -> int:
    """A third more leaves room for the copies through which the next large reply is made, which nothing counts."""
    return size * 4 // 3 + _OBJECT_COST


class StreamWatcher(Protocol):
    def call_in_turn(self, step: Callable[[], None], *, goes_first: bool) -> None: ...

    async def wait_for_turn(self, seconds: float) -> None: ...

    def count_held(self, size: int) -> None:
        """The stream now holds `size` bytes. This may close it."""

    def stream_closed(self) -> None: ...

    def write_filler(self) -> None:
        """Add something that means nothing to the reply that has begun."""


class SocketStream(asyncio.BufferedProtocol):
    def __init__(
        self, connection: socket.socket, scratch: memoryview, chunks: Allowance, tls: ssl.SSLContext | None
    ) -> None:
        """Input lands in `scratch` and is copied out at once, so the streams of one loop can share it."""
        self.socket = connection
        self.io_loop = IOLoop.current()
        self._loop = asyncio.get_running_loop()
        self._scratch = self._whole_scratch = scratch
        self._chunk_allowance, self._chunks_read = chunks, 0
        self._tls_context = tls
        self._tls: TlsSession | None = None  # It is made when the first bytes come.
        self._transport: asyncio.Transport | None = None
        self._watcher: StreamWatcher | None = None
        self._on_close: Callable[[], None] | None = None
        self._is_closed = False

        self._buffer = bytearray()
        self._reader: asyncio.Future[bytes] | None = None
        self._pattern: re.Pattern[bytes] | None = None
        self._least = self._most = 0  # The read ends between these two positions in the buffer.
        self._is_paused = self._has_input_ended = False
        self._discarding: Allowance | None = None
        self._turns_taken = 0
        self._is_turn_due = False  # The next request was sent ahead, and must wait for its turn in the buffer.
        self._divert: Callable[[int], None] | None = None  # It gets input that is to be discarded, or to wait its turn.

        self._unsent: list[memoryview] = []
        self._is_behind = False  # The transport has bytes that the kernel has not taken.
        self._written = self._loop.create_future()  # It is pending until the kernel has taken everything.
        self._written.set_result(None)

        self._has_reply_begun = self._is_probe_due = False
        self._sent_early = 0  # This many bytes of the coming reply have gone ahead as probes.
        self._next_check: asyncio.TimerHandle | None = None

        self._request_cost = self._unsent_cost = self._transport_cost = 0
        self._is_holding = False

    def connect(self, watcher: StreamWatcher) -> None:
        self._watcher = watcher
        self._connecting = self._loop.create_task(self._loop.connect_accepted_socket(lambda: self, self.socket))
        self._connecting.add_done_callback(self._connected)

    def _connected(self, task: asyncio.Task[object]) -> None:
        if task.cancelled() or task.exception():
            self.socket.close()
            self.connection_lost(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.set_write_buffer_limits(0)

    # Input.

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._scratch

    def buffer_updated(self, nbytes: int) -> None:
        if self._divert is not None:
            self._divert(nbytes)
            return
        if self._tls_context is None:
            self._buffer += self._scratch[:nbytes]
        else:
            self._decrypt(self._tls_context, self._scratch[:nbytes])
        if self._reader is not None:
            self._try_read(self._reader)
        if len(self._buffer) > _READ_AHEAD_BYTES:
            if self._reader is None:
                self._pause_reading()
            self._count_held()

    def pace_next_request(self) -> None:
        """Read it, and any handshake before it, in the owner's turn. Rate limits do not bound what those cost."""
        if self._buffer:
            self._is_turn_due = True
        else:
            self._pace_input()

    def _pace_input(self) -> None:
        if self._discarding is None and self._watcher is not None:
            self._divert, self._scratch = self._queue_input, self._whole_scratch[:_READ_AHEAD_BYTES]

    def _queue_input(self, nbytes: int) -> None:
        assert self._transport is not None and self._watcher is not None
        self._transport.pause_reading()
        self._turns_taken += 1
        step = partial(self._take_input, bytes(self._scratch[:nbytes]))
        self._watcher.call_in_turn(step, goes_first=1 < self._turns_taken <= _OPENING_TURNS)

    def _take_input(self, data: bytes) -> None:
        if self._transport is None or self._is_closed or self._discarding is not None:
            return
        reader, self._divert, self._scratch = self._reader, None, self._whole_scratch
        self._transport.resume_reading()
        self._scratch[: len(data)] = data
        self.buffer_updated(len(data))
        if reader is not None and reader.done():
            self._turns_taken = _OPENING_TURNS
            loop_turns().charge(REQUEST_SECONDS)
        else:
            self._pace_input()

    def _decrypt(self, context: ssl.SSLContext, data: memoryview) -> None:
        assert self._transport is not None
        held_before = self._tls.held_bytes if self._tls else 0
        tls = self._tls = self._tls or TlsSession(context)
        try:
            self._buffer += tls.decrypt(data)
        except ssl.SSLError:  # That is the client's business, and closing sends it the alert.
            self.close()
            return
        if output := tls.take_output():
            self._transport.write(output)
            self._transport_cost += len(output) if self._is_behind else 0
        if output or tls.held_bytes != held_before:
            self._count_held()
        if tls.has_client_finished and not self._has_input_ended:
            self._loop.call_soon(self.eof_received)

    def _pause_reading(self) -> None:
        if self._transport is not None and not self._is_closed:
            self._is_paused = True
            self._transport.pause_reading()

    def _resume_reading(self) -> None:
        if self._transport is not None and not self._is_closed:
            self._is_paused = False
            self._transport.resume_reading()

    def discard_input(self, allowance: Allowance) -> None:
        """Drop all further input as it comes, no faster than `allowance` has bytes, and close when the client does."""
        self._discarding, self._scratch = allowance, self._whole_scratch
        self._divert = partial(self._pay_for_discarded, allowance)
        size = len(self._buffer)
        self._buffer.clear()
        self._resume_reading()
        self._pay_for_discarded(allowance, size)
        self._count_held()

    def _pay_for_discarded(self, allowance: Allowance, size: int) -> None:
        if (seconds := allowance.spend(size)) > 0:
            self._pause_reading()
            self._loop.call_later(seconds, self._resume_reading)

    def read_until_regex(self, regex: bytes, max_bytes: int) -> asyncio.Future[bytes]:
        """Tornado begins each request with this."""
        self._has_reply_begun = False
        self._request_cost = self._chunks_read = 0
        if self._is_turn_due and self._watcher:
            self._is_turn_due, turn = False, self._watcher.wait_for_turn(REQUEST_SECONDS)
            return self._loop.create_task(self._read_after(turn, regex, max_bytes))
        return self._read(_compile(regex), 0, max_bytes)

    def read_until(self, delimiter: bytes, max_bytes: int) -> asyncio.Future[bytes]:
        """Tornado begins each chunk of a body with this. A chunk costs it the same however little it holds."""
        self._chunks_read += 1
        seconds = 0 if self._chunks_read % _CHUNKS_AT_ONCE else self._chunk_allowance.spend(_CHUNKS_AT_ONCE)
        if seconds > 0:
            return self._loop.create_task(self._read_after(asyncio.sleep(seconds), re.escape(delimiter), max_bytes))
        return self._read(_compile(re.escape(delimiter)), 0, max_bytes)

    async def _read_after(self, wait: Awaitable[None], regex: bytes, max_bytes: int) -> bytes:
        await wait
        return await self._read(_compile(regex), 0, max_bytes)

    def read_bytes(self, num_bytes: int, partial: bool = False) -> asyncio.Future[bytes]:
        if len(self._buffer) == num_bytes and not self._is_holding:  # A short body has usually come with its head.
            whole = self._loop.create_future()
            whole.set_result(bytes(self._buffer))
            self._buffer.clear()
            return whole
        return self._read(None, 1 if partial else num_bytes, num_bytes)

    def _read(self, pattern: re.Pattern[bytes] | None, least: int, most: int) -> asyncio.Future[bytes]:
        if self._is_closed:
            raise StreamClosedError
        self._pattern, self._least, self._most = pattern, least, most
        self._reader = reader = self._loop.create_future()
        if self._buffer:
            self._try_read(reader)
        if self._reader is not None:
            if self._has_input_ended:
                self.close()
            elif self._is_paused and self._discarding is None:
                self._resume_reading()
        if self._is_holding:
            self._count_held()
        return reader

    def _try_read(self, reader: asyncio.Future[bytes]) -> None:
        buffer, head_cost = self._buffer, 0
        if self._pattern is None:
            if len(buffer) < self._least:
                return
            end = used = self._most
        elif found := self._pattern.search(buffer, self._least, self._most):
            end = used = found.end()
            lines = buffer.count(b"\n", 0, end)
            head_cost = 3 * end + _OBJECT_COST * lines  # Tornado keeps about three copies.
            if lines > 3 and buffer[end - 4 : end] == b"\r\n\r\n":
                used -= 4  # Tornado would parse the end of the headers as two more, which are empty.
        elif len(buffer) < self._most:
            self._least = max(0, len(buffer) - 4)  # A client that trickles must not cost a search from the start.
            return
        else:
            self._reader = None
            reader.set_exception(UnsatisfiableReadError())
            self.write(_HEADERS_TOO_LARGE)  # Tornado would hang up without a word.
            self.close()
            return
        self._reader = None
        if not reader.done():
            reader.set_result(bytes(buffer if used >= len(buffer) else buffer[:used]))
        del buffer[:end]
        if head_cost > _ORDINARY_HEAD_COST:
            self.count_for_request(head_cost)

    # Output.

    def write(self, data: bytes) -> asyncio.Future[None]:
        transport = self._transport
        if transport is None or transport.is_closing():
            return self._written
        self._has_reply_begun = data != _CONTINUE
        if data == _BARE_REFUSAL:  # With no length, a client reads on, into the reset that its unread body causes.
            data = _FRAMED_REFUSAL
        if self._sent_early:
            data, self._sent_early = data[self._sent_early :], 0
        if self._is_behind or len(data) > _WRITE_BYTES:
            self._unsent.append(memoryview(data))
            self._unsent_cost += unsent_cost(len(data))
            self._send_unsent(transport)
        else:
            self._send(transport, data)
            if self._is_behind or self._tls is not None:
                self._count_held()
        return self._written

    def _send(self, transport: asyncio.Transport, data: bytes | memoryview) -> None:
        transport.write(data if self._tls is None else self._tls.encrypt(data))
        if self._is_behind:
            self._transport_cost += len(data)

    def _send_unsent(self, transport: asyncio.Transport) -> None:
        """A piece at a time, so that no encrypted copy of a large reply ever waits beside it."""
        unsent = self._unsent
        while unsent and not self._is_behind and not transport.is_closing():
            if len(view := unsent[0]) > _WRITE_BYTES:
                unsent[0] = view[_WRITE_BYTES:]
                self._send(transport, view[:_WRITE_BYTES])
            else:
                self._unsent_cost -= unsent_cost(len(cast(bytes, unsent.pop(0).obj)))
                self._send(transport, bytes(view))  # A view would keep alive the whole reply, which no longer counts.
        if not (self._is_behind or self._written.done()):
            self._written.set_result(None)
        self._count_held()

    def pause_writing(self) -> None:
        self._is_behind = True
        if self._written.done():
            self._written = self._loop.create_future()

    def resume_writing(self) -> None:
        assert self._transport is not None
        self._is_behind, self._transport_cost = False, 0
        self._send_unsent(self._transport)

    def writing(self) -> bool:
        return not self._written.done()

    def set_nodelay(self, value: bool) -> None:
        """A transport never delays."""

    # Memory.

    def count_for_request(self, size: int) -> None:
        """Count `size` more bytes as held until the next request begins."""
        self._request_cost += size
        self._count_held()

    def _count_held(self) -> None:
        if self._watcher is None:
            return
        held = self._request_cost + self._unsent_cost + self._transport_cost
        if len(self._buffer) > _READ_AHEAD_BYTES:
            held += len(self._buffer) + self._is_paused * READ_BYTES  # Tornado still has the piece that it read last.
        self._is_holding = held > 0
        self._watcher.count_held(held + (self._tls.held_bytes if self._tls else 0))

    # The end.

    def eof_received(self) -> bool:
        """The client has either gone, or only finished sending. Nothing but a write can tell which."""
        self._has_input_ended = self._is_probe_due = True
        if self._reader is not None or self._discarding is not None:
            loop_turns().call_short(_CLOSES, self._close_in_turn)
        else:
            self._check_client(_FIRST_CHECK_SECONDS)
        return True

    def _close_in_turn(self) -> None:
        loop_turns().charge(_CLOSE_SECONDS)
        self.close()

    def _check_client(self, seconds: float) -> None:
        """A client that has gone answers a probe with a reset. Nothing reads the socket any more, so it is polled."""
        if self._next_check is not None:
            self._next_check.cancel()
        if self._is_closed or self.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self.close()
            return
        is_reply_awaited = self._on_close is not None  # It is set from a request's end to its reply's end.
        if self._is_probe_due and is_reply_awaited and not self._is_behind:
            self._is_probe_due = False
            self._probe()
        self._next_check = self._loop.call_later(seconds, self._check_client, min(2 * seconds, _LONGEST_CHECK_SECONDS))

    def _probe(self) -> None:
        assert self._transport is not None and self._watcher is not None
        if self._has_reply_begun:
            self._watcher.write_filler()
        else:  # Every reply starts alike, so its next byte can go before the reply is known.
            byte = _REPLY_START[self._sent_early : self._sent_early + 1]
            self._sent_early += len(byte)
            self._send(self._transport, byte)

    def set_close_callback(self, callback: Callable[[], None] | None) -> None:
        self._on_close = callback

    def closed(self) -> bool:
        return self._is_closed

    def close(self) -> None:
        """What is unsent is lost. After a whole reply, Tornado waits for `write`'s future before it closes."""
        if self._is_closed:
            return
        if (transport := self._transport) is None:
            self._connecting.cancel()
        elif self._is_behind:
            transport.abort()
        elif not transport.is_closing():
            if self._tls is not None:
                transport.write(self._tls.say_goodbye())
            transport.close()
            if self._is_behind:
                self._loop.call_later(_FLUSH_SECONDS, transport.abort)
        self.connection_lost(None)

    def connection_lost(self, exc: Exception | None) -> None:
        self._is_closed = True
        self._buffer.clear()
        self._unsent.clear()
        if not self._written.done():
            self._written.set_result(None)
        if (reader := self._reader) and not reader.done():
            reader.set_exception(StreamClosedError())
        if self._on_close:
            self._loop.call_soon(self._on_close)
        if self._watcher:
            self._watcher.stream_closed()
        self._reader = self._on_close = self._watcher = self._tls = self._divert = None
