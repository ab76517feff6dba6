"""Expiring records in Redis. lua/records.lua describes the keys."""

import asyncio
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from msgspec import Raw

from mcphost.store.errors import StoreError
from mcphost.store.expiring import RecordTable
from mcphost.store.records import UNEXPORTED, StoredRecord, deadline, expiry
from mcphost.store.redis.connector import PREFIX
from mcphost.store.redis.pipeline import Argument, RedisPipeline

SWEEP_SECONDS = 60.0
_READ_AT_ONCE = 100  # records; Redis serves nobody else meanwhile


class RedisRecordTable(RecordTable):
    def __init__(self, pipeline: RedisPipeline) -> None:
        self._redis = pipeline

    async def get(self, kind: str, key: str) -> StoredRecord | None:
        return _decode(kind, await self._redis.run("records", "get", kind, key))

    async def find(self, kind: str, owner: str | None) -> list[StoredRecord]:
        keys = await self._redis.run("records", "keys", kind, *([] if owner is None else [owner]))
        found: list[StoredRecord] = []
        for start in range(0, len(keys), _READ_AT_ONCE):
            replies = await self._redis.run("records", "get_each", kind, *keys[start : start + _READ_AT_ONCE])
            found += (each for reply in replies if (each := _decode(kind, reply)) and owner in (None, each.owner))
        return found

    async def write(self, kind: str, changes: Mapping[str, StoredRecord | None]) -> None:
        puts_first = sorted(changes, key=lambda key: changes[key] is None)  # so that a full Redis refuses them
        arguments = (part for key in puts_first for part in (key, *_encode(changes[key])))
        await self._redis.run("records", "write", kind, *arguments)

    async def swap(self, kind: str, key: str, old: StoredRecord | None, new: StoredRecord | None) -> bool:
        return bool(await self._redis.run("records", "swap", kind, key, *_encode(old), *_encode(new)))

    async def exported(self) -> list[StoredRecord]:
        kinds = map(bytes.decode, await self._redis.call("SMEMBERS", PREFIX + "record-kinds"))
        found = [each for kind in kinds if not kind.startswith(UNEXPORTED) for each in await self.find(kind, None)]
        return sorted((each for each in found if deadline(each.expires) > time.time()), key=lambda e: (e.kind, e.key))

    async def add_missing(self, records: Iterable[StoredRecord]) -> None:
        await self._redis.run_each("records", (("restore", each.kind, each.key, *_encode(each)) for each in records))

    async def keep_swept(self) -> None:
        while True:
            await asyncio.sleep(SWEEP_SECONDS)
            with suppress(StoreError):  # expired records do no harm until the next sweep
                while await self._redis.run("records", "sweep"):
                    pass


def _encode(record: StoredRecord | None) -> tuple[Argument, Argument]:
    return (record.owner, b"%r %b" % (deadline(record.expires), bytes(record.fields))) if record else ("", "")


def _decode(kind: str, reply: Sequence[bytes]) -> StoredRecord | None:
    key, owner, body = reply
    expires, _, fields = body.partition(b" ")
    return StoredRecord(kind, key.decode(), owner.decode(), expiry(float(expires)), Raw(fields)) if body else None
