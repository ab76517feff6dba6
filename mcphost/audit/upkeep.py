"""Keeping the trail within its days and bytes, and its blocks few. Any number of hosts may do this at once."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from mcphost.audit.blocks import BUSY_SHARE, MAX_BYTES, MAX_RECORDS, BlockHeader, pack, read_headers, unpack
from mcphost.audit.lanes import SHARES, Lane
from mcphost.config.audit import AuditConfig
from mcphost.store.audit_table import AuditTable

DAY_SECONDS = 86_400
WORTH_MERGING = 16
_MOST_MERGED = 128
_DROPPED_AT_ONCE = 8


class Trimmed(NamedTuple):
    spare_bytes: int  # what may be written before the next trim
    crowded_out: set[str]  # the busy callers who have lost records for lack of room


async def trim(table: AuditTable, config: AuditConfig) -> Trimmed:
    """Drop what has expired, and what is beyond its lane's share."""
    max_bytes = config.max_bytes or await table.default_max_bytes()
    spare = min(max_bytes // 4, 3 * 2**20 + max_bytes // 50)  # for SQLite's log, and for what is written meanwhile
    room, oldest = max_bytes - spare, time.time() - config.days * DAY_SECONDS
    headers = await read_headers(table)
    expired = [block for block in headers if block.edges[-1] < oldest]
    used = dict.fromkeys(Lane, 0)
    excess, calls = [], []
    for block in await asyncio.to_thread(_by_claim_to_room, [each for each in headers if each.edges[-1] >= oldest]):
        used[block.lane] += block.size
        if used[block.lane] > SHARES[block.lane] * room:
            excess.append(block)
        elif block.lane is Lane.CALLS:
            calls.append(block)
    dropped = [block.id for block in excess + expired]
    while dropped:
        await table.replace(dropped[-_DROPPED_AT_ONCE:], [])
        del dropped[-_DROPPED_AT_ONCE:]
    while calls and await table.file_bytes() > room:  # The sizes in headers are estimates.
        excess.append(calls.pop())
        await table.replace([excess[-1].id], [])
    return Trimmed(spare // 8, {block.owner for block in excess if block.owner})


def _by_claim_to_room(blocks: Sequence[BlockHeader]) -> list[BlockHeader]:
    """The last is the first to go: the oldest block of whoever has the most.

    The blocks that callers share count only for as much as one caller can have in them.
    """
    held: dict[tuple[Lane, str | None], float] = defaultdict(float)
    held_with: dict[int, float] = {}
    for block in sorted(blocks, key=lambda each: each.edges[-1], reverse=True):
        held[block.lane, block.owner] += block.size * (1 if block.owner else BUSY_SHARE)
        held_with[block.id] = held[block.lane, block.owner]
    return sorted(blocks, key=lambda each: held_with[each.id])


async def merge_some(table: AuditTable) -> bool:
    """Merge one run of small blocks, so that a quiet host's trail is as quick to search as a busy one's.

    Only one day's blocks are merged, since a block expires whole. Returns whether there may be more to do.
    """
    small: dict[tuple[Lane, str | None, float], list[BlockHeader]] = defaultdict(list)
    for block in await read_headers(table):
        if block.is_small:
            small[block.lane, block.owner, block.edges[0] // DAY_SECONDS].append(block)
    today = time.time() // DAY_SECONDS
    due = [blocks for (*_, day), blocks in small.items() if len(blocks) >= (WORTH_MERGING if day >= today else 2)]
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
