"""Keeping what one plugin sends from taking up the host."""

import asyncio
import time

from mcphost.protocol.channel import LineChannel

SHARE_OF_HOST = 0.2  # of its time, for reading one stream
BURST_SECONDS = 0.05


class Allowance:
    """A token bucket that can be overdrawn."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second = per_second
        self._seconds_saved = burst / per_second
        self._paid_until = float("-inf")

    def spend(self, amount: float) -> float:
        """Returns the seconds until the debt is paid, which are negative if there is none."""
        now = time.monotonic()
        self._paid_until = max(self._paid_until, now - self._seconds_saved) + amount / self._per_second
        return self._paid_until - now


class PacedChannel(LineChannel):
    """Stops reading for a while when reading has cost more than its share. The writer waits, and loses nothing."""

    was_asked_for = False  # set while reading data that answers a call: its caller has been counted for that

    def __init__(self, max_line_bytes: int) -> None:
        super().__init__(max_line_bytes)
        self._loop = asyncio.get_running_loop()
        self._time = Allowance(SHARE_OF_HOST, BURST_SECONDS)

    def data_received(self, data: bytes) -> None:
        began, self.was_asked_for = time.thread_time(), False
        super().data_received(data)
        if self.was_asked_for:
            return
        if (pause := self._time.spend(time.thread_time() - began)) > 0 and not self.transport.is_closing():
            self.transport.pause_reading()
            self._loop.call_later(pause, self._resume)

    def _resume(self) -> None:
        if not self.transport.is_closing():
            self.transport.resume_reading()
