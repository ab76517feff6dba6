"""Deadlines and caps on connections. One sweep replaces Tornado's timers, which cost two for each request."""

import time
from collections import OrderedDict
from collections.abc import Callable

from mcphost.transport.http.server.socket_stream import SocketStream

MAX_HELD_BYTES = 128 * 2**20


class Connections:
    def __init__(self, on_drop: Callable[[str], None]) -> None:
        """`on_drop` is told why a connection was turned away or closed."""
        self._on_drop = on_drop
        self._open: set[SocketStream] = set()
        # Those whose client has the next move, the longest waited for first.
        self._deadlines: OrderedDict[SocketStream, float] = OrderedDict()
        self._held: dict[SocketStream, int] = {}
        self._held_bytes = 0

    def __len__(self) -> int:
        return len(self._open)

    def admit(self, stream: SocketStream, most: int, seconds: float) -> bool:
        """At the cap, the connection that has kept the host waiting longest makes room."""
        while len(self._open) >= most:
            if not self._deadlines:
                self._on_drop("max_connections")
                return False
            self._drop(next(iter(self._deadlines)), "max_connections")
        self._open.add(stream)
        self.await_client(stream, seconds)
        return True

    def forget(self, stream: SocketStream) -> None:
        self._open.discard(stream)
        self.set_busy(stream)

    def await_client(self, stream: SocketStream, seconds: float) -> None:
        self.set_busy(stream)
        self._deadlines[stream] = time.monotonic() + seconds

    def set_busy(self, stream: SocketStream) -> None:
        """The next move is the host's."""
        self._deadlines.pop(stream, None)
        if self._held:
            self._held_bytes -= self._held.pop(stream, 0)

    def hold(self, stream: SocketStream, size: int) -> None:
        """Count part of a body, or a reply not yet read. Past the total allowed, the oldest holders are dropped."""
        self._held[stream] = self._held.get(stream, 0) + size
        self._held_bytes += size
        while self._held_bytes > MAX_HELD_BYTES and len(self._held) > 1:
            self._drop(next(iter(self._held)), "memory")

    def drop_overdue(self) -> None:
        now = time.monotonic()
        for stream in [stream for stream, deadline in self._deadlines.items() if deadline <= now]:
            self._drop(stream, "slow" if stream in self._held else "idle")

    def shorten_deadlines(self, seconds_for: Callable[[SocketStream], float]) -> None:
        """For connections with no request in progress."""
        now = time.monotonic()
        for stream, deadline in self._deadlines.items():
            if stream not in self._held:
                self._deadlines[stream] = min(deadline, now + seconds_for(stream))

    def drop_all(self) -> None:
        for stream in list(self._open):
            self._drop(stream, "shutdown")

    def _drop(self, stream: SocketStream, reason: str) -> None:
        if stream in self._open:
            self._on_drop(reason)
        self.forget(stream)
        stream.close()
