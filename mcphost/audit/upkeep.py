"""Keeping the trail within its days and bytes, and its blocks few. Any number of hosts may do this at once."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence

from mcphost.audit.blocks import MAX_BYTES, MAX_RECORDS, BlockHeader, pack, read_headers, unpack
from mcphost.audit.lanes import SHARES, Lane
from mcphost.config.audit import AuditConfig
from mcphost.store.audit_table import AuditTable

DAY_SECONDS = 86_400
WORTH_MERGING = 16
_MOST_MERGED = 128
_DROPPED_AT_ONCE = 8


async def trim(table: AuditTable, config: AuditConfig) -> int:
    """Drop each lane's oldest blocks. Returns the bytes that may be written before this must be done again."""
    max_bytes = config.max_bytes or await table.default_max_bytes()
    spare = min(max_bytes // 4, 3 * 2**20 + max_bytes // 50)  # for SQLite's log, and for what is written meanwhile
    room, oldest = max_bytes - spare, time.time() - config.days * DAY_SECONDS
    used = dict.fromkeys(Lane, 0)
    dropped, calls = [], []
    for block in sorted(await read_headers(table), key=lambda each: each.edges[-1], reverse=True):
        used[block.lane] += block.size
        if block.edges[-1] < oldest or used[block.lane] > SHARES[block.lane] * room:
            dropped.append(block.id)
        elif block.lane is Lane.CALLS:
            calls.append(block.id)
    while dropped:
        await table.replace(dropped[-_DROPPED_AT_ONCE:], [])
        del dropped[-_DROPPED_AT_ONCE:]
    while calls and await table.file_bytes() > room:  # The sizes in headers are estimates.
        await table.replace([calls.pop()], [])
    return spare // 8


async def merge_some(table: AuditTable) -> bool:
    """Merge one run of small blocks, so that a quiet host's trail is as quick to search as a busy one's.

    Only one day's blocks are merged, since a block expires whole. Returns whether there may be more to do.
    """
    small: dict[tuple[Lane, float], list[BlockHeader]] = defaultdict(list)
    for block in await read_headers(table):
        if block.is_small:
            small[block.lane, block.edges[0] // DAY_SECONDS].append(block)
    today = time.time() // DAY_SECONDS
    due = [blocks for (_, day), blocks in small.items() if len(blocks) >= (WORTH_MERGING if day >= today else 2)]
    if due:
        longest = max(due, key=len)
        await _merge(table, sorted(longest, key=lambda each: each.edges[0]))
    return bool(due)


async def _merge(table: AuditTable, blocks: Sequence[BlockHeader]) -> None:
    taken, count, size = [], 0, 0
    for block in blocks[:_MOST_MERGED]:
        count, size = count + block.count, size + block.size
        if count > MAX_RECORDS or size > MAX_BYTES:
            break
        taken.append(block)
    chunks = await table.parts([(block.id, number) for block in taken for number in range(block.chunks)])
    if all(chunks):  # Otherwise another host has been quicker.
        merged = await asyncio.to_thread(lambda: pack(taken[0].lane, unpack(filter(None, chunks))))
        await table.replace([block.id for block in taken], merged)
