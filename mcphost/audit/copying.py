"""Copying the trail out of a store and into one, for backups. Hosts may go on writing and merging meanwhile."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing

from msgspec import DecodeError, msgpack

from mcphost.audit.blocks import BlockHeader, header_of, pack, read_headers, unpack
from mcphost.audit.index import ANY_CALLER
from mcphost.audit.records import AuditRecord
from mcphost.config import Config
from mcphost.store import StoreError
from mcphost.store.audit_table import PART_NUMBERS, AuditTable, Block
from mcphost.store.opening import audit_table_of

_ATTEMPTS = 20
_KEEPS_CHANGING = "the audit trail changes faster than it can be read; try again"


async def dump_blocks(config: Config) -> AsyncIterator[bytes]:
    """Each record that is there now, once, unless it expires meanwhile. Raises StoreError."""
    async with aclosing(audit_table_of(config)) as table:
        for _ in range(_ATTEMPTS):
            headers = await read_headers(table)
            # Only small blocks are ever merged, so they are all read before anything is given out.
            small = [await _read(table, each) for each in headers if each.is_small]
            if all(small):
                break
        else:
            raise StoreError(_KEEPS_CHANGING)
        while small:
            yield msgpack.encode(small.pop())
        for header in headers:
            if not header.is_small and (block := await _read(table, header)):
                yield msgpack.encode(block)


async def load_blocks(config: Config, dumped: Iterable[bytes]) -> None:
    async with aclosing(audit_table_of(config)) as table:
        await add_lacking(table, map(decode_block, dumped))


async def add_lacking(table: AuditTable, blocks: Iterable[Block]) -> None:
    """Add the records that the store lacks. Raises StoreError."""
    present = await read_headers(table)
    for block in blocks:
        for _ in range(_ATTEMPTS):
            if (lacking := await _lacking(table, present, block, header_of(block))) is not None:
                break
            present = await read_headers(table)
        else:
            raise StoreError(_KEEPS_CHANGING)
        if lacking:
            await table.replace([], lacking)


def decode_block(data: bytes) -> Block:
    try:
        header = header_of(block := msgpack.decode(data, type=Block))
    except DecodeError as error:
        raise StoreError(f"a block of the audit trail is damaged: {error}") from None
    if header.id != block.id or not {ANY_CALLER, *range(header.chunks)} <= block.parts.keys():
        raise StoreError("a block of the audit trail is incomplete")
    return block


async def _lacking(
    table: AuditTable, present: list[BlockHeader], block: Block, header: BlockHeader
) -> list[Block] | None:
    """What of `block` is not among the blocks `present`, or None if one of those has gone."""
    overlapping = [each for each in present if each.lane is header.lane and each.overlaps(header)]
    if any(each.id == block.id for each in overlapping):
        return []
    if not overlapping:
        return [block]
    chunks = await table.parts([(each.id, number) for each in overlapping for number in range(each.chunks)])
    if not all(chunks):
        return None

    def pack_others() -> list[Block]:
        known = set(map(_identity, unpack(filter(None, chunks))))
        records = unpack(block.parts[number] for number in range(header.chunks))
        others = [each for each in records if _identity(each) not in known]
        return pack(header.lane, others) if others else []

    return await asyncio.to_thread(pack_others)


def _identity(record: AuditRecord) -> tuple[object, ...]:
    return record.time, record.host, record.action, record.subject, record.request_id


async def _read(table: AuditTable, header: BlockHeader) -> Block | None:
    """None if it has gone."""
    parts = await table.parts([(header.id, number) for number in range(PART_NUMBERS)])
    if not all(await table.parts([(header.id, ANY_CALLER)])):  # It may have gone between two of its parts.
        return None
    return Block(header.id, msgpack.encode(header), {n: part for n, part in enumerate(parts) if part is not None})
