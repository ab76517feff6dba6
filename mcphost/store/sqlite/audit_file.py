"""The audit trail's own SQLite file, which the service and commands write side by side."""

import asyncio
import shutil
from collections.abc import Sequence
from pathlib import Path
from sqlite3 import Connection
from typing import Any

from msgspec import json

from mcphost.store.audit_table import AuditTable, Block
from mcphost.store.sqlite.database import Database, Layout

LAYOUT = Layout(
    "audit.db",
    synced=False,
    is_compact=True,
    migrations=[
        """
        CREATE TABLE blocks (id INTEGER PRIMARY KEY, header BLOB NOT NULL);
        CREATE TABLE parts (
            block INTEGER NOT NULL REFERENCES blocks ON DELETE CASCADE,
            number INTEGER NOT NULL,
            data BLOB NOT NULL,
            UNIQUE (block, number)
        );
        CREATE TABLE writers (id TEXT PRIMARY KEY, sequence INTEGER NOT NULL, mark BLOB NOT NULL)
        """
    ],
)


class SqliteAuditTable(AuditTable):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._database: Database | None = None
        self._opening = asyncio.Lock()

    async def _open(self) -> Database:
        """A host starts even if the disk has no room for this file, and tries again with each write."""
        async with self._opening:
            self._database = self._database or await Database.open(self._folder, LAYOUT)
            return self._database

    async def aclose(self) -> None:
        if self._database:
            await self._database.close()

    async def append(self, writer: str, sequence: int, mark: bytes, blocks: Sequence[Block]) -> int:
        return await (await self._open()).write(_append, writer, sequence, mark, blocks)

    async def replace(self, old: Sequence[int], new: Sequence[Block]) -> bool:
        return await (await self._open()).write(_replace, old, new)

    async def headers(self) -> list[bytes]:
        return await (await self._open()).read(_column, "SELECT header FROM blocks")

    async def parts(self, wanted: Sequence[tuple[int, int]]) -> list[bytes | None]:
        query = """SELECT data FROM json_each(?) AS wanted LEFT JOIN parts
            ON block = json_extract(wanted.value, '$[0]') AND number = json_extract(wanted.value, '$[1]')"""
        return await (await self._open()).read(_column, query, json.encode(wanted).decode())

    async def marks(self) -> dict[str, bytes]:
        return await (await self._open()).read(lambda db: dict(db.execute("SELECT id, mark FROM writers")))

    async def remove_writer(self, writer: str) -> bool:
        query = "DELETE FROM writers WHERE id = ?"
        return await (await self._open()).write(lambda db: bool(db.execute(query, [writer]).rowcount))

    async def default_max_bytes(self) -> int:
        """The trail must not fill a small disk."""
        await self._open()
        return min(2**30, shutil.disk_usage(self._folder).total // 4)

    async def file_bytes(self) -> int:
        query = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return int((await (await self._open()).read(_column, query))[0])


def _column(db: Connection, query: str, *values: object) -> list[Any]:
    return [value for (value,) in db.execute(query, values)]


def _append(db: Connection, writer: str, sequence: int, mark: bytes, blocks: Sequence[Block]) -> int:
    before: int = max(_column(db, "SELECT sequence FROM writers WHERE id = ?", writer), default=0)
    if before < sequence:
        db.execute("REPLACE INTO writers VALUES (?, ?, ?)", (writer, sequence, mark))
        _insert(db, blocks)
    return before


def _replace(db: Connection, old: Sequence[int], new: Sequence[Block]) -> bool:
    if db.executemany("DELETE FROM blocks WHERE id = ?", zip(old)).rowcount < len(old):
        db.rollback()
        return False
    _insert(db, new)
    return True


def _insert(db: Connection, blocks: Sequence[Block]) -> None:
    for block in blocks:
        db.execute("INSERT INTO blocks VALUES (?, ?)", (block.id, block.header))
        # One statement, because this thread must win back the interpreter's lock after each.
        values = [value for part in block.parts.items() for value in (block.id, *part)]
        db.execute("INSERT INTO parts VALUES " + ", ".join(["(?, ?, ?)"] * len(block.parts)), values)
