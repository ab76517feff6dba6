"""One process's way into the audit trail. Recording only appends to a list, which is written twice a second."""

import asyncio
import contextlib
import json
import math
import sys
import time
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, Self

from msgspec import msgpack, structs

from mcphost.audit import upkeep
from mcphost.audit.blocks import pack
from mcphost.audit.copying import add_lacking
from mcphost.audit.lanes import Lane, fold_floods, lane_of
from mcphost.audit.leftovers import LeftoverFile, Leftovers
from mcphost.audit.records import HOST, Actor, AuditFilter, AuditPage, AuditRecord
from mcphost.audit.search import find_page
from mcphost.audit.writer import BlockWriter, Gap
from mcphost.config import Config
from mcphost.config.audit import AuditConfig
from mcphost.protocol.errors import shorten
from mcphost.store import StoreError
from mcphost.store.audit_table import Block
from mcphost.store.opening import audit_table_of

WRITE_SECONDS = 0.5
UPKEEP_SECONDS = 30.0
MAX_WAITING = 200_000  # records of one lane
MAX_DETAILS_BYTES = 2**14
_MAX_NAME = 500
_EXPORT_PAGE = 2000


class AuditTrail:
    def __init__(self, config: Config, warn: Callable[[str], object]) -> None:
        """`warn` is told when the trail cannot be written."""
        self.config = config.audit
        self.table = audit_table_of(config)
        self._folder = config.state_dir
        self._warn = warn
        self._writer = BlockWriter(self.table, self._record_gap)
        self.host = self._writer.host
        self._waiting: dict[Lane, list[AuditRecord]] = {lane: [] for lane in Lane}
        self._one_write = asyncio.Lock()
        self._closing = asyncio.Event()
        self._task: asyncio.Task[None] | None = None
        self._upkeep_due = self._roll_call_due = -math.inf
        self._bytes_between_trims = 0
        self._crowded_out: dict[str, float] = {}  # the day on which each busy caller last had that gap
        self._is_failing = False
        self._leftover_file: LeftoverFile | None = None  # while it is failing

    def record(
        self,
        action: str,
        who: Actor,
        subject: str | None = None,
        outcome: str = "ok",
        details: Mapping[str, Any] | None = None,
        *,
        plugin: str | None = None,
        request_id: str | None = None,
        task_id: str | None = None,
        approval_id: str | None = None,
    ) -> None:
        """Record an event. This never waits or fails. `details` must hold no secret; long texts are cut short."""
        if self.config.enabled:
            record = self.event(action, who, subject, outcome, details)
            record.plugin, record.request_id = _name(plugin), request_id or who.request_id
            record.trace_id, record.arguments = who.trace_id, who.arguments
            record.task_id, record.approval_id = task_id, approval_id
            self.add(record)

    def event(
        self, action: str, who: Actor, subject: str | None, outcome: str, details: Mapping[str, Any] | None
    ) -> AuditRecord:
        """A record for `add`."""
        names = map(_name, (who.id, who.name, who.client, who.address))
        record = AuditRecord(time.time(), action, outcome, self.host, subject=_name(subject))
        record.caller, record.caller_name, record.client, record.address = names
        record.details = _storable(details) if details else None
        return record

    def add(self, record: AuditRecord, lane: Lane | None = None) -> None:
        """This records even while the trail is turned off."""
        if len(waiting := self._waiting[lane_of(record) if lane is None else lane]) < MAX_WAITING:
            waiting.append(record)
        else:
            self._writer.note_loss("overflow", record.time, 1)

    async def look_for_gaps(self) -> None:
        """Make up for processes that were killed, or that ended while they could not write."""
        if self.config.enabled:
            with contextlib.suppress(StoreError, OSError):
                while file := await asyncio.to_thread(LeftoverFile.take_abandoned, self._folder):
                    with contextlib.closing(file):
                        await self._add_leftovers(await asyncio.to_thread(file.read))
                        await asyncio.to_thread(file.remove)
                await self._writer.find_dead()

    async def _add_leftovers(self, leftovers: Leftovers) -> None:
        gaps = pack(Lane.CHANGES, list(map(self._gap_record, leftovers.gaps)))
        await add_lacking(self.table, leftovers.blocks + gaps)
        if leftovers.writer:
            await self.table.remove_writer(leftovers.writer)

    def _gap_record(self, gap: Gap) -> AuditRecord:
        return self.event("gap", HOST, gap.host, gap.cause, gap.details())

    def _record_gap(self, gap: Gap) -> None:
        if self.config.enabled:
            self.add(self._gap_record(gap))

    async def page(self, wanted: AuditFilter, limit: int = 100) -> AuditPage:
        """The newest records that match, of all hosts, with this process's latest. Raises StoreError."""
        await self.flush()
        return await find_page(self.table, wanted, max(1, limit))

    async def pages(self, wanted: AuditFilter, limit: int | None = None) -> AsyncIterator[list[AuditRecord]]:
        """Every record that matches, or the newest `limit`, a page at a time. Raises StoreError."""
        left = sys.maxsize if limit is None else limit
        while True:
            page = await self.page(wanted, min(left, _EXPORT_PAGE))
            yield page.records[:left]
            if (left := left - len(page.records)) <= 0 or page.next_until is None:
                return
            wanted = structs.replace(wanted, until=page.next_until)

    @contextlib.asynccontextmanager
    async def kept(self) -> AsyncIterator[Self]:
        """Write in the background, and keep the trail within its limits."""
        self._task = asyncio.create_task(self._keep_writing())
        try:
            yield self
        finally:
            await self.close()

    async def close(self) -> None:
        self._closing.set()
        try:
            if self._task:
                await self._task
            if not (self._task and self._is_failing) and await self.flush():
                with contextlib.suppress(StoreError):
                    await self._writer.sign_off()
            else:
                await self._leave_unwritten()
        finally:
            await self.table.aclose()

    async def _leave_unwritten(self) -> None:
        await self._pack_waiting()
        if not (file := self._leftover_file):
            self._warn("the last audit records are lost")
            return
        with contextlib.closing(file):
            if await asyncio.to_thread(file.fill, Leftovers(*self._writer.unwritten(), self._writer.id)):
                self._warn(f"the last audit records wait in {self._folder}, for a host or `mcphost audit` to add them")
            else:
                self._warn("the last audit records are lost; the trail will show a gap")

    async def flush(self) -> bool:
        """Write what has been recorded. If the store fails, it is kept for the next time, and this returns False."""
        return await asyncio.shield(self._flush())

    async def _flush(self, *, with_upkeep: bool = False) -> bool:
        async with self._one_write:
            began = time.time()
            try:
                await self._write_waiting(with_upkeep)
            except Exception as error:  # Whatever it is, writing must go on afterwards.
                if not self._is_failing:
                    self._warn(f"the audit trail cannot be written: {error}")
                    self._writer.note_loss("store_outage", began, 0)
                self._is_failing = True
                self._leftover_file = self._leftover_file or await asyncio.to_thread(
                    LeftoverFile.create, self._folder, self._writer.id, began, self.host
                )
            else:
                self._is_failing = False
                if file := self._leftover_file:
                    self._leftover_file = None
                    with contextlib.closing(file), contextlib.suppress(OSError):
                        await asyncio.to_thread(file.remove)
            return not self._is_failing

    async def _keep_writing(self) -> None:
        await self._flush(with_upkeep=True)
        while not self._closing.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(WRITE_SECONDS):
                    await self._closing.wait()
            await self._flush(with_upkeep=not self._closing.is_set())

    async def _pack_waiting(self) -> None:
        if taken := {lane: records.copy() for lane, records in self._waiting.items() if records}:
            for lane in taken:
                self._waiting[lane].clear()
            self._writer.add(await asyncio.to_thread(_pack_lanes, taken))

    async def _write_waiting(self, with_upkeep: bool) -> None:
        writer = self._writer
        await self._pack_waiting()
        while writer.is_behind:
            if self._task and writer.bytes_written > self._bytes_between_trims:
                await self._trim()
            try:
                await writer.write_some()
            except StoreError:
                if with_upkeep and time.monotonic() >= self._upkeep_due:  # Dropping old records may make room.
                    self._upkeep_due = time.monotonic() + UPKEEP_SECONDS
                    await self._trim()
                raise
            if self._waiting[Lane.CHANGES]:  # The write may have brought a gap to light, and this may be the last.
                await self._pack_waiting()
        if with_upkeep:
            await self._do_upkeep()

    async def _do_upkeep(self) -> None:
        """A little at a time, since new records wait meanwhile."""
        writer = self._writer
        if not self.config.enabled:
            await writer.sign_off()
        elif time.monotonic() >= self._roll_call_due:  # A reload must not hasten it, or a quiet host would look dead.
            await writer.write_some()  # This shows other hosts that it is alive.
            await self.look_for_gaps()
            self._roll_call_due = time.monotonic() + UPKEEP_SECONDS
        if time.monotonic() >= self._upkeep_due:
            await self._trim()
            self._upkeep_due, writer.blocks_written = time.monotonic() + UPKEEP_SECONDS, upkeep.WORTH_MERGING
        if writer.blocks_written >= upkeep.WORTH_MERGING and not await upkeep.merge_some(self.table):
            writer.blocks_written = 0

    async def _trim(self) -> None:
        self._bytes_between_trims, callers = await upkeep.trim(self.table, self.config)
        self._writer.bytes_written = 0
        today = time.time() // upkeep.DAY_SECONDS
        for caller in callers:
            if self._crowded_out.get(caller) != today:
                self._crowded_out[caller] = today
                self.record("gap", HOST, caller, "crowded_out")

    def configure(self, config: AuditConfig) -> None:
        self.config, self._upkeep_due = config, -math.inf


def _pack_lanes(taken: Mapping[Lane, list[AuditRecord]]) -> list[Block]:
    return [
        block
        for lane, records in taken.items()
        for block in pack(lane, fold_floods(records) if lane in (Lane.STRANGERS, Lane.REFUSALS) else records)
    ]


def _name(text: str | None) -> str | None:
    return shorten(text, _MAX_NAME) if text else None


def _storable(details: Mapping[str, Any]) -> dict[str, Any]:
    """A copy, of bounded size, that is sure to be encoded."""
    text = json.dumps(dict(details), default=str, ensure_ascii=False)
    if len(text) <= MAX_DETAILS_BYTES:
        with contextlib.suppress(OverflowError, UnicodeError):
            return msgpack.decode(msgpack.encode(json.loads(text)), type=dict[str, Any])
    return {"text": shorten(text, MAX_DETAILS_BYTES)}


@contextlib.asynccontextmanager
async def open_trail(config: Config) -> AsyncIterator[AuditTrail]:
    """For a command, with or without a service. What it records is written at the end, even after an error."""
    trail = AuditTrail(config, lambda text: sys.stderr.write(f"Warning: {text}\n"))
    try:
        yield trail
    finally:
        await trail.close()
