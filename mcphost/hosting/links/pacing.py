"""Keeping what one plugin sends from taking up the host."""

import asyncio
from collections.abc import Callable

from mcphost.allowance import Allowance

SHARE_OF_HOST = 0.2  # of its time, for reading one stream
BURST_SECONDS = 0.05
TURN_SECONDS = 0.002  # One read can bring 100,000 short lines, so they are dealt with over many turns of the loop.


class Pacer:
    """Stops reading a stream for a while when it has cost more than its share. The writer waits, and loses nothing."""

    def __init__(self, read: Callable[[bytes], None]) -> None:
        self._read = read
        self._time = Allowance(SHARE_OF_HOST, BURST_SECONDS)

    def charge(self, stream: asyncio.Transport, seconds: float, left_over: bytes) -> None:
        """End a turn. What it has `left_over` goes to `read` later, before anything new."""
        if (pause := self._time.spend(seconds)) > 0 or left_over:
            if not stream.is_closing():
                stream.pause_reading()
            asyncio.get_running_loop().call_later(max(pause, 0), self._resume, stream, left_over)

    def _resume(self, stream: asyncio.Transport, left_over: bytes) -> None:
        if not stream.is_closing():
            stream.resume_reading()
        if left_over:
            self._read(left_over)
