"""Finding a page of records, newest first."""

import asyncio
import math
from collections.abc import Sequence
from operator import attrgetter

from mcphost.audit.blocks import BlockHeader, read_headers, unpack
from mcphost.audit.index import ANY_CALLER, IndexSearch
from mcphost.audit.records import AuditFilter, AuditPage, AuditRecord
from mcphost.store import StoreError
from mcphost.store.audit_table import AuditTable

_FIRST_BLOCKS, _MOST_BLOCKS = 8, 512  # whose indexes are read at once
_FIRST_CHUNKS, _MOST_CHUNKS = 4, 32
_ATTEMPTS = 10


class _BlockGone(Exception):
    """It has been merged or dropped since the search began."""


async def find_page(table: AuditTable, wanted: AuditFilter, limit: int) -> AuditPage:
    """A page has more than `limit` records only if the last ones have the very same time."""
    for _ in range(_ATTEMPTS):
        try:
            return await _PageSearch(table, wanted, limit).run()
        except _BlockGone:
            continue
    raise StoreError("a block of the audit trail is missing")


class _PageSearch:
    def __init__(self, table: AuditTable, wanted: AuditFilter, limit: int) -> None:
        self._table = table
        self._readings = wanted.readings()
        self._limit = limit
        self._indexes = list(map(IndexSearch, self._readings))  # They all read the same part.
        self._found: list[AuditRecord] = []
        self._has_more = False
        self._until = math.inf if wanted.until is None else wanted.until
        self._oldest = -math.inf if wanted.since is None else wanted.since  # It rises once the page is full.

    async def run(self) -> AuditPage:
        blocks = [each for each in await read_headers(self._table) if self._may_matter(each.edges[0], each.edges[-1])]
        blocks.sort(key=lambda each: each.edges[-1], reverse=True)
        step = _FIRST_BLOCKS
        while blocks and blocks[0].edges[-1] >= self._oldest:
            await self._search(blocks[:step])
            blocks, step = blocks[step:], min(4 * step, _MOST_BLOCKS)
        return AuditPage(self._found, self._found[-1].time if self._has_more else None)

    def _may_matter(self, first: float, last: float) -> bool:
        return last >= self._oldest and first < self._until

    async def _search(self, blocks: Sequence[BlockHeader]) -> None:
        indexes = await self._table.parts([(each.id, self._indexes[0].part) for each in blocks])
        if lacking := [each.id for each, rows in zip(blocks, indexes, strict=True) if rows is None]:
            # A block has no part for callers whom it does not hold. That must not be taken for a block that has gone.
            await self._read([(block, ANY_CALLER) for block in lacking])
        chunks = await asyncio.to_thread(self._choose_chunks, blocks, indexes)
        step = _FIRST_CHUNKS
        while chunks := [each for each in chunks if each[0] >= self._oldest]:
            await asyncio.to_thread(self._take, await self._read([each[1:] for each in chunks[:step]]))
            chunks, step = chunks[step:], min(2 * step, _MOST_CHUNKS)

    async def _read(self, wanted: Sequence[tuple[int, int]]) -> list[bytes]:
        parts = [part for part in await self._table.parts(wanted) if part is not None]
        if len(parts) < len(wanted):
            raise _BlockGone
        return parts

    def _choose_chunks(
        self, blocks: Sequence[BlockHeader], indexes: Sequence[bytes | None]
    ) -> list[tuple[float, int, int]]:
        """The latest time that each may hold, its block and its number; latest first."""
        chunks = {
            (block.edges[number + 1], block.id, number)
            for block, rows in zip(blocks, indexes, strict=True)
            for index in self._indexes
            for number in index.chunks_in(rows or b"", block.chunks)
            if self._may_matter(block.edges[number], block.edges[number + 1])
        }
        return sorted(chunks, reverse=True)

    def _take(self, chunks: Sequence[bytes]) -> None:
        records = unpack(chunks)
        for wanted in self._readings:  # No record matches two.
            self._found += filter(wanted.matches, records)
        self._found.sort(key=attrgetter("time"), reverse=True)
        if len(self._found) > self._limit and self._found[-1].time < (last := self._found[self._limit - 1].time):
            self._found = [each for each in self._found if each.time >= last]
            self._oldest, self._has_more = last, True
