"""Deadlines and caps on connections. One sweep replaces Tornado's timers, which cost two for each request."""

import time
from collections import OrderedDict

from tornado.iostream import IOStream

MAX_HELD_BYTES = 128 * 2**20


class Connections:
    def __init__(self) -> None:
        self._open: set[IOStream] = set()
        self._deadlines: OrderedDict[IOStream, float] = (
            OrderedDict()
        )  # those that the client must move on; oldest first
        self._held: dict[IOStream, int] = {}
        self._held_bytes = 0

    def __len__(self) -> int:
        return len(self._open)

    def admit(self, stream: IOStream, most: int) -> bool:
        """At the cap, the connection that has kept the host waiting longest makes room."""
        if len(self._open) >= most:
            if not self._deadlines:
                return False
            self._drop(next(iter(self._deadlines)))
        self._open.add(stream)
        return True

    def forget(self, stream: IOStream) -> None:
        self._open.discard(stream)
        self.set_busy(stream)

    def await_client(self, stream: IOStream, seconds: float) -> None:
        self.set_busy(stream)
        self._deadlines[stream] = time.monotonic() + seconds

    def set_busy(self, stream: IOStream) -> None:
        """The next move is the host's."""
        self._deadlines.pop(stream, None)
        if self._held:
            self._held_bytes -= self._held.pop(stream, 0)

    def hold(self, stream: IOStream, size: int) -> None:
        """Count part of a body, or a reply not yet read. Past the total allowed, the oldest holders are dropped."""
        self._held[stream] = self._held.get(stream, 0) + size
        self._held_bytes += size
        while self._held_bytes > MAX_HELD_BYTES and len(self._held) > 1:
            self._drop(next(iter(self._held)))

    def drop_overdue(self) -> None:
        now = time.monotonic()
        for stream in [stream for stream, deadline in self._deadlines.items() if deadline <= now]:
            self._drop(stream)

    def shorten_deadlines(self, seconds: float) -> None:
        """For connections with no request in progress."""
        latest = time.monotonic() + seconds
        for stream, deadline in self._deadlines.items():
            if stream not in self._held:
                self._deadlines[stream] = min(deadline, latest)

    def drop_all(self) -> None:
        for stream in list(self._open):
            self._drop(stream)

    def _drop(self, stream: IOStream) -> None:
        self.forget(stream)
        stream.close()
