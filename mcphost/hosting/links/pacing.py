"""Keeping what one plugin sends from taking up the host."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial

from mcphost.allowance import Allowance
from mcphost.loop_turns import loop_turns

SHARE_OF_HOST = 0.2  # of its time, for reading one stream
BURST_SECONDS = 0.05
PROMPT_LINE_BYTES = 1536 * 2**10  # The rest of a longer line is read in turns with other heavy work.
_PIECE_SECONDS = 0.0006  # about what one read of such a line goes on to cost, in copies and fresh pages
TURN_SECONDS = 0.002  # One read can bring 100,000 short lines, so they are dealt with over many turns of the loop.


def _read_piece(resume: Callable[[], None]) -> None:
    loop_turns().charge(_PIECE_SECONDS)
    resume()


class Pacer:
    """Stops reading a stream for a while when it has cost more than its share. The writer waits, and loses nothing."""

    def __init__(self, read: Callable[[bytes], None], callers: Callable[[], Sequence[str | None]] = tuple) -> None:
        """`callers` gives the caller of each call whose answer is to come on the stream, or None for the host."""
        self._read = read
        self._callers = callers
        self._time = Allowance(SHARE_OF_HOST, BURST_SECONDS)

    def charge(self, stream: asyncio.Transport, seconds: float, left_over: bytes, line_bytes: int = 0) -> None:
        """End a turn. What it has `left_over` goes to `read` later, before anything new.

        `line_bytes` is the length so far of a line that has not ended. A long line waits for turns, unless another
        caller's answer would wait behind it.
        """
        is_bulk = line_bytes > PROMPT_LINE_BYTES and len(set(self._callers()) - {None}) < 2
        if (pause := self._time.spend(seconds)) > 0 or left_over or is_bulk:
            if not stream.is_closing():
                stream.pause_reading()
            resume = partial(self._resume, stream, left_over)
            in_turn = partial(loop_turns().call, "plugins", partial(_read_piece, resume))
            asyncio.get_running_loop().call_later(max(pause, 0), in_turn if is_bulk else resume)

    def _resume(self, stream: asyncio.Transport, left_over: bytes) -> None:
        if not stream.is_closing():
            stream.resume_reading()
        if left_over:
            self._read(left_over)
