"""Expiring records in state.db. The table itself is declared in state_file.py."""

import time
from collections.abc import Iterable, Mapping
from sqlite3 import Connection

from msgspec import Raw

from mcphost.store.expiring import RecordTable
from mcphost.store.records import UNEXPORTED, StoredRecord, deadline, expiry
from mcphost.store.sqlite.database import Database


class SqliteRecordTable(RecordTable):
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, kind: str, key: str) -> StoredRecord | None:
        return await self._database.read(_get, kind, key)

    async def find(self, kind: str, owner: str | None) -> list[StoredRecord]:
        if owner is None:
            return await self._database.read(_select, "kind = ?", kind)
        return await self._database.read(_select, "kind = ? AND owner = ?", kind, owner)

    async def write(self, kind: str, changes: Mapping[str, StoredRecord | None]) -> None:
        await self._database.write(_write, kind, changes)

    async def swap(self, kind: str, key: str, old: StoredRecord | None, new: StoredRecord | None) -> bool:
        def compare_and_set(db: Connection) -> bool:
            if unchanged := _get(db, kind, key) == old:
                _write(db, kind, {key: new})
            return unchanged

        return await self._database.write(compare_and_set)


def exported(db: Connection) -> list[StoredRecord]:
    return _select(db, "kind NOT GLOB ? AND expires > ? ORDER BY kind, key", UNEXPORTED + "*", time.time())


def add_missing(db: Connection, records: Iterable[StoredRecord]) -> None:
    rows = ((each.kind, each.key, each.owner, deadline(each.expires), bytes(each.fields)) for each in records)
    db.executemany("INSERT OR IGNORE INTO records VALUES (?, ?, ?, ?, ?)", rows)


def drop_expired(db: Connection) -> None:
    db.execute("DELETE FROM records WHERE expires <= ?", [time.time()])


def _get(db: Connection, kind: str, key: str) -> StoredRecord | None:
    return next(iter(_select(db, "kind = ? AND key = ?", kind, key)), None)


def _select(db: Connection, condition: str, *values: str | float) -> list[StoredRecord]:
    rows = db.execute(f"SELECT * FROM records WHERE {condition}", values)
    return [StoredRecord(kind, key, owner, expiry(expires), Raw(fields)) for kind, key, owner, expires, fields in rows]


def _write(db: Connection, kind: str, changes: Mapping[str, StoredRecord | None]) -> None:
    db.executemany("DELETE FROM records WHERE kind = ? AND key = ?", [(kind, key) for key in changes])
    add_missing(db, filter(None, changes.values()))
