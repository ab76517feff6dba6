"""Keeping what one plugin sends from taking up the host."""

import asyncio
import time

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


class Pacer:
    """Stops reading a stream for a while when it has cost more than its share. The writer waits, and loses nothing."""

    def __init__(self) -> None:
        self._time = Allowance(SHARE_OF_HOST, BURST_SECONDS)

    def charge(self, stream: asyncio.Transport, seconds: float) -> None:
        if (pause := self._time.spend(seconds)) > 0 and not stream.is_closing():
            stream.pause_reading()
            asyncio.get_running_loop().call_later(pause, _resume, stream)


def _resume(stream: asyncio.Transport) -> None:
    if not stream.is_closing():
        stream.resume_reading()
