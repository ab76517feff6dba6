"""The copy of the sessions on disk, written behind the table in memory."""

import asyncio
import time
from collections.abc import Iterable, Mapping
from sqlite3 import Connection

from msgspec import json

from mcphost.store.errors import StoreError
from mcphost.store.records import SavedSession, Session
from mcphost.store.sqlite.database import Database, Layout

# Sessions have a file of their own, so that they neither wait for a command's lock nor pay for its syncs.
LAYOUT = Layout(
    "sessions.db",
    synced=False,
    migrations=["CREATE TABLE sessions (id TEXT PRIMARY KEY, expires REAL NOT NULL, record BLOB NOT NULL)"],
)
LONGEST_WAIT_SECONDS = 0.25


def load(db: Connection) -> list[SavedSession]:
    """Longest idle first, expired ones included."""
    rows = db.execute("SELECT record, expires FROM sessions ORDER BY expires")
    return [SavedSession(json.decode(record, type=Session), expires) for record, expires in rows]


def add_missing(db: Connection, entries: Iterable[SavedSession]) -> None:
    now = time.time()
    rows = ((each.session.id, each.expires, json.encode(each.session)) for each in entries if each.expires > now)
    db.executemany("INSERT OR IGNORE INTO sessions VALUES (?, ?, ?)", rows)


def _rewrite(db: Connection, ids: Iterable[str] | None, entries: Iterable[SavedSession]) -> None:
    if ids is None:
        db.execute("DELETE FROM sessions")
    else:
        db.executemany("DELETE FROM sessions WHERE id = ?", zip(ids))
    add_missing(db, entries)


class SessionWriter:
    """Changes that arrive during one write share the next."""

    def __init__(self, database: Database, entries: Mapping[str, SavedSession]) -> None:
        self._database = database
        self._entries = entries
        self._changed: set[str] = set()
        self._behind = False  # after a failed write the next one rewrites all, so no backlog need be kept
        self._next_write: asyncio.Event | None = None
        self._task: asyncio.Task[None] | None = None

    def note(self, session_id: str) -> None:
        """Include this session, or its end, in the next write."""
        self._changed.add(session_id)

    async def save(self, session_id: str) -> None:
        """Write now. Sessions go on from memory if the disk is slow or full."""
        self.note(session_id)
        if not self._behind:
            await self._request().wait()

    async def flush(self) -> None:
        if self._changed or self._behind:
            self._request()
        if self._task:
            await asyncio.shield(self._task)

    def _request(self) -> asyncio.Event:
        if not self._next_write:
            self._next_write = asyncio.Event()
        if not self._task:
            self._task = asyncio.create_task(self._write_while_asked())
        return self._next_write

    async def _write_while_asked(self) -> None:
        try:
            while written := self._next_write:
                self._next_write = None
                await self._write_releasing(written)
        finally:
            self._task = None

    async def _write_releasing(self, written: asyncio.Event) -> None:
        """Write, but let waiting callers go on if the disk takes longer than LONGEST_WAIT_SECONDS."""
        write = asyncio.create_task(self._write())
        while not write.done():
            await asyncio.wait([write], timeout=LONGEST_WAIT_SECONDS)
            written.set()
            if self._next_write and not write.done():
                self._next_write.set()

    async def _write(self) -> None:
        ids, self._changed = None if self._behind else self._changed, set()
        entries = [entry for key in (self._entries if ids is None else ids) if (entry := self._entries.get(key))]
        try:
            await self._database.write(_rewrite, ids, entries)
        except StoreError:
            self._behind = True
        else:
            self._behind = False
