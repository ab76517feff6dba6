"""Keeping what one plugin sends from taking up the host."""

import asyncio

from mcphost.allowance import Allowance

SHARE_OF_HOST = 0.2  # of its time, for reading one stream
BURST_SECONDS = 0.05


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
