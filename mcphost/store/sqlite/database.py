"""One SQLite file, used from the event loop through a thread for reads and a thread for writes."""

import asyncio
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import msgspec

from mcphost.store.errors import NoRoomError, StoreError, check_format
from mcphost.store.folder import preparing

T = TypeVar("T")

APPLICATION_ID = int.from_bytes(b"MCPH")
LOCK_WAIT_SECONDS = 10
# SQLite reports a lack of room as any of these, depending on which of its files could not grow.
_NO_ROOM_CODES = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)


@dataclass(frozen=True)
class Layout:
    """A file's format. `migrations[n]` takes it from version n to n + 1: to change the format, append a script."""

    file_name: str
    migrations: Sequence[str]
    synced: bool  # whether a write reaches the disk, and not only the kernel, before it returns
    is_compact: bool = False  # whether the file gives back the room of deleted rows, and keeps its log short


class Database:
    def __init__(self, folder: Path, layout: Layout) -> None:
        """This blocks: see `open`."""
        self._path = folder / layout.file_name
        with preparing(folder), self._explaining(), ExitStack() as on_failure:
            # Exclusive, because closing a file that is in use would drop this process's SQLite locks on it.
            with suppress(FileExistsError):
                os.close(os.open(self._path, os.O_CREAT | os.O_EXCL, 0o600))
            self._writer = self._connect("rw")
            on_failure.callback(self._writer.close)
            self._bring_up_to_date(layout)
            self._reader = self._connect("ro")
            on_failure.callback(self._reader.close)
            self._reader.execute("PRAGMA user_version").fetchall()
            on_failure.pop_all()
        self._reading = ThreadPoolExecutor(1, "store-read")
        self._writing = ThreadPoolExecutor(1, "store-write")
        self._closed = False

    @classmethod
    async def open(cls, folder: Path, layout: Layout) -> Self:
        return await asyncio.to_thread(cls, folder, layout)

    async def read(self, work: Callable[..., T], *arguments: Any) -> T:
        """Run `work(connection, *arguments)` on one consistent view. It never waits for a write."""
        return await self._run(self._reading, self._reader, "BEGIN", work, arguments)

    async def write(self, work: Callable[..., T], *arguments: Any) -> T:
        """Run `work(connection, *arguments)` as one transaction."""
        return await self._run(self._writing, self._writer, "BEGIN IMMEDIATE", work, arguments)

    async def close(self) -> None:
        if not self._closed:
            self._closed = True
            await asyncio.to_thread(self._close)

    async def _run(
        self,
        thread: ThreadPoolExecutor,
        connection: sqlite3.Connection,
        begin: str,
        work: Callable[..., T],
        arguments: Sequence[Any],
    ) -> T:
        def transaction() -> T:
            with self._explaining(), connection:
                connection.execute(begin)
                return work(connection, *arguments)

        if self._closed:
            raise StoreError("the store is closed")
        return await asyncio.get_running_loop().run_in_executor(thread, transaction)

    @contextmanager
    def _explaining(self, failure: str = "") -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, msgspec.MsgspecError, UnicodeError) as error:
            is_full = getattr(error, "sqlite_errorcode", 0) & 0xFF in _NO_ROOM_CODES
            raise (NoRoomError if is_full else StoreError)(f"{self._path}: {failure}{error}") from None

    def _connect(self, mode: str) -> sqlite3.Connection:
        uri = f"{self._path.absolute().as_uri()}?mode={mode}"
        return sqlite3.connect(uri, timeout=LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False, uri=True)

    def _bring_up_to_date(self, layout: Layout) -> None:
        application, version, tables = self._writer.execute(
            "SELECT * FROM pragma_application_id, pragma_user_version, (SELECT count(*) FROM sqlite_master)"
        ).fetchone()
        if application != APPLICATION_ID and (application or version or tables):
            raise StoreError(f"{self._path} is another program's database; move it, or change server.state_dir")
        check_format(str(self._path), version, newest := len(layout.migrations))
        if layout.is_compact and not version:  # This can only be chosen before anything is written.
            self._writer.execute("PRAGMA auto_vacuum = FULL")
        log_bytes, log_pages = (2**19, 100) if layout.is_compact else (2**23, 1000)
        self._writer.executescript(
            f"""PRAGMA journal_mode = WAL; PRAGMA journal_size_limit = {log_bytes}; PRAGMA foreign_keys = ON;
            PRAGMA wal_autocheckpoint = {log_pages};
            PRAGMA synchronous = {"FULL" if layout.synced else "NORMAL"}; PRAGMA fullfsync = {layout.synced};"""
        )
        if version < newest:  # the folder's lock keeps other processes from migrating meanwhile
            with self._explaining(f"cannot upgrade from format {version} to {newest}: " if version else ""):
                self._writer.executescript(
                    f"""BEGIN IMMEDIATE; {";".join(layout.migrations[version:])};
                    PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {newest}; COMMIT;"""
                )

    def _close(self) -> None:
        self._reading.shutdown()
        self._writing.shutdown()
        with suppress(sqlite3.Error):
            self._writer.executescript("PRAGMA busy_timeout = 0; PRAGMA wal_checkpoint(TRUNCATE)")
        # A read-only connection that closes last leaves the log's index in place, so opening needs no free space.
        self._writer.close()
        self._reader.close()
