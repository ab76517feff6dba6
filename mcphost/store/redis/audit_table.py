"""The audit trail of all hosts, in Redis. lua/audit.lua describes the keys."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from mcphost.store.audit_table import PART_NUMBERS, AuditTable, Block
from mcphost.store.errors import StoreError
from mcphost.store.redis.connector import PREFIX, RedisConnector
from mcphost.store.redis.pipeline import Argument, RedisPipeline

_TIMEOUT_SECONDS = 3.0
_DEFAULT_MAX_BYTES = 256 * 2**20
_MEMORY_LIMIT = re.compile(rb"\n(?:maxmemory|total_system_memory):([1-9]\d*)")


class RedisAuditTable(AuditTable):
    def __init__(self, url: str) -> None:
        self._redis = RedisPipeline(RedisConnector(url, _TIMEOUT_SECONDS))

    async def aclose(self) -> None:
        await self._redis.close()

    async def append(self, writer: str, sequence: int, mark: bytes, blocks: Sequence[Block]) -> int:
        return int(await self._redis.run("audit", "append", writer, sequence, mark, *_flatten(blocks)))

    async def replace(self, old: Sequence[int], new: Sequence[Block]) -> bool:
        return bool(await self._redis.run("audit", "replace", PART_NUMBERS, len(old), *old, *_flatten(new)))

    async def headers(self) -> list[bytes]:
        return list(await self._redis.call("HVALS", PREFIX + "audit-blocks"))

    async def parts(self, wanted: Sequence[tuple[int, int]]) -> list[bytes | None]:
        ids: dict[int, list[int]] = defaultdict(list)
        for block, number in wanted:
            ids[number].append(block)
        replies = await asyncio.gather(*(self._redis.call("HMGET", f"{PREFIX}audit-part:{n}", *ids[n]) for n in ids))
        remaining = dict(zip(ids, map(iter, replies), strict=True))
        return [next(remaining[number]) for _, number in wanted]

    async def marks(self) -> dict[str, bytes]:
        pairs = await self._redis.call("HGETALL", PREFIX + "audit-marks")
        return dict(zip(map(bytes.decode, pairs[::2]), pairs[1::2], strict=True))

    async def remove_writer(self, writer: str) -> bool:
        return bool(await self._redis.run("audit", "remove_writer", writer))

    async def default_max_bytes(self) -> int:
        """A full Redis stops every host, so the trail keeps to a quarter of what Redis may use."""
        limits = []
        with suppress(StoreError):  # This user may not be allowed to ask.
            limits = _MEMORY_LIMIT.findall(await self._redis.call("INFO", "memory"))
        return min([_DEFAULT_MAX_BYTES, *(int(limit) // 4 for limit in limits)])


def _flatten(blocks: Sequence[Block]) -> Iterator[Argument]:
    for block in blocks:
        yield from (block.id, block.header, len(block.parts))
        for part in block.parts.items():
            yield from part
