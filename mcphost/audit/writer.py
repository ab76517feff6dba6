"""One process's writes to the trail: what waits during an outage, and how a loss comes to light."""

import os
import secrets
import socket
import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain, product
from pathlib import Path

from msgspec import Struct, msgpack

from mcphost.audit.blocks import MAX_BYTES, header_of
from mcphost.audit.lanes import Lane
from mcphost.audit.records import time_text
from mcphost.store.audit_table import AuditTable, Block

MAX_BACKLOG_BYTES = 16 * 2**20
_THIS_PROCESS = secrets.token_hex(8)  # In a container, each run has the same process id.
_SILENT_ROUNDS = 4  # of `find_dead`, before a writer on another machine is taken for dead


class Gap(Struct):
    """Records from this time may be missing."""

    cause: str
    since: float
    host: str
    lost: int | None = None  # how many, if that is known

    def details(self) -> dict[str, object]:
        return {"since": time_text(self.since)} | ({} if self.lost is None else {"lost": self.lost})


class _Mark(Struct):
    """A writer leaves it with each write, and takes it away when it stops with nothing lost."""

    host: str
    pid_space: str
    pid: int
    process: str
    seen: float


class BlockWriter:
    def __init__(self, table: AuditTable, report: Callable[[Gap], None]) -> None:
        self._table = table
        self._report = report
        self.id = secrets.token_hex(8)
        self._pid_space = _pid_space()
        self.host = f"{socket.gethostname()}:{os.getpid()}"
        self.last_written = 0.0
        self.blocks_written = self.bytes_written = 0  # for whoever does the upkeep, who resets them
        self._sequence = 0  # of the last write that the store confirmed
        self._unconfirmed: list[Block] = []  # The store may have these, so they are sent again just as they are.
        self._is_in_doubt = False
        # By lane and whether callers share the block. The first is given up first.
        self._backlog: dict[tuple[Lane, bool], deque[Block]] = {key: deque() for key in product(Lane, (False, True))}
        self._backlog_bytes = 0
        self._losses: dict[str, Gap] = {}
        self._silent: dict[tuple[str, bytes], int] = {}

    @property
    def is_behind(self) -> bool:
        return bool(self._backlog_bytes or self._is_in_doubt or self._losses)

    def add(self, blocks: Iterable[Block]) -> None:
        for block in blocks:
            header = header_of(block)
            self._backlog[header.lane, header.owner is None].append(block)
            self._backlog_bytes += header.size
        for waiting in self._backlog.values():
            while waiting and self._backlog_bytes > MAX_BACKLOG_BYTES:
                header = header_of(waiting.pop())
                self._backlog_bytes -= header.size
                self.note_loss("store_outage", header.edges[0], header.count)

    def unwritten(self) -> tuple[list[Block], list[Gap]]:
        return [*self._unconfirmed, *chain.from_iterable(self._backlog.values())], list(self._losses.values())

    def note_loss(self, cause: str, since: float, count: int) -> None:
        """It is reported once the store takes writes again."""
        gap = self._losses.setdefault(cause, Gap(cause, since, self.host, 0))
        gap.since, gap.lost = min(gap.since, since), (gap.lost or 0) + count

    async def write_some(self) -> None:
        """Write a batch of what waits, or only this writer's mark. Raises StoreError."""
        if not self._is_in_doubt:
            self._unconfirmed, self._is_in_doubt = self._next_batch(), True
        mark = msgpack.encode(_Mark(self.host, self._pid_space, os.getpid(), _THIS_PROCESS, now := time.time()))
        before = await self._table.append(self.id, self._sequence + 1, mark, self._unconfirmed)
        if before < self._sequence:
            self._report(Gap("store_lost_writes", self.last_written, self.host))
        self._sequence, self.last_written, self._is_in_doubt = self._sequence + 1, now, False
        self.blocks_written += len(self._unconfirmed)
        self.bytes_written += sum(header_of(each).size for each in self._unconfirmed)
        self._unconfirmed = []
        while self._losses:
            self._report(self._losses.popitem()[1])

    def _next_batch(self) -> list[Block]:
        batch, size = [], 0
        for waiting in reversed(self._backlog.values()):
            while waiting and size < MAX_BYTES // 2:
                batch.append(waiting.popleft())
                size += header_of(batch[-1]).size
        self._backlog_bytes -= size
        return batch

    async def find_dead(self) -> None:
        """Report each writer that has gone without taking its mark away. Only one host gets to report it."""
        marks = await self._table.marks()
        marks.pop(self.id, None)
        # Rounds are counted, and not seconds, so that neither clocks nor an outage make a live host look dead.
        self._silent = {each: self._silent.get(each, 0) + 1 for each in marks.items()}
        for (writer, encoded), rounds in self._silent.items():
            mark = msgpack.decode(encoded, type=_Mark)
            is_dead = rounds >= _SILENT_ROUNDS or (mark.pid_space == self._pid_space and not _is_running(mark))
            if is_dead and await self._table.remove_writer(writer):
                self._report(Gap("unclean_stop", mark.seen, mark.host))

    async def sign_off(self) -> None:
        if self._sequence:
            await self._table.remove_writer(self.id)
            self._sequence = 0


def _pid_space() -> str:
    """Names where a process id has a meaning. Containers and machines may share a host name."""
    with suppress(OSError):
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip() + str(Path("/proc/self/ns/pid").readlink())
    return socket.gethostname()


def _is_running(mark: _Mark) -> bool:
    if mark.pid == os.getpid():
        return mark.process == _THIS_PROCESS
    try:
        os.kill(mark.pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
