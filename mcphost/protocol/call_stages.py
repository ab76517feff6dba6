"""How far each call has got, in memory that a plugin process shares with the host.

The host can read it while the plugin's loop is blocked, and after the process has died. Writing it costs a call no
message and no system call. It has two tables, with one cell for each call: the plugin writes the call's stage in the
first, and the host withdraws the call in the second. A cell also holds part of the call's id, so that what an earlier
call left there is not mistaken for this one's.

Each side writes its own cell before it reads the other's. So if the host withdraws a call and later finds that it has
not started, the plugin is certain to see the withdrawal, and the call never starts.
"""

import contextlib
import itertools
import mmap
import os
import socket
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator

CELLS = 2**16
UNREAD, AWAITING_THREAD, RUNNING, FINISHED = range(4)
_LAP_SHIFT, _LAP_BITS = 14, 0b11111100  # The two low bits of a cell are the stage, and the others are `id // CELLS`.
_WITHDRAWN = 1


class CallWithdrawn(BaseException):
    """The host has taken the call back, so its handler must not start."""


def request_ids(in_flight: Collection[int]) -> Iterator[int]:
    """Rising ids, none of which shares a cell with a request in flight. Fewer than CELLS - 1 may be in flight."""

    def lap(first: int) -> Iterator[int]:
        taken = {first + identifier % CELLS for identifier in in_flight}
        return itertools.filterfalse(taken.__contains__, range(first + 1, first + CELLS))

    return itertools.chain.from_iterable(map(lap, itertools.count(0, CELLS)))


class StageWriter:
    """The plugin's end. Any thread may use it."""

    def __init__(self, channel: socket.socket | None) -> None:
        """This waits for the memory, which comes with the first byte on the channel. With no host, it makes its own."""
        [descriptor] = socket.recv_fds(channel, 1, 1)[1] if channel else [_new_tables()]
        self._cells = mmap.mmap(descriptor, 2 * CELLS)
        os.close(descriptor)

    def start(self, call_id: int) -> None:
        """Raises CallWithdrawn."""
        cells, cell, lap = self._cells, call_id % CELLS, call_id >> _LAP_SHIFT & _LAP_BITS
        cells[cell] = lap | RUNNING
        if cells[CELLS + cell] == lap | _WITHDRAWN:
            raise CallWithdrawn

    def await_thread(self, call_id: int) -> None:
        """The call has not started after all. `start` comes again when it has a thread."""
        self._cells[call_id % CELLS] = call_id >> _LAP_SHIFT & _LAP_BITS | AWAITING_THREAD

    def finish(self, call_id: int) -> None:
        self._cells[call_id % CELLS] |= 1  # RUNNING becomes FINISHED, and a call that never got a thread stays so.


class StageReader:
    """The host's end. It does not map the memory, since a plugin that truncated it could then crash the host."""

    def __init__(self, channel_descriptor: int) -> None:
        """This sends the memory to the plugin, so it comes before any message. Raises OSError."""
        self._descriptor = _new_tables()
        self.close = weakref.finalize(self, os.close, self._descriptor)
        with socket.fromfd(channel_descriptor, socket.AF_UNIX, socket.SOCK_STREAM) as channel:
            socket.send_fds(channel, [b"\n"], [self._descriptor])

    def snapshot(self) -> Callable[[int], int]:
        """A function from a call's id to the stage that it has now."""
        cells = os.pread(self._descriptor, CELLS, 0).ljust(CELLS, b"\0")

        def stage_of(call_id: int) -> int:
            stage = cells[call_id % CELLS] ^ (call_id >> _LAP_SHIFT & _LAP_BITS)
            return stage if stage <= FINISHED else UNREAD

        return stage_of

    def withdraw(self, call_id: int) -> None:
        """Raises OSError."""
        os.pwrite(self._descriptor, bytes([call_id >> _LAP_SHIFT & _LAP_BITS | _WITHDRAWN]), CELLS + call_id % CELLS)

    def forget_withdrawal(self, call_id: int) -> None:
        """For a call that has been answered, since a cell holds too little of an id to tell it from all later ones."""
        with contextlib.suppress(OSError):  # A later call is then refused unstarted, and sent again.
            os.pwrite(self._descriptor, b"\0", CELLS + call_id % CELLS)


def _new_tables() -> int:
    os.ftruncate(descriptor := _nameless_file(), 2 * CELLS)
    return descriptor


def _nameless_file() -> int:
    if hasattr(os, "memfd_create"):  # On Linux it needs no room on any disk.
        return os.memfd_create("mcphost-call-stages")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())
