"""One query on a SQLite file, which is opened read-only and gets no file created beside it."""

import ctypes
import fcntl
import os
import re
import sqlite3
import time
from pathlib import Path
from typing import Any

from mcphost_sql.worker.job import Failed, Job, Unavailable

# A read-only file still allows these, which reach other files or the connection's own settings. VACUUM attaches.
_ACTIONS_BEYOND_THE_FILE = {sqlite3.SQLITE_ATTACH, sqlite3.SQLITE_TRANSACTION, sqlite3.SQLITE_SAVEPOINT}
_UNSAFE_FUNCTIONS = {"load_extension", "fts3_tokenizer"}
_READING_PRAGMAS = {
    *("table_list", "table_info", "table_xinfo", "index_list", "index_info", "index_xinfo", "foreign_key_list"),
    "data_version",  # which FTS5 asks for
}
_QUERY_FAULTS = {sqlite3.SQLITE_ERROR, sqlite3.SQLITE_TOOBIG, sqlite3.SQLITE_MISMATCH, sqlite3.SQLITE_RANGE}
_SHARED_LOCK = (510, 0x40000002)  # the length and start of the bytes that SQLite's readers lock
_WAL_FORMAT = (b"\x02", 1, 19)  # the header's value, length and offset
_TOKEN = re.compile(
    r"""
    '[^']*' | `[^`]*` | \[[^]]*] | --[^\n]* | /\*.*?(?:\*/|\Z) | [\w\x80-\U0010ffff][\w$\x80-\U0010ffff]*
    | "(?P<quoted>(?:[^"]|"")*)" | (?P<named>[$:@]\w+) | ;
    """,
    re.VERBOSE | re.DOTALL,
)


def run(job: Job) -> dict[str, Any]:
    path = Path(job.location).resolve()
    try:
        while (table := _attempt(path, job)) is None:
            time.sleep(0.01)
    except OSError as error:
        raise Unavailable(f"{error.filename}: {error.strerror}") from None
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
        if code in (sqlite3.SQLITE_AUTH, sqlite3.SQLITE_READONLY):
            raise Failed("The database is read-only: send one SELECT.") from None
        raise (Failed(error) if code & 0xFF in _QUERY_FAULTS else Unavailable(f"{path}: {error}")) from None
    except OverflowError:
        raise Failed("An integer parameter does not fit in 64 bits: pass it as a string.") from None
    return table


def _attempt(path: Path, job: Job) -> dict[str, Any] | None:
    """None if a writer got in the way.

    Readers of a WAL database coordinate with writers through its -wal and -shm files. If those are missing nobody has
    it open, and it is read without them. A writer that arrives meanwhile creates them, and under our shared lock
    cannot remove them: so if they are still missing afterwards, what was read is consistent.
    """

    def companions() -> list[bool]:
        return [Path(f"{path}-{suffix}").exists() for suffix in ("wal", "shm")]

    with path.open("rb") as file:
        mark, *place = _WAL_FORMAT
        is_wal = os.pread(file.fileno(), *place) == mark
        if is_wal:
            try:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, *_SHARED_LOCK)
            except (BlockingIOError, PermissionError):
                return None
        has_log, _ = before = companions()
        is_idle = is_wal and not all(before)
        options = "" if not is_idle else "&vfs=unix-none" if has_log else "&immutable=1"
        connection = sqlite3.connect(f"{path.as_uri()}?mode=ro{options}", timeout=job.max_seconds, uri=True)
        # Left open until the process ends: closing would drop our lock, and may delete a log that it takes for its own.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(connection))
        try:
            if is_idle:
                connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # keeps the log's index in memory
            table = _query(connection, job)
        except sqlite3.Error:
            if is_idle and companions() != before:
                return None
            raise
        return None if is_idle and companions() != before else table


def _query(connection: sqlite3.Connection, job: Job) -> dict[str, Any]:
    connection.isolation_level = None
    connection.text_factory = _text_or_bytes
    connection.execute("PRAGMA query_only = ON")
    connection.set_authorizer(_authorize)
    _check_names(connection, job)
    cursor = connection.execute(job.query, job.bound_values())
    if cursor.description is None:
        raise Failed("The statement has no result: send one SELECT.")
    return job.table([(column[0], None) for column in cursor.description], cursor)


def _check_names(connection: sqlite3.Connection, job: Job) -> None:
    """SQLite reads an unknown "name" as a string, but never an unknown `name`: so compile the query spelt that way.

    Its own switch for this needs Python 3.12, and would also break stored views that have strings in double quotes.
    """
    try:
        connection.execute(f"EXPLAIN {_TOKEN.sub(_strictly_spelt, job.query)}", job.bound_values()).close()
    except sqlite3.OperationalError as error:
        if str(error).startswith("no such column"):
            raise Failed(f"{error}. See describe_table for the names; a string takes single quotes.") from None
        if error.sqlite_errorcode != sqlite3.SQLITE_ERROR:  # The query itself reports those, in its own spelling.
            raise


def _strictly_spelt(token: re.Match[str]) -> str:
    if token["named"]:  # These are numbered in order of appearance, so `$2, $1` would swap its values.
        raise Failed(f"SQLite's parameters are ? or ?1, ?2, and not {token['named']}.")
    if token["quoted"] is not None:
        name = token["quoted"].replace('""', '"').replace("`", "``")
        return f" `{name}` "
    return " " if token[0] == ";" else token[0]


def _authorize(action: int, first: str | None, second: str | None, *_: str | None) -> int:
    is_denied = (
        action in _ACTIONS_BEYOND_THE_FILE
        or (action == sqlite3.SQLITE_PRAGMA and str(first).lower() not in _READING_PRAGMAS)
        or (action == sqlite3.SQLITE_FUNCTION and str(second).lower() in _UNSAFE_FUNCTIONS)
    )
    return sqlite3.SQLITE_DENY if is_denied else sqlite3.SQLITE_OK


def _text_or_bytes(data: bytes) -> str | bytes:
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data
